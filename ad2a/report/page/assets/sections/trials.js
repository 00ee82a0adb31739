section("trials", (trials, view) => {
  if (!trials.length)
    return [{ id: "trials-table", title: "Trials", whole: true, empty: "No trial has started." }];
  const whole =
    RUN.groups.length > 1 &&
    view.pick("scope", "Of", [
      ["setting", "this setting"],
      ["run", "the whole run"],
    ]) === "run";
  let rows = whole ? trials : view.own(trials);
  for (const [key, label] of [
    ["variant", "Variant"],
    ["state", "State"],
  ]) {
    const options = distinct(column(rows, key))
      .sort()
      .map((name) => [name, key === "variant" && !whole ? markedVariant(name, view.group) : name]);
    const wanted = view.pick(`only-${key}`, label, [["", "all"], ...options]);
    if (wanted) rows = where(rows, { [key]: wanted });
  }
  const marksOf = (row) => {
    const chosen = RUN.groups[row.group].recommends && row.selected && "selected";
    const fault = row.flat ? "same score for all" : row.collapsed && "one class";
    return [chosen, row.oracle && "oracle", fault].filter(Boolean).join(", ");
  };
  const rank = (row) => 2 * row.best + row.selected + (row.state === "complete") / 2;
  rows = [...rows].sort((a, b) => rank(b) - rank(a));
  const varied = Object.keys(RUN.parameters).filter((name) =>
    Object.values(RUN.variants).some((own) => own.axes[name]),
  );
  const score = (value) => fixed(value);
  const columns = [
    ["Trial", "trial"],
    ["Setting", (row) => (whole ? settingName(RUN.groups[row.group]) : "")],
    ["Fold", (row) => (RUN.groups[row.group].folds > 1 ? row.fold : null)],
    ["Variant", "variant"],
    ...varied.map((name) => [RUN.parameters[name], name, (value) => parameterValue(name, value)]),
    ["Seed", "seed"],
    ["State", "state"],
    ["Epochs", (row) => row.epochs || null],
    [`Source ${SCORE_LABEL}`, SOURCE, score],
    [`Target ${SCORE_LABEL}`, `target_${SCORE}`, score],
    [`Target ${METRICS[view.metric]}`, view.metric === SCORE ? "" : `target_${view.metric}`, score],
    [`Early ${SCORE_LABEL} (not final)`, `early_target_${SCORE}`, score],
    ["Seconds", "seconds", short],
    ["Notes", (row) => row.reason || marksOf(row)],
  ];
  const tone = (row) =>
    ({ failed: "alarm", pruned: "faint" })[row.state] ??
    (row.selected && RUN.groups[row.group].recommends ? "strong" : "");

  const failed = where(trials, { state: "failed" });
  const failures = distinct(column(failed, "reason")).flatMap((reason) => {
    const own = where(failed, { reason });
    return distinct(column(own, "variant")).map((variant) => ({
      reason,
      variant,
      trials: where(own, { variant }).length,
    }));
  });
  return [
    failures.length && {
      id: "trials-failures",
      title: "Failures, in the whole run",
      whole: true,
      table: {
        columns: [
          ["Kind", "reason"],
          ["Variant", "variant"],
          ["Trials", "trials"],
        ],
        rows: failures,
      },
      rows: failures,
      note: "An error’s own text can name files or people, so it is left out here. It is in the reason column of trials.csv.",
    },
    {
      id: "trials-table",
      title: counted(rows.length, "trial"),
      whole,
      table: { columns, rows, tone },
      rows,
      note: "Click a heading to sort. A pruned trial’s scores are from its last epoch. The oracle is optimistic, as is any choice made by sorting on a target score.",
    },
  ];
});
