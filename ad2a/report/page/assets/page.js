// Pickers and sections. What is picked is kept in `state` (see address.js).

const REFRESH_MS = 15000;
const SETTING_KEYS = ["task", "transfer", "split"];
// What the reader can fold away, and whether it starts open.
const FOLDING = new Map([...document.querySelectorAll("details")].map((part) => [part, part.open]));
const sections = new Map();

/** `cardsOf(data, view)` gives the section's cards, and asks `view` for the pickers that it needs. */
function section(name, cardsOf) {
  sections.set(name, cardsOf);
}

/** Change the figures where they are. Back undoes it. */
function choose(changes) {
  addStep(changes);
  inPlace(render);
}

/** Changes that take the keys which pass `test` out of the address. */
const without = (test) =>
  Object.fromEntries(
    Object.keys(state)
      .filter(test)
      .map((key) => [key, undefined]),
  );

/** Gives `pick(key, label, options, usual)`, which adds a picker to the form and returns its value. */
function pickersIn(form) {
  form.replaceChildren();
  return (key, label, options, usual) => {
    const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
    if (!pairs.length) return undefined;
    const find = (wanted) => pairs.find(([value]) => String(value) === String(wanted));
    const [picked] = find(state[key]) ?? find(usual) ?? pairs[0];
    const choices = pairs.map(([value, text]) => new Option(text, value, false, value === picked));
    const onchange = (event) => choose({ ...without(isPageKey), [key]: event.target.value });
    form.append(
      element(
        "label",
        {},
        element("span", {}, label),
        element("select", { name: key, disabled: pairs.length < 2, onchange }, ...choices),
      ),
    );
    return picked;
  };
}

function pickSetting(pick) {
  let groups = RUN.groups;
  const names = { task: (own) => own.task, transfer: (own) => arrow(own.transfer), split: splitName };
  for (const [key, label] of Object.entries({ task: "Task", transfer: "Transfer", split: "Split" })) {
    const options = [...new Map(groups.map((own) => [own[key], names[key](own)]))];
    groups = where(groups, { [key]: pick(key, label, options, groups.find((own) => own.recommends)?.[key]) });
  }
  return groups[0];
}

function viewOf(group, metric, pick) {
  const points = where(RUN.points, { group: group.number });
  return {
    group,
    metric,
    pick,
    points,
    own: (rows) => where(rows, { group: group.number }),
    /** Why there is no score to show. */
    lacking: points.some((point) => point.state === "complete") ? NO_LABELS : NO_RESULT,
    /** It opens on the setting's choice. If it cannot show the variant that is wanted, `instead` says so. */
    variant(names) {
      const options = Object.keys(RUN.variants).filter((name) => names.includes(name));
      const choices = group.choices.map(([name]) => name);
      const usual = [...choices, ...RUN.featured].find((name) => options.includes(name));
      const labelled = options.map((name) => [name, markedVariant(name, group)]);
      const shown = pick("variant", "Variant", labelled, usual);
      const wanted = Object.hasOwn(RUN.variants, state.variant) ? state.variant : choices[0];
      if (shown && wanted && shown !== wanted)
        this.instead = `This section has nothing on ${markedVariant(wanted, group)}, and shows ${shown}.`;
      return shown;
    },
    /** A note for a figure that is in another metric than the picked one. */
    unlessIn: (shown) => shown !== metric && `This is in ${METRICS[shown]}: it is not computed for ${METRICS[metric]}.`,
    /** Folds search apart, so they are shown together only for values that are complete in all of them. */
    fold(rows) {
      if (group.folds === 1) return 0;
      const folds = distinct(column(rows, "fold")).sort((a, b) => a - b);
      const [together, first] = [ALL_FOLDS, 0].map((fold) => where(rows, { fold }).length);
      const options = folds.map((fold) => [fold, fold === ALL_FOLDS ? "mean of all" : String(fold)]);
      return pick("fold", "Fold", options, together >= first ? ALL_FOLDS : 0);
    },
  };
}

function render() {
  const pick = pickersIn(pickerBar);
  const group = pickSetting(pick);
  const metric = pick("metric", "Metric", Object.entries(METRICS));
  markTerms(pickerBar);
  document.body.style.setProperty("--bar", `${pickerBar.offsetHeight}px`);
  for (const line of document.querySelectorAll("[data-group]")) {
    line.ariaCurrent = Number(line.dataset.group) === group.number ? "true" : null;
  }
  const leftOut = [...sections.keys()].flatMap((name) => renderSection(name, group, metric));
  document.querySelector("#left-out dl").replaceChildren(...leftOut);
  document.getElementById("left-out").hidden = !leftOut.length;
  for (const [part, usual] of FOLDING) part.open = part.id in state ? state[part.id] === "open" : usual;
  drawNearby();
}

/** A section with nothing to show is left out, unless the reader is in it. Gives its line in the list of those. */
function renderSection(name, group, metric) {
  const home = document.getElementById(name);
  const [form, holder, instead] = ["form", ".cards", ".instead"].map((part) => home.querySelector(part));
  const view = viewOf(group, metric, pickersIn(form));
  const specs = sections.get(name)(RUN.sections[name], view).filter(Boolean);
  const figures = specs.map((spec) => cardOf(spec, group));
  // Moving a card that stays would make the page jump.
  for (const old of [...holder.children]) if (!figures.includes(old)) old.remove();
  figures.forEach(
    (figure, at) => holder.children[at] === figure || holder.insertBefore(figure, holder.children[at] ?? null),
  );
  Object.assign(instead, { textContent: view.instead ?? "", hidden: !view.instead });
  markTerms(home);
  const isEmpty = specs.every((spec) => spec.empty) && !form.querySelector("select:enabled");
  const link = document.querySelector(`nav [data-section="${name}"]`);
  home.hidden = link.hidden = isEmpty && state.section !== name;
  const why = sentences(...distinct(column(specs, "empty")));
  return home.hidden ? [element("div", {}, element("dt", {}, link.text), element("dd", {}, why))] : [];
}

/** Open a line of the findings on its own choice, and move to the first figures of that choice. */
function openLine(group) {
  const kept = ["metric", ...[...FOLDING.keys()].map((part) => part.id)];
  addStep({ ...without((key) => !kept.includes(key)), ...only(group, SETTING_KEYS) });
  render();
  const hasSurface = document.querySelector("#surface:not([hidden]) > .instead[hidden]");
  const hasResult = !document.getElementById("variants").hidden;
  moveTo(hasSurface ? "surface" : hasResult ? "variants" : "trials");
}

function refreshWhenIdle() {
  let timer;
  const wait = () => {
    clearTimeout(timer);
    timer = setTimeout(() => location.reload(), REFRESH_MS);
  };
  for (const kind of ["pointerdown", "keydown", "scroll"])
    addEventListener(kind, wait, { capture: true, passive: true });
  wait();
}

function start() {
  for (const line of document.querySelectorAll("[data-group]")) {
    line.onclick = () => getSelection().isCollapsed && openLine(RUN.groups[line.dataset.group]);
    line.onkeydown = (event) => event.key === "Enter" && openLine(RUN.groups[line.dataset.group]);
  }
  for (const link of document.querySelectorAll("nav a")) {
    link.onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return; // it opens in another tab
      event.preventDefault();
      addStep({});
      moveTo(link.dataset.section);
    };
  }
  for (const [part, usual] of FOLDING) {
    part.ontoggle = () => remember({ [part.id]: part.open === usual ? undefined : part.open ? "open" : "closed" });
  }
  explainFindings();
  showMeanings();
  preparePrinting();
  followAddress(render);
  addEventListener("DOMContentLoaded", drawNearby); // plotly comes last in the file, so that the text is there at once
  if (RUN.running) refreshWhenIdle();
}
