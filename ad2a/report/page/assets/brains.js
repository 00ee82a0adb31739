// Maps on slices of the brain, as the attention and saliency sections draw them.

// Each plane cuts one axis of RAS, and shows the other two.
const PLANES = [
  ["sagittal", 0, 1, 2],
  ["coronal", 1, 0, 2],
  ["axial", 2, 0, 1],
];
const LOW_AGREEMENT = 0.5;

/** Adds a picker for each plane. `levels` are each axis's millimetres, and `first` the place to start at. */
const pickPlanes = (view, prefix, levels, first) =>
  PLANES.map(([name, cut, across, up]) => {
    const options = levels[cut].map((mm, at) => [at, `${fixed(mm, 0)} mm`]);
    const level = view.pick(prefix + name, "xyz"[cut], options, first[cut]);
    return { name: [name, `${"xyz"[cut]} = ${options[level][1]}`], cut, across, up, level };
  });

/** One slice of what anatomy.py's `planes` gives, as a heat map. */
function sliceOf(planes, { cut, across, up, level }, { corner, extent: size }, value = (byte) => byte) {
  const [, columns, rows] = planes[cut].shape;
  const bytes = atob(planes[cut].bytes);
  const z = Array.from({ length: rows }, (_, j) =>
    Array.from({ length: columns }, (_, i) => value(bytes.charCodeAt((level * columns + i) * rows + j))),
  );
  const [dx, dy] = [size[across] / columns, size[up] / rows];
  return { type: "heatmap", z, dx, dy, x0: corner[across] + dx / 2, y0: corner[up] + dy / 2 };
}

const agreementText = (own) => (known(own.agreement) ? `seeds’ agreement: r = ${fixed(own.agreement, 2)}` : "one seed");

const disagreement = (means) =>
  means.some((own) => known(own.agreement) && own.agreement < LOW_AGREEMENT) &&
  `The seeds’ maps correlate by less than ${LOW_AGREEMENT}, so much of the pattern belongs to these seeds and not to the data.`;

/** The brain's edge and its white matter as lines, which show on any colour. */
const outlines = (slice) =>
  [
    { color: "rgba(0,0,0,0.45)", width: 2 },
    { color: "#fff", width: 0.8 },
  ].map((line) => ({
    ...slice,
    type: "contour",
    contours: { coloring: "none", start: 40, end: 170, size: 130 },
    line,
    showlegend: false,
    hoverinfo: "skip",
  }));

/**
 * A row of three planes for each mean. `space` has `corner`, `extent`, and `anatomy` if there is any.
 * An overlay that `covers` the anatomy gets its outlines on top: letting it shine through would change the colours.
 */
function brainRows(means, planes, space, coloraxis, caption, overlay, covers = false) {
  const layout = {
    grid: { rows: means.length, columns: 3, pattern: "independent", xgap: 0.04, ygap: 0.14 },
    coloraxis,
    margin: { l: 6, r: 12, t: 20, b: 36 },
    annotations: [],
  };
  const grey = {
    colorscale: [
      [0, "#000"],
      [1, "#fff"],
    ],
    zmin: 0,
    zmax: 255,
    zsmooth: "best",
    showscale: false,
    hoverinfo: "skip",
  };
  const span = (along) => ({
    visible: false,
    fixedrange: true,
    constrain: "domain",
    range: [space.corner[along], space.corner[along] + space.extent[along]],
  });
  const traces = means.flatMap((own, row) =>
    planes.flatMap((plane, place) => {
      const id = 3 * row + place ? 3 * row + place + 1 : "";
      layout[`xaxis${id}`] = span(plane.across);
      layout[`yaxis${id}`] = { ...span(plane.up), scaleanchor: `x${id}` };
      const label = (text, more) =>
        layout.annotations.push({ text, xref: `x${id} domain`, yref: `y${id} domain`, showarrow: false, ...more });
      if (row === means.length - 1) label(lines(...plane.name), { x: 0.5, y: 0, yanchor: "top", yshift: -2 });
      if (!place)
        label(plain(`${caption(own)}; ${agreementText(own)}`), {
          x: 0,
          y: 1,
          xanchor: "left",
          yanchor: "bottom",
          font: { color: INK, size: 11.5 },
        });
      if (plane.across === 0)
        label("L", { x: 0, y: 0, xanchor: "left", yanchor: "bottom", font: { color: "#fff" } });
      const slice = space.anatomy && sliceOf(space.anatomy, plane, space);
      const layers = [slice && { ...slice, ...grey }, overlay(own, plane), ...(slice && covers ? outlines(slice) : [])];
      return layers.filter(Boolean).map((trace) => ({ ...trace, xaxis: `x${id}`, yaxis: `y${id}` }));
    }),
  );
  const heightAt = (width) => 40 + (14 + (width - 90) / 2.75) * means.length;
  return { height: 40 + 250 * means.length, heightAt, plot: { traces, layout } };
}
