section("learning", (lanes, view) => {
  const variant = view.variant(column(view.own(lanes), "variant"));
  if (!variant)
    return [
      {
        id: "learning-validation",
        title: "Learning curves",
        empty: "No trial of this setting has trained for an epoch. Feature baselines are fitted in one step.",
      },
    ];
  const fold = view.fold(where(view.own(lanes), { variant }));
  const [lane] = where(view.own(lanes), { variant, fold });
  const points = new Map(view.points.map((point) => [point.config, point]));
  const { titles } = lane;
  const second = view.pick(
    "series",
    "Beside it",
    Object.entries(titles).filter(([name]) => name !== SOURCE),
  );
  const kindOf = (point) => (point.selected && view.group.recommends ? "selected" : point.state);
  const kinds = {
    complete: ["#7fa1e6", 1.3, "circle"],
    pruned: [FAINT, 1, "x-thin"],
    failed: [BAD, 1, "asterisk"],
    unfinished: ["#e69f00", 1, "circle-open"],
    selected: [MARK, 2.5, "circle"],
  };

  function figure(id, name, title) {
    const drawn = lane.curves.filter((curve) => curve.series[name]);
    const traces = Object.entries(kinds).flatMap(([kind, [color, width, symbol]]) => {
      const own = drawn.filter((curve) => kindOf(points.get(curve.config)) === kind);
      const joined = (read) => own.flatMap((curve) => [...read(curve), null]);
      const trace = {
        name: kind,
        mode: "lines+markers",
        x: joined((curve) => curve.epochs),
        y: joined((curve) => curve.series[name]),
        hovertext: joined((curve) => curve.epochs.map(() => plain(parameterText(points.get(curve.config))))),
        hovertemplate: "%{hovertext}<br>epoch %{x}: %{y:.3f}<extra></extra>",
        line: { color, width },
        marker: {
          symbol,
          color,
          opacity: 1,
          line: { color: kind === "pruned" ? INK : color, width: 1.3 },
          size: joined((curve) => curve.epochs.map((_, at) => (at + 1 < curve.epochs.length ? 0 : 7))).map(
            Number,
          ),
        },
      };
      return own.length ? [trace] : [];
    });
    const last = extent(drawn.map((curve) => curve.epochs.at(-1)))[1];
    const label = { text: "pretraining", textposition: "bottom center", font: { size: 11, color: SOFT } };
    const shade = {
      type: "rect",
      layer: "below",
      x0: 0.5,
      x1: lane.pretraining,
      yref: "paper",
      y0: 0,
      y1: 1,
      fillcolor: "#f3f4f7",
      line: { width: 0 },
      label,
    };
    const layout = {
      xaxis: axis("epoch", { showgrid: false, ...(last < 10 && { dtick: 1 }) }),
      yaxis: axis(title),
      showlegend: true,
      shapes: lane.pretraining ? [shade] : [],
    };
    const rows = drawn.flatMap((curve) =>
      curve.epochs.map((epoch, at) => ({
        ...only(points.get(curve.config), ["fold", "variant", "config", "state"]),
        epoch,
        [name]: curve.series[name][at],
      })),
    );
    return { id, title: `${variant}: ${title}`, span: 3, height: 320, plot: { traces, layout }, rows };
  }

  const sample =
    lane.curves.length < lane.configurations &&
    `A sample of ${lane.curves.length} of ${lane.configurations} configurations.`;
  return [
    {
      ...figure("learning-validation", SOURCE, SOURCE_TITLE),
      shows: { metric: SOURCE },
      note: sentences("A line is a configuration’s mean over seeds. A cross is where it was pruned.", sample),
    },
    {
      ...figure("learning-training", second, titles[second]),
      note: second === "domain_acc" && "0.5 means that the discriminator cannot tell source from target.",
    },
  ];
});
