// Drawing scores over one or two parameters: flat, and in 3D. sections/surface.js says what is drawn.

const HALO = "#fff"; // around a mark, so that it shows on dark colours too

/** `scales` are the parameters' axes. */
function planeOf(scales) {
  const along = (at, values) => values.map((value) => (scales[at] ? placeOn(scales[at], value) : 0));
  const nodes = { x: along(0, scales[0].nodes), y: along(1, scales[1]?.nodes ?? [0]) };
  return {
    scales,
    nodes,
    tiled: scales.every((scale) => scale.listed),
    placed: (rows) => ({ x: along(0, column(rows, scales[0].name)), y: along(1, column(rows, scales[1]?.name)) }),
    /** The nodes at which `z` is known. `i` counts along the first axis, and `j` along the second. */
    cells: (z) =>
      z.flatMap((row, j) => row.flatMap((value, i) => (known(value) ? [{ i, j, x: nodes.x[i], y: nodes.y[j], value }] : []))),
  };
}

function heatOn({ nodes, tiled }, name, z, hover = { hoverinfo: "skip" }) {
  const gap = tiled ? 2 : 0;
  return { type: "heatmap", name, ...nodes, z, coloraxis: "coloraxis", xgap: gap, ygap: gap, hoverongaps: false, ...hover };
}

/** `text(cell)` on each tile, in white where `isDark(value)`. */
function numbersOn(plane, z, text, isDark) {
  const cells = plane.tiled ? plane.cells(z) : [];
  return {
    name: "numbers",
    mode: "text",
    x: column(cells, "x"),
    y: column(cells, "y"),
    text: cells.map(text),
    textfont: {
      size: plane.nodes.x.length > 6 ? 9.5 : 11,
      color: cells.map(({ value }) => (isDark(value) ? "#fff" : "#000")),
    },
    hoverinfo: "skip",
    showlegend: false,
  };
}

/** Marks are {name, rows, symbol, color, size}. All halos lie under all marks, and the first mark is on top. */
function marksOn(marks, trace) {
  const shown = marks.filter(({ rows }) => rows.length);
  return [
    ...shown.map((mark) => ({ ...trace({ ...mark, color: HALO }, true), name: "halo", showlegend: false })),
    ...shown.map((mark, at) => ({ ...trace(mark, false), name: mark.name, legendrank: 1001 + at })).reverse(),
  ];
}

function flatPlot({ scales, nodes }, traces, coloraxis, legendRows) {
  const padded = (places) => {
    const [first, last] = [places[1] - places[0] || 1, places.at(-1) - places.at(-2) || 1];
    return { showgrid: false, automargin: false, range: [places[0] - first / 2, places.at(-1) + last / 2] };
  };
  const layout = {
    coloraxis,
    showlegend: true,
    legend: { ...LEGEND, itemsizing: "constant", ...(scales[1] && { entrywidth: 0.499, entrywidthmode: "fraction" }) },
    plot_bgcolor: "#fafbfc",
    // Fixed margins spare plotly a second pass over thousands of points.
    margin: {
      l: scales[1] ? Math.min(Math.max(54, 28 + 7 * extent(column(scales[1].labels, "length"))[1]), 320) : 8,
      r: 84,
      t: 8 + 19 * legendRows,
      b: 44,
      autoexpand: false,
    },
    xaxis: scaleAxis(scales[0], padded(nodes.x)),
    yaxis: scales[1] ? scaleAxis(scales[1], padded(nodes.y)) : { visible: false, range: [-0.5, 0.5] },
    shapes: scales.flatMap((scale, at) => zeroBreak(scale, "xy"[at])),
  };
  return { traces, layout };
}

function solidPlot({ scales, nodes }, traces, coloraxis, title, range) {
  const wall = { gridcolor: "#dde1e8", zeroline: false, showspikes: false, tickfont: { size: 11.5 } };
  const spread = (places) =>
    extent(places).map((end, at) => end + (at - 0.5) * 0.08 * (places.at(-1) - places[0] || 1));
  const side = (scale, places) => ({
    ...wall,
    range: spread(places),
    title: { text: plain(RUN.parameters[scale.name]), font: { size: 13 } },
    tickvals: scale.ticks,
    ticktext: tickText(scale),
  });
  const [x, y, z] = state.eye?.split(",").map(Number) ?? [-1.3, -1.55, 0.85];
  const scene = {
    xaxis: side(scales[0], nodes.x),
    yaxis: side(scales[1], nodes.y),
    zaxis: { ...wall, title: { text: plain(title), font: { size: 12 } }, range },
    aspectratio: { x: 1.05, y: 1.05, z: 0.7 },
    camera: { eye: { x, y, z }, center: { x: 0, y: 0, z: -0.18 } },
  };
  const layout = {
    scene,
    showlegend: true,
    legend: { ...LEGEND, itemsizing: "constant" },
    coloraxis: { ...coloraxis, showscale: false },
    margin: { l: 0, r: 0, t: 8, b: 0 },
  };
  return { traces, layout };
}
