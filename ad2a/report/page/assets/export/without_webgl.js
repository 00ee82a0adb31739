// The 3D surface and the parallel coordinates as lines, polygons and text. WebGL would give a bitmap of them.

const HIDDEN_AXIS = { visible: false };

/** A plot that draws the same, in kinds of trace that plotly writes as vectors. */
function withoutWebGL(plot) {
  if (plot.layout.scene) return projected(plot);
  return plot.traces[0]?.type === "parcoords" ? parallelLines(plot.traces[0]) : plot;
}

function colourAt(scale, share) {
  const at = Math.max(1, scale.findIndex(([stop]) => stop >= Math.min(share, 1)));
  const [[start, first], [stop, second]] = scale.slice(at - 1);
  const part = Math.min(Math.max((share - start) / (stop - start), 0), 1);
  const channel = (colour, place) => parseInt(colour.substr(place, 2), 16);
  return `rgb(${[1, 3, 5].map((place) => Math.round((1 - part) * channel(first, place) + part * channel(second, place)))})`;
}

/** An axis's own ticks, or else a few round ones, as [value, text]. */
function ticksOf({ tickvals, ticktext, range: [low, high] }) {
  if (tickvals) return tickvals.map((value, at) => [value, ticktext[at]]);
  const power = 10 ** Math.floor(Math.log10((high - low) / 5));
  const step = power * [1, 2, 5, 10].find((times) => (high - low) / (power * times) <= 5.5);
  const [first, digits] = [Math.ceil(low / step), Math.max(0, -Math.floor(Math.log10(step)))];
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, at) => (first + at) * step).map((value) => [
    value,
    fixed(value, digits),
  ]);
}

/** Paths are lists of [x, y]. */
function pathsTrace(paths, look) {
  const joined = (side) => paths.flatMap((path) => [...column(path, side), null]);
  return { mode: "lines", x: joined(0), y: joined(1), showlegend: false, ...look };
}

const labelAt = ([x, y], text, more) => ({ x, y, text, showarrow: false, font: { size: 11 }, ...more });

function projected({ traces, layout }) {
  const { scene, coloraxis, legend } = layout;
  const axes = [scene.xaxis, scene.yaxis, scene.zaxis];
  const [eye, sides] = [scene.camera.eye, scene.aspectratio].map(({ x, y, z }) => [x, y, z]);
  const dot = (a, b) => a.reduce((sum, own, at) => sum + own * b[at], 0);
  const unit = (a) => a.map((own) => own / Math.hypot(...a));
  const [back, right] = [unit(eye), unit([-eye[1], eye[0] || 1e-9, 0])];
  const up = [-back[2] * right[1], back[2] * right[0], back[0] * right[1] - back[1] * right[0]];
  /** From a point of the data to [x, y, nearness]. */
  function see(point) {
    const inBox = axes.map(({ range: [low, high] }, at) => ((point[at] - low) / (high - low) - 0.5) * sides[at]);
    const scale = 1 / (2 * Math.hypot(...eye) - dot(inBox, back));
    return [scale * dot(inBox, right), scale * dot(inBox, up), dot(inBox, back)];
  }

  // The walls stand on the far sides, and the ticks on the near edges of the floor.
  const [near, far] = [1, 0].map((end) => axes.map(({ range }, at) => range[eye[at] > 0 ? end : 1 - end]));
  const floor = axes[2].range[0];
  const grid = axes.flatMap((own, at) =>
    ticksOf(own).map(([value]) => {
      const corner = far.with(2, floor).with(at, value);
      const [first, second] = [0, 1, 2].filter((other) => other !== at);
      const end = (other) => corner.with(other, other === 2 ? axes[2].range[1] : near[other]);
      return [end(first), corner, end(second)].map(see);
    }),
  );
  const upright = [[near[0], far[1]], [far[0], near[1]]].sort((a, b) => see([...a, floor])[0] - see([...b, floor])[0])[0];
  const annotations = axes.flatMap((own, at) => {
    const place = (value) => see(at === 2 ? [...upright, value] : near.with(2, floor).with(at, value));
    const middle = place(mean(own.range));
    const side = at === 2 || middle[0] < 0 ? -1 : 1;
    const away = (pixels) =>
      at === 2 ? { xshift: -pixels, xanchor: "right" } : { xshift: side * pixels, yshift: -0.9 * pixels };
    return [
      ...ticksOf(own).map(([value, text]) => labelAt(place(value), text, away(at === 2 ? 3 : 12))),
      labelAt(middle, own.title.text, { ...away(at === 2 ? 38 : 32), font: own.title.font, textangle: at === 2 ? -90 : 0 }),
    ];
  });

  const { cmin, cmax, colorscale } = coloraxis;
  function facets({ x, y, z, name, showlegend, opacity }) {
    const corners = (i, j) => [[i, j], [i + 1, j], [i + 1, j + 1], [i, j + 1]].map(([a, b]) => [x[a], y[b], z[b][a]]);
    const depth = (own) => mean(column(own.map(see), 2));
    return y
      .slice(1)
      .flatMap((_, j) => x.slice(1).map((_, i) => corners(i, j)))
      .filter((own) => column(own, 2).every(known))
      .sort((a, b) => depth(a) - depth(b))
      .map((own, at) => {
        const fillcolor = colourAt(colorscale, (mean(column(own, 2)) - cmin) / (cmax - cmin));
        const look = { fill: "toself", fillcolor, opacity, line: { color: "#fff", width: 0.5 } };
        return pathsTrace([own.map(see)], { ...look, name, showlegend: showlegend && !at });
      });
  }
  function dots({ x, y, z, name, showlegend, legendrank, marker, error_z: bars }) {
    const seen = (at, rise = 0) => see([x[at], y[at], z[at] + rise]);
    const places = x.map((_, at) => seen(at));
    const spans = bars ? x.map((_, at) => [seen(at, -bars.arrayminus[at]), seen(at, bars.array[at])]) : [];
    const isHalo = marker.color === HALO;
    const look = { ...marker, size: 1.5 * (marker.size - 1.5 * isHalo), line: { width: isHalo ? 4 : marker.line ? 1.8 : 0 } };
    return [
      ...(bars ? [pathsTrace(spans, { line: { color: bars.color, width: 1 } })] : []),
      { mode: "markers", x: column(places, 0), y: column(places, 1), name, showlegend, legendrank, marker: look },
    ];
  }
  const isOnFloor = (trace) => trace.type !== "surface" && extent(trace.z)[1] < cmin;
  const drawn = [...traces.filter(isOnFloor), ...traces.filter((trace) => !isOnFloor(trace))].flatMap((trace) =>
    (trace.type === "surface" ? facets : dots)(trace),
  );
  const [across, down] = [0, 1].map((side) => extent(column(grid.flat(), side)));
  return {
    traces: [pathsTrace(grid, { line: { color: "#dde1e8", width: 1 } }), ...drawn].map((own) => ({ ...own, cliponaxis: false })),
    layout: {
      xaxis: { ...HIDDEN_AXIS, range: across },
      yaxis: { ...HIDDEN_AXIS, range: down, scaleanchor: "x" },
      margin: { l: 62, r: 34, t: 8, b: 30 },
      legend: { ...legend, y: 1.03, entrywidth: 0.499, entrywidthmode: "fraction" },
      showlegend: true,
      annotations,
    },
  };
}

function parallelLines({ dimensions, line }) {
  const SHADES = 16;
  const height = ({ range: [low, high] }, value) => (high > low ? (value - low) / (high - low) : 0.5);
  const shades = line.color.map((value) => Math.round(SHADES * height({ range: [line.cmin, line.cmax] }, value)));
  const paths = shades.map((_, row) => dimensions.map((own, at) => [at, height(own, own.values[row])]));
  const traces = distinct(shades)
    .sort((a, b) => a - b)
    .map((shade) =>
      pathsTrace(
        paths.filter((_, row) => shades[row] === shade),
        { line: { color: colourAt(line.colorscale, shade / SHADES), width: 1.2 } },
      ),
    );
  const uprights = dimensions.map((_, at) => [[at, 0], [at, 1]]);
  const annotations = dimensions.flatMap((own, at) => [
    labelAt([at, 1], lines(...own.label.split(" ")), { yanchor: "bottom", yshift: 8, font: { size: 11.5, color: INK } }),
    ...ticksOf(own).map(([value, text]) =>
      labelAt([at, height(own, value)], plain(text), { xanchor: "right", xshift: -2, bgcolor: "#fffc", borderpad: 0 }),
    ),
  ]);
  return {
    traces: [...traces, pathsTrace(uprights, { line: { color: SOFT, width: 1 } })],
    layout: {
      xaxis: { ...HIDDEN_AXIS, range: [-0.02, dimensions.length - 0.98] },
      yaxis: { ...HIDDEN_AXIS, range: [-0.01, 1.01] },
      margin: { l: 44, r: 32, t: 44, b: 12 },
      annotations,
    },
  };
}
