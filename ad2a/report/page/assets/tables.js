// Tables that sort by any column. A column is [title, key, format]; its key is a name, or a function of the row.

const PAGE_ROWS = 20;
const isPageKey = (key) => key.endsWith("-page");

/** A variant's name, with its meaning and a mark if it is the choice. Of trials, only the chosen ones have it. */
function variantCell(name, row) {
  const mark = row.best !== false && choiceMark(name, RUN.groups[row.group]);
  const badge = mark && element("span", { className: "choice" }, mark);
  const named = element("span", { className: "unbroken" }, explained(`variant:${name}`, name));
  return element("span", {}, named, badge && " ", badge);
}
const textCell = (value) => String(value ?? "");

/** In a narrow table, an interval may go under its value, and nothing else is broken. */
function unbroken(content, isNumber) {
  if (!isNumber || !content.includes?.(" (")) return [content];
  const [value, range] = content.split(/ (?=\()/);
  return [value, " ", element("span", { className: "unbroken" }, range)];
}

function tableOf(id, { columns, rows, tone = () => "" }) {
  const [sortKey, pageKey] = [`${id}-sort`, `${id}-page`];
  const read = (row, key) => (typeof key === "function" ? key(row) : row[key]);
  const used = columns.filter(([, key]) =>
    rows.some((row) => known(read(row, key)) && read(row, key) !== ""),
  );
  const isNumber = used.map(([, key]) => rows.some((row) => typeof read(row, key) === "number"));
  const sorted = used.findIndex(([title]) => title === state[sortKey]?.slice(1));
  const sign = state[sortKey]?.[0] === "-" ? -1 : 1;
  if (sorted >= 0) {
    const order = (a, b) => known(b) - known(a) || sign * ((a > b) - (a < b)); // empty cells last, either way
    rows = [...rows].sort((a, b) => order(read(a, used[sorted][1]), read(b, used[sorted][1])));
  }
  const pages = Math.ceil(rows.length / PAGE_ROWS);
  const page = Math.max(0, Math.min(Number(state[pageKey]) || 0, pages - 1));
  const shown = rows.slice(page * PAGE_ROWS, (page + 1) * PAGE_ROWS);
  const align = (at) => (isNumber[at] ? "number" : "");

  const heads = used.map(([title, key], at) => {
    const descending = at === sorted ? sign > 0 : isNumber[at];
    const onclick = () => choose({ [sortKey]: (descending ? "-" : "+") + title, [pageKey]: undefined });
    const ariaSort = at === sorted ? (sign > 0 ? "ascending" : "descending") : null;
    return element(
      "th",
      { className: align(at), ariaSort },
      element("button", { onclick, name: title }, explained(`parameter:${key}`, title)),
    );
  });
  const body = shown.map((row) => {
    const cells = used.map(([, key, format = key === "variant" ? variantCell : textCell], at) =>
      element("td", { className: align(at) }, ...unbroken(format(read(row, key), row), isNumber[at])),
    );
    return element("tr", { className: tone(row) }, ...cells);
  });
  const table = element(
    "table",
    {},
    element("thead", {}, element("tr", {}, ...heads)),
    element("tbody", {}, ...body),
  );
  const turn = (name, to) =>
    element(
      "button",
      { name, disabled: to < 0 || to >= pages, onclick: () => choose({ [pageKey]: to }) },
      name,
    );
  const place = `${page * PAGE_ROWS + 1} to ${page * PAGE_ROWS + shown.length} of ${rows.length.toLocaleString("en")}`;
  return [
    element("div", { className: "scroll" }, table),
    pages > 1 &&
      element("div", { className: "pager" }, turn("Previous", page - 1), place, turn("Next", page + 1)),
  ];
}
