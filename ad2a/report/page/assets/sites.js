// Leave-one-out, where the transfer matrix would be one long row.

function siteCards(view) {
  const { metric } = view;
  const groups = where(RUN.groups, { task: view.group.task, split: view.group.split }).filter((own) => own.site);
  const rows = groups.flatMap((group) =>
    where(RUN.summary, { group: group.number }).map((row) => ({ ...row, site: group.site })),
  );
  const scored = rows.filter((row) => known(row[metric]));
  const card = { id: "transfers-sites", title: `Target ${METRICS[metric]} at each site` };
  if (!scored.length) return [{ ...card, empty: view.lacking }];
  const variants = distinct(column(scored, "variant"));
  const variant = view.variant(variants);
  const about = `${view.group.task}, leave-one-out, split by ${splitName(view.group)}`;
  const labelOf = (row) => `${row.site} (${row.people})`;
  const labels = distinct(rows.map(labelOf));
  const cell = (label, name) => {
    const row = scored.find((own) => labelOf(own) === label && own.variant === name);
    return row && { value: row[metric], text: fixed(row[metric], 2) };
  };

  const paired = `${metric}_diff` in scored[0] ? metric : SCORE;
  const own = where(rows, { variant });
  const hasGain = own.some((row) => known(row[`${paired}_diff`]));
  const name = hasGain ? `${paired}_diff` : metric;
  const points = own.map((row) => ({ ...row, label: labelOf(row), colour: colourOf(variant) }));
  const title = hasGain ? `${GAIN.toLowerCase()} in ${METRICS[paired]} ${OVER} ${own[0].control}` : `target ${METRICS[metric]}`;
  const shared = { about, span: variants.length > 6 ? 6 : 3, height: Math.max(170, 76 + 22 * labels.length) };
  return [
    {
      ...card,
      ...shared,
      plot: matrix(labels, variants, cell, { titles: ["site left out (people)", ""], ...SCORE_RANGE }),
      rows,
      note: "Each site has its own selected configurations. An empty cell lacks a result, or a class at that site.",
    },
    {
      id: "transfers-site-intervals",
      title: `${variant}: ${title}`,
      ...forest(points, name, title, hasGain ? { reference: 0, format: signed } : {}),
      ...shared,
      rows: points,
      note: sentences(
        "With 95% intervals over each site’s people and the seeds. The result over all sites is under Findings.",
        hasGain && view.unlessIn(paired),
      ),
    },
  ];
}
