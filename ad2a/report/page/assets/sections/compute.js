section("compute", ({ totals, seconds, hardware }) => {
  if (!seconds.length)
    return [{ id: "compute-epochs", title: "Compute", whole: true, empty: "No trial has started." }];
  const parts = [
    ["trained", totals.trained, ACCENT],
    ["saved by sharing", totals.sharing, "#7fc8a9"],
    ["saved by pruning", totals.pruning, "#c5e6d6"],
  ];
  const all = totals.trained + totals.sharing + totals.pruning;
  const epochs = {
    type: "bar",
    orientation: "h",
    x: parts.map(([, count]) => count),
    y: parts.map((_, at) => at),
    text: parts.map(([, count]) => `${count.toLocaleString("en")} (${percent(count / all)})`),
    textposition: "outside",
    cliponaxis: false,
    hoverinfo: "skip",
    marker: { color: parts.map(([, , color]) => color) },
  };
  const [unit, size] =
    totals.seconds > 7200 ? ["hours", 3600] : totals.seconds > 120 ? ["minutes", 60] : ["seconds", 1];
  const variants = Object.keys(RUN.variants);
  const time = Object.entries({
    complete: ACCENT,
    pruned: FAINT,
    failed: BAD,
    unfinished: "#e69f00",
  }).flatMap(([name, color]) => {
    const own = where(seconds, { state: name });
    const bars = {
      x: own.map((row) => row.seconds / size),
      y: own.map((row) => variants.indexOf(row.variant)),
    };
    return own.length
      ? [
          {
            type: "bar",
            orientation: "h",
            name,
            ...bars,
            width: 0.6,
            marker: { color },
            hovertemplate: `%{x:.1f} ${unit}`,
          },
        ]
      : [];
  });
  const common = { whole: true, span: all ? 3 : 6, height: Math.max(200, 70 + 24 * variants.length) };
  const down = (names) => named(names, { range: [names.length - 0.5, -0.5] });
  return [
    all && {
      ...common,
      id: "compute-epochs",
      title: "Epochs, in the whole run",
      plot: {
        traces: [epochs],
        layout: {
          xaxis: axis("epochs", { range: [0, 1.45 * extent(epochs.x)[1]] }),
          yaxis: down(parts.map(([name]) => name)),
          bargap: 0.4,
        },
      },
      rows: parts.map(([kind, count]) => ({ kind, epochs: count })),
      note:
        totals.trained &&
        `Training every trial in full would have taken ${fixed(all / totals.trained, 1)} times as many epochs.`,
    },
    {
      ...common,
      id: "compute-time",
      title: "Time in trials",
      plot: {
        traces: time,
        layout: { barmode: "stack", showlegend: true, xaxis: axis(unit), yaxis: down(variants) },
      },
      rows: seconds,
      note: `${short(totals.seconds / size)} ${unit} in all${hardware ? `, with ${hardware}` : ""}. A shared stage is divided among its trials.`,
    },
  ];
});
