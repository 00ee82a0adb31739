section("slices", (allLines, view) => {
  const varying = view.points.filter((point) => RUN.variants[point.variant].varied.length);
  const fold = view.fold(varying);
  const scored = view.points.some((point) => known(point[view.metric]));
  const [metric, title] = scored
    ? [view.metric, `target ${METRICS[view.metric]}`]
    : [SOURCE, SOURCE_TITLE];
  const complete = where(varying, { fold }).filter((point) => known(point[metric]));
  const names = Object.keys(RUN.parameters).filter((name) =>
    complete.some((point) => RUN.variants[point.variant].varied.includes(name)),
  );
  if (!names.length)
    return [
      {
        id: "slices-none",
        title: "Slices",
        empty: "No parameter varies among this setting’s complete configurations.",
      },
    ];

  return names.map((name) => {
    const points = complete.filter((point) => RUN.variants[point.variant].varied.includes(name));
    const variants = Object.keys(RUN.variants).filter((variant) =>
      points.some((point) => point.variant === variant),
    );
    const scale = variants
      .map((variant) => RUN.variants[variant].axes[name])
      .reduce((a, b) => (b.nodes.length > a.nodes.length ? b : a));
    // Variants stand a little apart, so that their intervals do not hide each other.
    const nudge = (scale.ticks.at(-1) - scale.ticks[0]) / 90;
    const placed = (rows) => ({
      x: rows.map(
        (row) =>
          placeOn(scale, row[name]) + nudge * (variants.indexOf(row.variant) - (variants.length - 1) / 2),
      ),
      y: column(rows, metric),
      hovertext: rows.map((row) =>
        lines(row.variant, parameterText(row), `${title} ${interval(row, metric)}`),
      ),
      hoverinfo: "text",
    });
    const traces = variants.flatMap((variant) => {
      const color = colourOf(variant);
      const own = where(view.own(allLines), { variant, fold, parameter: name });
      const first = new Set(own[0]?.points.map((at) => RUN.points[at]));
      const rest = where(points, { variant }).filter((point) => !first.has(point));
      const few = !own.length && rest.length <= 20;
      const curves = own.map((line, at) => {
        const rows = line.points.map((place) => RUN.points[place]);
        const label = [variant, line.held].filter(Boolean).join(", ");
        const look = {
          mode: "lines+markers",
          line: { color, width: 2, dash: at ? "dot" : "solid" },
          marker: { size: 7 },
        };
        return {
          name: plain(label),
          ...placed(rows),
          ...look,
          error_y: errorBars(rows, metric, `${color}77`),
          label,
          first: !at,
        };
      });
      const dots = {
        name: variant,
        showlegend: !own.length,
        ...placed(rest),
        mode: "markers",
        marker: { color, size: 6, opacity: few ? 1 : 0.3 },
      };
      return [
        ...curves,
        ...(rest.length
          ? [{ ...dots, first: true, ...(few && { error_y: errorBars(rest, metric, `${color}77`) }) }]
          : []),
      ];
    });
    const more = traces.filter((trace) => !trace.first).map((trace) => trace.label);
    const extra = more.length
      ? view.pick(`hold-${name}`, `Add to ${RUN.parameters[name]}`, ["no line", ...more])
      : null;

    const controls = distinct(
      view
        .own(RUN.summary)
        .filter((row) => variants.includes(row.variant))
        .map((row) => row.control),
    )
      .filter((control) => !variants.includes(control))
      .flatMap((control) =>
        where(view.points, { variant: control, fold, selected: true }).filter((point) =>
          known(point[metric]),
        ),
      );
    const ends = [scale.ticks[0], scale.ticks.at(-1)];
    const levels = controls.map((point) => ({
      name: `${point.variant} (${RUN.variants[point.variant].adapts ? "control" : "no adaptation"})`,
      x: ends,
      y: [point[metric], point[metric]],
      mode: "lines",
      hoverinfo: "skip",
      line: { color: colourOf(point.variant), width: 1.5, dash: "dash" },
    }));
    return {
      id: `slices-${name}`,
      shows: { metric },
      title: `${title[0].toUpperCase()}${title.slice(1)} over ${RUN.parameters[name]}`,
      span: names.length > 1 ? 3 : 6,
      height: 340,
      plot: {
        traces: [...levels, ...traces.filter((trace) => trace.first || trace.label === extra)],
        layout: {
          xaxis: scaleAxis(scale, scale.categorical ? { range: [-0.5, scale.nodes.length - 0.5] } : {}),
          yaxis: axis(title),
          shapes: zeroBreak(scale, "x"),
          showlegend: true,
        },
      },
      rows: points.map((point) =>
        only(point, [
          "fold",
          "variant",
          "config",
          ...Object.keys(RUN.variants[point.variant].axes),
          ...bounded(metric),
        ]),
      ),
      note: `A line joins complete configurations that differ in ${RUN.parameters[name]} alone, and loose dots are the rest. ${scored ? "Bars are 95% intervals." : NO_LABELS}`,
    };
  });
});
