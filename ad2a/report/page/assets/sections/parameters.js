section("parameters", ({ fits, fewest }, view) => {
  const variant = view.variant(
    column(view.points, "variant").filter((name) => RUN.variants[name].varied.length),
  );
  if (!variant)
    return [
      { id: "parameters-importance", title: "Parameters", empty: "No parameter varies in this setting." },
    ];
  const { varied, axes } = RUN.variants[variant];

  function importance() {
    const card = { id: "parameters-importance", title: "Importance", span: 2, shows: { metric: SCORE } };
    const [fit] = where(view.own(fits), { variant });
    if (!fit)
      return {
        ...card,
        empty: `This needs ${fewest} configurations with a target ${SCORE_LABEL}. With fewer, it would rank noise.`,
      };
    const rows = varied
      .map((name) => ({ parameter: RUN.parameters[name], share: fit.shares[name] ?? 0 }))
      .sort((a, b) => b.share - a.share);
    rows.push({ parameter: "unexplained", share: 1 - mean(column(rows, "share")) * rows.length });
    const color = rows.map((_, at) => (at < varied.length ? ACCENT : "#d5d9e1"));
    const x = column(rows, "share");
    const trace = {
      type: "bar",
      orientation: "h",
      x,
      y: x.map((_, at) => at),
      text: x.map(percent),
      textposition: "outside",
      cliponaxis: false,
      hoverinfo: "skip",
      marker: { color },
    };
    const layout = {
      xaxis: axis("share of the variance", { range: [0, 1.2], tickvals: [0, 0.5, 1], tickformat: ".0%" }),
      yaxis: named(column(rows, "parameter"), { autorange: "reversed" }),
      bargap: 0.5,
    };
    return {
      ...card,
      height: 320,
      plot: { traces: [trace], layout },
      rows: rows.map((row) => ({ variant, early: fit.early, ...row })),
      note: sentences(
        `Of ${fit.early ? `the early target ${SCORE_LABEL}, as too few are complete` : `target ${SCORE_LABEL}`}: a random forest on ${counted(fit.configurations, "configuration")}, tested on those that a tree did not see.`,
        view.unlessIn(SCORE),
      ),
    };
  }

  function parallel() {
    const card = { id: "parameters-parallel", title: "Parallel coordinates", span: varied.length > 1 ? 4 : 6 };
    const fold = view.fold(where(view.points, { variant }));
    const points = where(view.points, { variant, fold, state: "complete" });
    if (!points.length) return { ...card, empty: `No configuration of ${variant} is complete.` };
    const scores = [
      [SOURCE, `source ${SCORE_LABEL}`],
      [view.metric, `target ${METRICS[view.metric]}`],
    ].filter(([name]) => known(points[0][name]));
    const dimensions = [
      ...varied.map((name) => {
        const places = (values) => values.map((value) => placeOn(axes[name], value));
        return {
          label: RUN.parameters[name],
          values: places(column(points, name)),
          range: extent(places(axes[name].nodes)),
          tickvals: axes[name].ticks,
          ticktext: axes[name].labels, // here plotly reads no HTML
        };
      }),
      ...scores.map(([name, label]) => ({
        label,
        values: column(points, name),
        range: atLeast(column(points, name), 0.05),
        tickformat: ".2f",
      })),
    ];
    const { values, range } = dimensions.at(-1);
    const line = {
      color: values,
      colorscale: [
        [0, "#d9c7a0"],
        [0.5, "#3fa796"],
        [1, "#1b2f8a"],
      ],
      cmin: range[0],
      cmax: range[1],
    };
    const trace = {
      type: "parcoords",
      dimensions,
      line,
      labelfont: { size: 12, color: INK },
      tickfont: { size: 10 },
      rangefont: { color: "rgba(0,0,0,0)" },
    };
    return {
      ...card,
      height: 320,
      plot: { traces: [trace], layout: { margin: { l: 48, r: 64, t: 48, b: 16 } } },
      rows: points.map((point) =>
        only(point, ["fold", "variant", "config", ...varied, ...scores.map(([name]) => name)]),
      ),
      note: `${counted(points.length, "complete configuration")}; darker scores higher. Drag along an axis to keep a range.`,
    };
  }
  return [varied.length > 1 && importance(), parallel()];
});
