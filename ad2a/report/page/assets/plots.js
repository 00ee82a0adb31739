// The look that all figures share, and the kinds of figure that several sections draw.

const [INK, SOFT, FAINT, GRID, ACCENT] = ["#1d2433", "#5d6679", "#aab1bf", "#eceef2", "#2458c5"];
const [GOOD, BAD, MARK] = ["#14804a", "#c2391b", "#f03e1d"];
const PALETTE = [
  "#7d8aa3",
  "#009e73",
  "#e69f00",
  "#2458c5",
  "#cc79a7",
  "#56b4e9",
  "#d55e00",
  "#6b4fa0",
  "#8c6d31",
];
const HEAT = [
  [0, "#0d0887"],
  [0.25, "#7e03a8"],
  [0.5, "#cc4778"],
  [0.75, "#f89540"],
  [1, "#f0f921"],
];
const evenly = (colours) => colours.map((colour, at) => [at / (colours.length - 1), colour]);
const VIRIDIS = evenly(["#440154", "#3b528b", "#21918c", "#5ec962", "#fde725"]);
const CIVIDIS = evenly(["#00224e", "#434e6c", "#7d7c78", "#bcae6c", "#fee838"]);
const BLUES = [
  [0, "#f3f6fd"],
  [1, "#6f9bec"],
];
const LEGEND = {
  orientation: "h",
  x: 0,
  y: 1.01,
  yanchor: "bottom",
  traceorder: "normal",
  font: { size: 11 },
};

function colourOf(variant) {
  const names = distinct(["ADN", "ADN-T", "AD2A-S", "AD2A", ...Object.keys(RUN.variants)]);
  return PALETTE[names.indexOf(variant) % PALETTE.length];
}

const axis = (title, more = {}) => ({
  title: { text: plain(title), standoff: 8, font: { size: 12 } },
  ...more,
});
const named = (names, more = {}) => ({
  tickvals: names.map((_, at) => at),
  ticktext: names.map(plain),
  showgrid: false,
  ...more,
});
const colourBar = (title) => ({
  title: { text: plain(title), side: "right", font: { size: 12 } },
  thickness: 10,
  outlinewidth: 0,
  len: 0.85,
});

function styled(layout) {
  const plainAxis = { gridcolor: GRID, zeroline: false, automargin: true, ticks: "", ticklabelstandoff: 4 };
  return {
    template: { layout: { xaxis: plainAxis, yaxis: plainAxis } },
    font: { family: getComputedStyle(document.body).fontFamily, size: 11.5, color: SOFT },
    margin: { l: 8, r: 12, t: 8, b: 8 },
    legend: LEGEND,
    hoverlabel: { bgcolor: "#fff", bordercolor: FAINT, font: { color: INK }, align: "left" },
    hovermode: "closest",
    paper_bgcolor: "#fff",
    plot_bgcolor: "#fff",
    ...layout,
  };
}

/** A range of scores that is at least `least` wide, so that tiny differences do not fill a scale. */
function atLeast(values, least) {
  const [low, high] = extent(values);
  if (!TASK.hasClasses) {
    const [middle, width] = [(low + high) / 2, Math.max(high - low, least * Math.abs(high) || least)];
    return [middle - width / 2, middle + width / 2];
  }
  if (high - low >= least) return [low, high];
  const start = Math.min(Math.max((low + high - least) / 2, 0), 1 - least);
  return [start, start + least];
}

/** For a heat map of scores. */
const SCORE_RANGE = TASK.hasClasses ? { zmin: 0.5, zmax: 1 } : {};

/** A line across a figure, above all else: a grid line often lies at the same value. */
function rule(direction, at, more = {}) {
  const across =
    direction === "x"
      ? { x0: at, x1: at, yref: "paper", y0: 0, y1: 1 }
      : { y0: at, y1: at, xref: "paper", x0: 0, x1: 1 };
  return { type: "line", layer: "above", line: { color: SOFT, width: 1.2, dash: "dot" }, ...across, ...more };
}

function errorBars(rows, name, color) {
  const reach = (end) => rows.map((row) => (known(row[end]) ? Math.abs(row[end] - row[name]) : null));
  return { array: reach(`${name}_high`), arrayminus: reach(`${name}_low`), color, thickness: 1.5, width: 2 };
}

// A parameter's axis, as axes.py lays it out: on a log axis 0 has a place of its own.
function placeOn(scale, value) {
  if (scale.categorical) return scale.nodes.indexOf(value);
  return !scale.log ? value : value === 0 ? scale.zero : Math.log10(value);
}
const tickText = (scale) => scale.labels.map(plain);
const scaleTitle = (scale) =>
  RUN.parameters[scale.name] + (scale.log && scale.nodes.length > 1 ? " (log scale)" : "");
const scaleAxis = (scale, more = {}) =>
  axis(scaleTitle(scale), { tickvals: scale.ticks, ticktext: tickText(scale), tickangle: 0, ...more });

/** The gap in a log axis between 0 and the other values. */
function zeroBreak(scale, direction) {
  const at = scale.nodes.indexOf(0);
  if (!scale.log || at < 0) return [];
  const middle = (scale.zero + placeOn(scale, scale.nodes[at ? at - 1 : 1])) / 2;
  return [rule(direction, middle, { line: { color: "#fff", width: 7 } })];
}

/**
 * One estimate with its interval on each line. Rows have `label`, `colour`, and `name` with its bounds.
 * An estimate without an interval is hollow, and a row without an estimate keeps its line.
 */
function forest(rows, name, title, { reference, format = fixed, more = [] }) {
  const isBounded = (row) => known(row[`${name}_low`]);
  const valueText = (row) => (known(row[name]) ? format(row[name]) + (isBounded(row) ? "" : ", no interval") : "none");
  const traces = rows.map((row, at) => ({
    x: [row[name]],
    y: [at],
    error_x: errorBars([row], name, row.colour),
    mode: "markers",
    marker: { color: row.colour, size: 9, symbol: isBounded(row) ? "circle" : "circle-open" },
    hovertext: lines(row.label, interval(row, name, format), row.hover),
    hoverinfo: "text",
    showlegend: false,
  }));
  const down = { range: [rows.length - 0.4, -0.6], fixedrange: true };
  const values = {
    ...named(rows.map(valueText), down),
    overlaying: "y",
    side: "right",
  };
  return {
    height: Math.max(150, 76 + 30 * rows.length),
    plot: {
      traces: [...traces, ...more, { x: [reference ?? null], y: [null], yaxis: "y2", showlegend: false }],
      layout: {
        xaxis: axis(title),
        yaxis: named(column(rows, "label"), down),
        yaxis2: values,
        shapes: known(reference) ? [rule("x", reference)] : [],
      },
    },
  };
}

/** A heat map with its text in each cell. `cell(row, column)` gives {value, text}, or nothing. */
function matrix(down, across, cell, { titles, ...trace }) {
  const cells = down.map((row) => across.map((name) => cell(row, name)));
  const [x, y] = [across, down].map((names) => names.map((_, at) => at));
  const [z, text] = [(own) => own?.value ?? null, (own) => own?.text ?? ""].map((read) =>
    cells.map((row) => row.map(read)),
  );
  const look = { type: "heatmap", xgap: 3, ygap: 3, showscale: false, hoverinfo: "skip", colorscale: BLUES };
  return {
    traces: [
      { ...look, x, y, z, text, texttemplate: "%{text}", textfont: { color: INK, size: 12 }, ...trace },
    ],
    layout: {
      xaxis: axis(titles[1], named(across, { fixedrange: true })),
      yaxis: axis(titles[0], named(down, { fixedrange: true, autorange: "reversed" })),
    },
  };
}
