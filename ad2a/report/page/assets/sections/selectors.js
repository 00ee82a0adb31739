section("selectors", ({ picks, overall, names, meanings, used }, view) => {
  /** `rows` are the picks among one variant's configurations, or else among all variants'. */
  function regretCard(id, rows, variant) {
    const card = { id, title: `Each selector’s pick ${variant ? `within ${variant}` : "among all variants"}`, rows };
    const pickText = (row) => {
      const values = row.members > 1 ? `${row.members} configurations` : parameterText(row);
      return [!variant && row.variant, values].filter(Boolean).join(", ");
    };
    const bars = distinct(column(rows, "selector")).map((selector) => {
      const own = where(rows, { selector });
      const regrets = column(own, "regret").filter(known);
      return {
        selector,
        label: names[selector] + (selector === used ? " (used)" : ""),
        pick: own.length > 1 ? `mean of ${own.length} folds` : selector === "random" ? "" : pickText(own[0]),
        regret: regrets.length ? mean(regrets) : null,
      };
    });
    if (!bars.some((bar) => known(bar.regret))) {
      const columns = [
        ["Selector", "label"],
        ["Pick", "pick"],
      ];
      return { ...card, table: { columns, rows: bars.filter((bar) => bar.selector !== "random") }, note: NO_LABELS };
    }
    const trace = {
      type: "bar",
      orientation: "h",
      x: column(bars, "regret"),
      y: bars.map((_, at) => at),
      text: bars.map((bar) => plain([fixed(bar.regret), bar.pick].filter(Boolean).join("  ·  "))),
      textposition: "outside",
      cliponaxis: false,
      hoverinfo: "skip",
      marker: {
        color: bars.map((bar) =>
          bar.selector === used ? ACCENT : bar.selector === "random" ? "#d5d9e1" : "#a9bde6",
        ),
      },
    };
    const least = Math.min(extent(trace.x)[0], 0);
    const width = Math.max(extent(trace.x)[1], 0.01) - least;
    const layout = {
      xaxis: axis(`regret: target ${SCORE_LABEL} ${TASK.sign > 0 ? "below" : "above"} the oracle’s (less is better)`, {
        range: [least < 0 ? least - 0.7 * width : 0, least + 1.7 * width],
      }),
      yaxis: named(column(bars, "label"), { autorange: "reversed" }),
      bargap: 0.35,
    };
    const note = sentences(
      `Among ${rows[0].candidates} complete configurations.`,
      !variant && "The dark bar is what the choice under Findings cost.",
      least < 0 && "An ensemble or an average can beat the oracle, and its regret is then negative.",
      `Regret uses the test labels, and is as noisy as the ${SCORE_LABEL}: to change selector on the strength of it is to tune on the test set.`,
      view.unlessIn(SCORE),
    );
    return { ...card, height: 60 + 24 * bars.length, plot: { traces: [trace], layout }, shows: { metric: SCORE }, note };
  }

  const complete = distinct(column(where(view.points, { state: "complete" }), "variant"));
  const isContest = complete.length > 1 && view.own(overall).length > 0;
  if (!isContest && !view.own(picks).length) {
    const empty = "There are no two comparable configurations to choose from.";
    return [{ id: "selectors-regret", title: "Selectors", empty }];
  }
  const variant = view.own(picks).length && view.variant(complete);
  const within = where(view.own(picks), { variant });
  const explanations = Object.entries(meanings)
    .filter(([, meaning]) => meaning)
    .map(([name, meaning]) => ({ selector: names[name], meaning }));
  return [
    isContest && regretCard("selectors-overall", view.own(overall)),
    within.length
      ? regretCard("selectors-regret", within, variant)
      : variant && {
          id: "selectors-regret",
          title: `Within ${variant}`,
          empty: `${variant} has one comparable configuration, so there was nothing to pick.`,
        },
    explanations.length && {
      id: "selectors-meanings",
      title: "What the selectors prefer",
      whole: true,
      table: {
        columns: [
          ["Selector", "selector"],
          ["Prefers", "meaning"],
        ],
        rows: explanations,
      },
      note: "The others prefer what they are named after. None reads a test label.",
    },
  ];
});
