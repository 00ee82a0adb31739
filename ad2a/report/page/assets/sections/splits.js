/** What the target scores of `rows`, one for each split scheme, say of leakage. `audit` has who was seen. */
function leakageNote(rows, audit) {
  const groupOf = (row) => RUN.groups[row.group];
  const [leaky, [sound]] = [true, false].map((own) => rows.filter((row) => groupOf(row).leaky === own));
  if (!groupOf(rows[0]).pooled)
    return "Between domains the target cannot leak: no split trains on its people. A gap here is not leakage into the test.";
  if (!sound || !leaky.length) return "";
  const [, low, high] = bounded(SCORE);
  const isAhead = (row) => (TASK.sign > 0 ? row[low] > sound[high] : row[high] < sound[low]);
  const verdicts = leaky.map((row) => {
    const name = `The ${groupOf(row).split} split`;
    if (!where(audit, { group: row.group }).some((own) => own.seen_share))
      return `${name} put no test person in training.`;
    if (RUN.seeds > 1 && known(row[low]) && known(sound[low]) && isAhead(row))
      return `${name} is ahead in ${SCORE_LABEL} beyond noise. What it gains is leakage, not skill.`;
    return `${name} leaks people, but these intervals do not show that its ${SCORE_LABEL} is better for it.`;
  });
  return sentences(...verdicts);
}

section("splits", ({ audit, leakage }, view) => {
  const groups = where(RUN.groups, { task: view.group.task, transfer: view.group.transfer });
  const across = (rows) => rows.filter((row) => groups.includes(RUN.groups[row.group]));
  const schemeOf = (row) => splitName(RUN.groups[row.group]);
  const audited = across(audit);
  const held = audited[0].held_out_role;
  const whole = (value) => short(Math.round(value));
  const columns = [
    ["Split", schemeOf],
    ["Fold", (row) => (RUN.groups[row.group].folds > 1 ? row.fold : null)],
    ...[
      ["Train scans", "train"],
      ["Validation scans", "val"],
      ["Test scans", "test"],
    ].map((own) => [...own, whole]),
    ["Held-out scans whose person is in training", "seen_share", percent],
    ["Accuracy of repeating their last label", "repeat_last_label", percent],
    ["Held-out people whose label changed", TASK.hasClasses ? "changed_people" : "", short],
    ["Identical images on both sides", "identical_images", short],
    ["People dropped from the target", "dropped_people", short],
  ];
  const table = {
    id: "splits-audit",
    title: "Leakage audit",
    whole: true,
    table: { columns, rows: audited, tone: (row) => (RUN.groups[row.group].leaky ? "alarm" : "") },
    rows: audited,
    note: sentences(
      `Means over seeds. Held out means the ${held === "val" ? "source’s validation scans: between domains, a leak shows there and not in the target" : "test scans"}.`,
      "A person who is also in the source is dropped from the target.",
      groups.length === 1 &&
        "This run has one split scheme. List more under splits to see them side by side.",
    ),
  };
  const variant = groups.length > 1 && view.variant(column(across(leakage), "variant"));
  if (!variant) return [table];

  const scores = where(across(RUN.summary), { variant }).filter((row) => known(row[view.metric]));
  const labelled = scores.map((row) => ({
    ...row,
    label: schemeOf(row),
    colour: RUN.groups[row.group].leaky ? BAD : ACCENT,
  }));
  const rows = where(across(leakage), { variant });
  const bars = [
    ["training", `train_${TASK.fit}`, "#c9d0dc"],
    ["held out", `held_out_${TASK.fit}`, ACCENT],
    ["held out, label changed", `changed_${TASK.fit}`, "#e69f00"],
    ["repeating the last label", "repeat_last_label", "#5d6679"],
  ].filter(([, key]) => column(rows, key).some(known));
  const traces = bars.map(([name, key, color]) => ({
    type: "bar",
    name,
    x: rows.map((_, at) => at),
    y: column(rows, key),
    text: column(rows, key).map(TASK.hasClasses ? percent : short),
    textposition: "outside",
    cliponaxis: false,
    hoverinfo: "name+text",
    marker: { color },
  }));
  const about = `${view.group.task}, ${arrow(view.group.transfer)}`;
  return [
    scores.length && {
      id: "splits-scores",
      title: `${variant}: target ${METRICS[view.metric]} by split`,
      ...forest(labelled, view.metric, `target ${METRICS[view.metric]}`, {}),
      ...{ span: 3, height: 280, whole: true, about, rows: scores },
      note: sentences("With 95% intervals.", leakageNote(scores, audited)),
    },
    {
      id: "splits-accuracy",
      shows: { metric: TASK.fit },
      title: `${variant}: ${METRICS[TASK.fit]} on training and held-out scans`,
      ...{ span: scores.length ? 3 : 6, height: 280, whole: true, about, rows },
      plot: {
        traces,
        layout: {
          xaxis: named(rows.map(schemeOf)),
          yaxis: axis(METRICS[TASK.fit], TASK.hasClasses ? { range: [0, 1.08], tickformat: ".0%" } : {}),
        },
      },
      note: sentences(
        held === "val" && "Held out are the source’s validation scans, which is where a leak would show.",
        TASK.hasClasses &&
          rows.some((row) => known(row[`changed_${TASK.fit}`])) &&
          "A model that recognises people does badly on those whose label changed.",
        view.metric !== SCORE && view.unlessIn(TASK.fit),
      ),
    },
    table,
  ];
});
