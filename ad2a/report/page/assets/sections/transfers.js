section("transfers", (sides, view) => {
  if (view.group.site) return siteCards(view);
  const groups = where(RUN.groups, { task: view.group.task, split: view.group.split, site: "" });
  const card = { id: "transfers-score", title: "Transfer matrix" };
  if (groups.length < 2)
    return [{ ...card, empty: "This task has one transfer, so there is no matrix to draw." }];
  const scored = groups
    .flatMap((group) => where(RUN.summary, { group: group.number }))
    .filter((row) => known(row[view.metric]));
  const variant = view.variant(column(scored, "variant"));
  if (!variant) return [{ ...card, empty: view.lacking }];
  const rows = where(scored, { variant });
  const [sources, targets] = [0, 1].map((side) =>
    distinct(groups.map((group) => sides[group.number][side])).sort(),
  );

  const figure = (name, format, star, look) => {
    const cell = (source, target) => {
      const row = rows.find((own) => sides[own.group][0] === source && sides[own.group][1] === target);
      const [value, low, high] = bounded(name).map((key) => row?.[key]);
      const range = known(low) && `${format(low)} to ${format(high)}`;
      return known(value)
        ? {
            value,
            text: `<b>${format(value)}${star(row)}</b><br><span style="font-size:10px">${range || ""}</span>`,
          }
        : null;
    };
    const plot = matrix(sources, targets, cell, { titles: ["source", "target"], ...look });
    return {
      plot,
      rows,
      span: hasGain ? 3 : 6,
      height: 70 + 62 * sources.length,
      about: `${view.group.task}, split by ${splitName(view.group)}`,
    };
  };
  const paired = `${view.metric}_diff` in rows[0] ? view.metric : SCORE;
  const hasGain = rows.some((row) => known(row[DIFF]));
  const reach = Math.max(0.1, ...rows.map((row) => Math.abs(row[`${paired}_diff`])));
  const diverging = {
    zmin: -reach,
    zmax: reach,
    reversescale: TASK.sign < 0,
    colorscale: [
      [0, "#ee9a82"],
      [0.5, "#f4f5f7"],
      [1, "#74c79b"],
    ],
  };
  return [
    {
      ...card,
      title: `${variant}: target ${METRICS[view.metric]}`,
      ...figure(view.metric, fixed, () => "", SCORE_RANGE),
      note: "Each cell has its own selected configuration, and a 95% interval.",
    },
    hasGain && {
      id: "transfers-gain",
      title: `${GAIN} in ${METRICS[paired]} ${OVER} ${rows[0].control}`,
      ...figure(`${paired}_diff`, signed, (row) => (row.differs && paired === SCORE ? " *" : ""), diverging),
      note: sentences(
        `A star marks a gain or loss in ${SCORE_LABEL} that can be told from noise after a correction over the whole run.`,
        view.unlessIn(paired),
      ),
    },
  ];
});
