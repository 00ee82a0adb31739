// The page's data, and turning it into text. Users' names reach the page only through `element` and `plain`.

function rowsOf(columns) {
  const names = Object.keys(columns);
  return (columns[names[0]] ?? []).map((_, at) => {
    const row = {};
    for (const name of names) row[name] = columns[name][at];
    return row;
  });
}

function revive(value) {
  if (value === null || typeof value !== "object") return value;
  if (value.$columns) return rowsOf(value.$columns);
  if (Array.isArray(value) && typeof value[0] === "number") return value;
  for (const key of Object.keys(value)) value[key] = revive(value[key]);
  return value;
}

const RUN = revive(JSON.parse(document.getElementById("data").textContent));
const TASK = RUN.task;
const METRICS = TASK.words;
// The headline score, which is AUC or MAE, and the columns that are named after it.
const [SCORE, SCORE_LABEL] = [TASK.headline, TASK.labels[TASK.headline]];
const [SOURCE, EARLY, DIFF] = [`source_${SCORE}`, `early_${SCORE}`, `${SCORE}_diff`];
const SOURCE_TITLE = `source validation ${SCORE_LABEL}`;
const [GAIN, OVER] = TASK.sign > 0 ? ["Gain", "over"] : ["Change", "from"];
const ALL_FOLDS = -1;
const NO_RESULT = "No configuration of this setting is complete.";
const NO_LABELS = "The target lacks the labels to score this.";

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

/** Plotly reads a subset of HTML in every label. */
const plain = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const lines = (...parts) => parts.filter(Boolean).map(plain).join("<br>");
const sentences = (...parts) => parts.filter(Boolean).join(" ");

const known = (value) => value !== null && value !== undefined;
const distinct = (values) => [...new Set(values)];
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
const column = (rows, name) => rows.map((row) => row[name]);
const only = (row, names) => Object.fromEntries(names.map((name) => [name, row[name]]));

function where(rows, wanted) {
  const pairs = Object.entries(wanted);
  return rows.filter((row) => pairs.every(([name, value]) => row[name] === value));
}

function extent(values) {
  const own = values.filter(known);
  return [own.reduce((a, b) => Math.min(a, b), Infinity), own.reduce((a, b) => Math.max(a, b), -Infinity)];
}

const fixed = (value, digits = TASK.digits) => (known(value) ? value.toFixed(digits).replace("-", "−") : "");
const signed = (value) => (known(value) && value >= 0 ? "+" : "") + fixed(value);
const percent = (value) => (known(value) ? `${Math.round(100 * value)}%` : "");
const short = (value) =>
  known(value) ? String(Number(Math.abs(value) >= 100 ? value.toFixed(0) : value.toPrecision(3))) : "";
const pValue = (value) => (known(value) && value < 0.001 ? "< 0.001" : fixed(value, 3));
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const arrow = (transfer) => transfer.replace(" -> ", " → ");
const splitName = (group) => group.split + (group.leaky ? " (leaky)" : "");
const settingName = (group) => `${group.task}, ${arrow(group.transfer)}, split by ${splitName(group)}`;
/** Whether a variant is the setting's choice, in words. A leaky split makes none. */
function choiceMark(variant, group) {
  const [, folds] = (group?.recommends && group.choices.find(([name]) => name === variant)) || [];
  if (!folds) return "";
  return group.choices.length > 1 ? `choice in fold${folds.length > 1 ? "s" : ""} ${folds.join(", ")}` : "the choice";
}
const markedVariant = (variant, group) =>
  choiceMark(variant, group) ? `${variant} (${choiceMark(variant, group)})` : variant;
const parameterValue = (name, value) =>
  typeof value === "string" ? value : name === "target_scans" && value === 0 ? "all" : short(value);
const bounded = (name) => [name, `${name}_low`, `${name}_high`];

function interval(row, name, format = fixed) {
  const [value, low, high] = bounded(name).map((key) => row[key]);
  return format(value) + (known(low) ? ` (${format(low)} to ${format(high)})` : "");
}

function parameterText(row) {
  return Object.keys(RUN.variants[row.variant].axes)
    .filter((name) => known(row[name]))
    .map((name) => `${RUN.parameters[name]} = ${parameterValue(name, row[name])}`)
    .join(", ");
}

/** As in the run's own CSV files, text that a spreadsheet would run as a formula gets a leading quote. */
function csv(rows) {
  const cell = (value) => {
    if (typeof value !== "string") return known(value) ? String(value) : "";
    const text = /^'*\s*[=+\-@]/.test(value) ? `'${value}` : value;
    return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  };
  const names = distinct(rows.flatMap(Object.keys));
  return [names, ...rows.map((row) => names.map((name) => row[name]))]
    .map((row) => `${row.map(cell).join(",")}\n`)
    .join("");
}
