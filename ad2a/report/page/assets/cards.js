// A card is one figure, table or text:
//   id, title, span (of 6 columns), note, warning
//   plot {traces, layout} with height, or table (see tables.js), or prose, or empty (why there is nothing)
//   rows: the data, for CSV
//   whole: it covers more than the picked split, and marks leaky ones itself
//   about: what an exported figure is of, where that is not the picked setting
// A figure is drawn only once it is near the window.

const cards = new Map();
const nearby = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) cards.get(target.id).near = isIntersecting;
    drawNearby();
  },
  { rootMargin: "200px" },
);

function drawNearby() {
  if (window.Plotly) for (const card of cards.values()) if (card.near) draw(card);
}

async function draw(card) {
  const { spec, canvas, figure } = card;
  if (!spec.plot || card.drawn === spec || !figure.isConnected) return;
  card.drawn = spec;
  const layout = styled({ ...spec.plot.layout, height: spec.height });
  const isNew = !canvas.on;
  await Plotly.react(canvas, spec.plot.traces, layout, { displayModeBar: false, responsive: true, scrollZoom: false, showTips: false });
  if (isNew) canvas.on("plotly_relayout", (change) => card.spec.onRelayout?.(change));
  if (card.spec === spec) figure.ariaBusy = "false";
}

function save(name, href) {
  element("a", { href, download: name }).click();
}

/** A figure that leaves the page takes its setting and its warnings along. */
async function saveImage(card, format) {
  await draw(card);
  const { spec, canvas, group } = card;
  const about = [spec.about ?? (!spec.whole && settingName(group)), RUN.synthetic && "synthetic data"].filter(Boolean).join("; ");
  const title = { text: plain(spec.title), subtitle: { text: plain(about) }, x: 0.01, y: 0.98, yanchor: "top", font: { size: 14 } };
  const layout = { ...structuredClone(canvas.layout), title, margin: { ...canvas.layout.margin, t: 100 } };
  const size = { width: Math.max(canvas.clientWidth, 640), height: spec.height + 90, scale: format === "png" ? 3 : 1 };
  save(`${spec.id}.${format}`, await Plotly.toImage({ data: canvas.data, layout }, { format, ...size }));
}

function saveRows({ spec, group }) {
  const rows = spec.rows.map(({ group: number, ...row }) => {
    const own = RUN.groups[number] ?? (spec.whole ? null : group);
    return { ...(own && only(own, ["task", "transfer", "split", "leaky"])), ...row };
  });
  save(`${spec.id}.csv`, URL.createObjectURL(new Blob([csv(rows)], { type: "text/csv" })));
}

function cardOf(spec, group) {
  if (!cards.has(spec.id)) {
    const figure = element("figure", { id: spec.id, className: "card" });
    cards.set(spec.id, { figure, canvas: element("div", { className: "plot" }) });
    nearby.observe(figure);
  }
  const card = Object.assign(cards.get(spec.id), { spec, group });
  const button = (name, onclick) => element("button", { name, onclick }, name);
  const leaky = group.leaky && !spec.whole && element("mark", {}, "leaky split");
  const header = element(
    "header",
    {},
    element("h3", {}, spec.title, " ", leaky),
    ...(spec.plot ? ["svg", "png"] : []).map((format) => button(format.toUpperCase(), () => saveImage(card, format))),
    spec.rows && button("CSV", () => saveRows(card)),
    spec.prose && button("Copy", () => navigator.clipboard.writeText(spec.prose)),
  );
  const paragraphs = ["prose", "empty", "warning", "note"].map((kind) => spec[kind] && element("p", { className: kind }, spec[kind]));
  const parts = [header, spec.plot && card.canvas, ...(spec.table ? tableOf(spec.id, spec.table) : []), ...paragraphs];
  card.canvas.style.height = `${spec.height}px`;
  card.figure.style.setProperty("--span", spec.span ?? 6);
  card.figure.ariaBusy = String(Boolean(spec.plot));
  card.figure.replaceChildren(...parts.filter(Boolean));
  return card.figure;
}
