section("features", ({ pairs, most }, view) => {
  const variant = view.variant(column(view.own(pairs), "variant"));
  if (!variant)
    return [
      { id: "features-before", title: "t-SNE", empty: "No network that adapts is complete in this setting." },
    ];
  const [{ stages, seed, scans }] = where(view.own(pairs), { variant });
  const sides = { source: ACCENT, target: "#e07b00" };
  const symbols = ["circle", "triangle-up-open", "square", "diamond-open"];
  const labels = [...view.group.classes, "unlabelled"];
  const span = 6 / (Object.keys(stages).length + 1);

  const embeddings = Object.entries(stages).map(([stage, { points }]) => {
    const card = { id: `features-${stage}`, title: `t-SNE ${stage} adaptation`, span };
    if (!points)
      return {
        ...card,
        empty: `The page holds the embeddings of at most ${most} models, each of 8 scans or more.`,
      };
    const traces = Object.entries(sides).flatMap(([side, color]) =>
      labels.flatMap((label, at) => {
        const own = where(points, { side, label });
        const marker = {
          color,
          size: 7,
          opacity: 0.8,
          symbol: symbols[at % symbols.length],
          line: { width: at % 2 ? 1.3 : 0 },
        };
        return own.length
          ? [
              {
                name: plain(`${side} ${label}`),
                mode: "markers",
                x: column(own, "x"),
                y: column(own, "y"),
                marker,
                hoverinfo: "skip",
              },
            ]
          : [];
      }),
    );
    const bare = { showticklabels: false, showgrid: false };
    const layout = {
      xaxis: bare,
      yaxis: bare,
      plot_bgcolor: "#fafbfc",
      legend: { ...LEGEND, entrywidth: 0.49, entrywidthmode: "fraction" },
    };
    const note =
      stage === "before"
        ? "At the end of pretraining."
        : `${variant}, seed ${seed}: the classifier’s last hidden layer.`;
    return {
      ...card,
      height: 330,
      plot: { traces, layout },
      rows: points,
      note: `${note} Distances between clusters mean little.`,
    };
  });

  const rows = Object.entries(stages).map(([stage, own]) => ({
    variant,
    stage,
    auc: own.auc,
    auc_low: own.low,
    auc_high: own.high,
  }));
  const labelled = rows
    .filter((row) => known(row.auc))
    .map((row) => ({ ...row, label: row.stage, colour: row.stage === "after" ? ACCENT : SOFT }));
  const card = { id: "features-separability", title: "Domain separability", span };
  if (!labelled.length) return [...embeddings, { ...card, empty: "There are too few people to measure it." }];
  const figure = forest(labelled, "auc", "AUC of source against target", { reference: 0.5 });
  figure.plot.layout.xaxis.range = [0, 1.03];
  const note = sentences(
    `A linear classifier on ${scans[0]} source and ${scans[1]} target scans, tested on other people than it was fitted to. At 0.5 it cannot tell them apart.`,
    view.group.transfer === "pooled"
      ? "In a pooled split, both sides come from the same domains."
      : "A different mix of classes also raises it.",
  );
  return [...embeddings, { ...card, ...figure, height: 290, rows, note }];
});
