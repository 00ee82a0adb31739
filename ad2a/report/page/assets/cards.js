// A card is one figure, table or text:
//   id, title, span (of 6 columns), note, warning
//   plot {traces, layout} with height, or table (see tables.js), or prose, or empty (why there is nothing)
//   rows: the data, for CSV
//   whole: it covers more than the picked split, and marks leaky ones itself
//   about: what an exported figure is of, where that is not the picked setting
//   shows: its {metric} or {class}, where no picker says so; heightAt(width): its height in an exported file
// A figure is drawn only once it is near the window, and one at a time, so that the page keeps answering.

const SIGN_MS = 3000;
const cards = new Map();

function watcher(key, options) {
  return new IntersectionObserver((entries) => {
    for (const { target, intersectionRatio } of entries)
      cards.get(target.id)[key] = intersectionRatio > options.threshold;
    drawNearby();
  }, options);
}

const watchers = [
  watcher("near", { rootMargin: "200px", threshold: 0 }),
  watcher("seen", { threshold: 0.5 }),
];
// Without a GPU, starting WebGL stalls the page for seconds. Such a figure waits until half of it is in view.
const usesWebGL = (card) =>
  card.spec.plot.traces.some((trace) => ["surface", "parcoords"].includes(trace.type));
let drawing = false;

async function drawNearby() {
  if (drawing || !window.Plotly) return;
  const stale = [...cards.values()].filter(
    (card) => card.spec.plot && card.drawn !== card.wanted && card.figure.isConnected,
  );
  const next =
    stale.find((card) => card.near && !usesWebGL(card)) ??
    stale.find((card) => (card.drawn ? card.near : card.seen));
  if (!next) return;
  drawing = true;
  try {
    await draw(next);
  } finally {
    requestAnimationFrame(() =>
      setTimeout(() => {
        drawing = false;
        drawNearby();
      }),
    );
  }
}

async function draw(card, plot = card.spec.plot) {
  const { spec, canvas, figure, wanted } = card;
  if (card.drawn === wanted) return;
  card.drawn = wanted;
  const layout = styled({ ...plot.layout, height: spec.height });
  const isNew = !canvas.on;
  await Plotly.react(canvas, plot.traces, layout, {
    displayModeBar: false,
    responsive: true,
    scrollZoom: false,
    showTips: false,
  });
  if (isNew) canvas.on("plotly_relayout", (change) => card.spec.onRelayout?.(change));
  if (card.wanted === wanted) figure.ariaBusy = "false";
}

function erase(card) {
  window.Plotly?.purge(card.canvas);
  card.drawn = null;
  card.figure.ariaBusy = "true";
}

/** Where the browser keeps the clipboard from the page, the text is selected for the reader to copy. */
async function copyText({ spec, figure }, button) {
  try {
    await navigator.clipboard.writeText(spec.prose);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(figure.querySelector(".prose"));
    button.textContent = "Selected: press Ctrl+C";
  }
  button.classList.add("done");
  setTimeout(() => Object.assign(button, { textContent: button.name, className: "" }), SIGN_MS);
}

function save(name, href) {
  element("a", { href, download: name }).click();
}

/** A card as export/subjects.js describes a figure. */
function figureOf({ spec, group, figure }) {
  const [found] = figuresUnder(figure.closest("section").id, group, { ...state }).filter((own) => own.spec.id === spec.id);
  return found ?? { spec, group, about: [] };
}

async function saveImage(card, format) {
  const figure = figureOf(card);
  const drawn = await svgOf(figure);
  save(`${fileNameOf(figure)}.${format}`, format === "png" ? await pngOf(drawn) : svgAddress(drawn));
}

function saveRows(card) {
  const { spec, group } = card;
  const rows = spec.rows.map(({ group: number, ...row }) => {
    const own = RUN.groups[number] ?? (spec.whole ? null : group);
    return { ...(own && only(own, ["task", "transfer", "split", "leaky"])), ...row };
  });
  save(`${fileNameOf(figureOf(card))}.csv`, URL.createObjectURL(new Blob([csv(rows)], { type: "text/csv" })));
}

function cardOf(spec, group) {
  if (!cards.has(spec.id)) {
    const figure = element("figure", { id: spec.id, className: "card" });
    cards.set(spec.id, { figure, canvas: element("div", { className: "plot" }) });
    for (const own of watchers) own.observe(figure);
  }
  const card = Object.assign(cards.get(spec.id), {
    spec,
    group,
    wanted: JSON.stringify([spec.plot, spec.height, spec.span]),
  });
  const button = (name, onclick) => element("button", { name, onclick }, name);
  const leaky = group.leaky && !spec.whole && element("mark", {}, "leaky split");
  const header = element(
    "header",
    {},
    element("h3", {}, spec.title, " ", leaky),
    ...(spec.plot ? ["svg", "png"] : []).map((format) =>
      button(format.toUpperCase(), () => saveImage(card, format)),
    ),
    spec.rows && button("CSV", () => saveRows(card)),
    spec.prose && button("Copy", (event) => copyText(card, event.currentTarget)),
  );
  const paragraphs = ["prose", "empty", "warning", "note"].map(
    (kind) => spec[kind] && element("p", { className: kind }, spec[kind]),
  );
  const parts = [
    header,
    spec.plot && card.canvas,
    ...(spec.table ? tableOf(spec.id, spec.table) : []),
    ...paragraphs,
  ];
  card.canvas.style.height = `${spec.height}px`;
  card.figure.style.setProperty("--span", spec.span ?? 6);
  card.figure.ariaBusy = String(Boolean(spec.plot) && card.wanted !== card.drawn);
  card.figure.replaceChildren(...parts.filter(Boolean));
  return card.figure;
}
