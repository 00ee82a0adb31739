// What a figure is of: its setting, and the pickers that change it. Its file's name and its heading both say so.

// The command writes a figure for each option of these pickers.
const EACH_OF = ["variant", "class", "plane", "series", "role"];
// These are always named where they matter. Any other picker is named once it has left its usual option.
const NAMED = [...EACH_OF, "metric", "fold"];

/** A section's figures and pickers under these picks. The page is left as it is. */
function sectionUnder(name, group, picks) {
  const [kept, form] = [{ ...state }, element("form")];
  const become = (values) => {
    for (const key of Object.keys(state)) delete state[key];
    Object.assign(state, values);
  };
  become(picks);
  try {
    const pick = pickersIn(form);
    const view = viewOf(group, pick("metric", "Metric", Object.entries(METRICS)), pick);
    const specs = sections.get(name)(RUN.sections[name], view).filter((spec) => spec?.plot);
    const pickers = [...form.querySelectorAll("select")].map((own) => ({
      key: own.name,
      label: own.parentElement.firstChild.textContent,
      value: own.value,
      options: new Map([...own.options].map(({ value, text }) => [value, text])),
    }));
    return { specs, pickers };
  } finally {
    become(kept);
  }
}

/** A section's figures, as {spec, group, about}. `about` has {key, value, text} for each picker that is named. */
function figuresUnder(name, group, picks) {
  const others = new Map();
  const changed = (key, value) => {
    const id = `${key}=${value}`;
    if (!others.has(id)) others.set(id, sectionUnder(name, group, { ...picks, [key]: value }));
    return others.get(id);
  };
  const look = (spec) => spec && (spec.look ??= JSON.stringify([spec.title, spec.plot, distinct(column(spec.rows ?? [], "variant"))]));
  const { specs, pickers } = sectionUnder(name, group, picks);

  function describe(spec, { key, label, value, options }) {
    const isSame = (other) => other === value || look(where(changed(key, other).specs, { id: spec.id })[0]) === look(spec);
    const values = [...options.keys()];
    if (key === "metric") {
      // A figure that lacks the picked metric falls back on the first.
      const shown = values.every(isSame) ? null : values.find(isSame);
      return shown && describeFixed([key, shown]);
    }
    const isUsual = () => !(key in picks) || where(changed(key, undefined).pickers, { key })[0]?.value === value;
    const mattersHere = () => values.length < 2 || !values.every(isSame);
    if (!(NAMED.includes(key) || !isUsual()) || !mattersHere()) return null;
    const option = key === "variant" ? value : options.get(value);
    const isInTitle = ["series", "show"].includes(key) && spec.title.includes(option);
    return { key, value, text: !isInTitle && `${label[0].toLowerCase() + label.slice(1)}: ${option}`, clashes: clash(values) };
  }

  const [metric, ...rest] = pickers;
  return specs.map((spec) => {
    const fixedOnes = spec.shows || {};
    const picked = [...rest, metric].filter(({ key }) => !(key in fixedOnes)).map((picker) => describe(spec, picker));
    return { spec, group, about: [...picked.filter(Boolean), ...Object.entries(fixedOnes).map(describeFixed)] };
  });
}

function describeFixed([key, value]) {
  const words = key === "metric" ? (METRICS[value] ?? value.replace(`_${SCORE}`, ` ${SCORE_LABEL}`)) : value;
  return { key, value, text: `${key}: ${words}` };
}

/** The setting in a few texts. A figure that covers more than one setting says what they share. */
const settingOf = ({ spec, group }) =>
  spec.about ? [spec.about] : spec.whole ? [] : [group.task, group.transfer, splitName(group)];

function subtitleOf({ spec, group, about }) {
  const setting = spec.about ?? (!spec.whole && settingName(group));
  return [setting, ...column(about, "text"), RUN.synthetic && "synthetic data"].filter(Boolean).join("; ");
}

/**
 * Every figure of these sections, once. `wanted` narrows pickers to lists of values, and `offered` has all the values
 * that each picker had.
 */
function allFigures(names, wanted) {
  const [found, offered] = [new Map(), new Map()];
  function among(key, values) {
    offered.set(key, distinct([...(offered.get(key) ?? []), ...values]));
    return values.filter((value) => !Object.hasOwn(wanted, key) || wanted[key].includes(value));
  }
  function visit(name, group, picks) {
    const { pickers } = sectionUnder(name, group, picks);
    for (const { key } of pickers) among(key, []);
    const next = pickers.find(({ key }) => !(key in picks) && (Object.hasOwn(wanted, key) || EACH_OF.includes(key)));
    if (next) {
      for (const value of among(next.key, [...next.options.keys()])) visit(name, group, { ...picks, [next.key]: value });
      return;
    }
    for (const figure of figuresUnder(name, group, picks)) {
      if (!found.has(identityOf(figure))) found.set(identityOf(figure), figure);
    }
  }
  for (const group of RUN.groups) {
    const passed = ["task", "transfer", "split"].map((key) => among(key, [group[key]]).length);
    if (passed.every(Boolean)) for (const name of names) visit(name, group, {});
  }
  return { figures: [...found.values()], offered: [...offered] };
}
