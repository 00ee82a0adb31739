const selectedText = (row) => (row.combined > 1 ? `${RUN.select} of ${row.combined}` : parameterText(row));

section("variants", ({ pairs, effects, ensembles }, view) => {
  const { metric } = view;
  const rows = view.own(RUN.summary).filter((row) => row.folds);
  const scored = rows.filter((row) => known(row[metric]));
  if (!rows.length) return [{ id: "variants-scores", title: "Variants", empty: NO_RESULT }];

  function together() {
    const name = `ensemble_${metric}`;
    const trace = {
      name: "ensemble of the seeds",
      x: column(scored, name),
      y: scored.map((_, at) => at + 0.3),
      error_x: errorBars(scored, name, INK),
      mode: "markers",
      marker: { symbol: "square", size: 7, color: INK },
      hovertext: scored.map((row) => lines(`${row.variant}, ensemble`, interval(row, name))),
      hoverinfo: "text",
      showlegend: true,
    };
    return trace.x.some(known) ? [trace] : [];
  }

  function scores() {
    const beside = (name, key, symbol) => {
      const x = scored.map((row) => (key === `oracle_${SCORE}` && row.configurations < 2 ? null : row[key]));
      const marker = { symbol, size: 9, color: SOFT };
      return x.some(known)
        ? [
            {
              name,
              x,
              y: x.map((_, at) => at),
              mode: "markers",
              marker,
              hovertemplate: "%{x:.3f}",
              showlegend: true,
            },
          ]
        : [];
    };
    const more = [
      ...together(),
      ...(metric === SCORE ? beside("oracle (optimistic)", `oracle_${SCORE}`, "diamond-open") : []),
      ...beside("published", `published_${metric}`, "star-open"),
    ];
    const { majority, constant } = scored[0];
    const reference = { auc: 0.5, acc: majority, bacc: 1 / view.group.classes.length, mae: constant, slope: 0 }[metric];
    const meaning = { acc: "always naming the commonest class", mae: "a constant guess", slope: "no bias" }[metric];
    const labelled = scored.map((row) => ({
      ...row,
      label: markedVariant(row.variant, view.group),
      colour: colourOf(row.variant),
      hover: selectedText(row),
    }));
    const credit = column(scored, "published_in").find(Boolean);
    return {
      id: "variants-scores",
      title: "Each variant’s selected configuration",
      span: view.own(pairs).length ? 3 : 6,
      ...forest(labelled, metric, `target ${METRICS[metric]}`, { reference, more }),
      rows: scored,
      note: sentences(
        "Dots are means over seeds, with 95% intervals.",
        known(reference) &&
          `The dotted line is ${meaning ?? "chance"}.`,
        credit && `Published figures are from ${credit}, on that paper’s data.`,
      ),
    };
  }

  function differences(id, title, own, label, note) {
    const paired = `${metric}_diff` in (own[0] ?? {}) ? metric : SCORE;
    const name = `${paired}_diff`;
    const labelled = own
      .filter((row) => known(row[name]))
      .map((row) => ({
        ...row,
        label: label(row),
        colour: row.differs && paired === SCORE ? (TASK.sign * row[DIFF] > 0 ? GOOD : BAD) : SOFT,
        hover: `${row.formula ? `${row.formula}. ` : ""}In ${SCORE_LABEL}: ${row.verdict || "not tested"}, corrected p ${pValue(row.p_holm_run)}`,
      }));
    const found = own.filter((row) => row.differs).length;
    const verdict =
      RUN.seeds === 1
        ? "With one seed, none can be told from noise."
        : `In ${SCORE_LABEL}, ${found || "none"} of ${own.length} can be told from noise after Holm’s correction${found ? " (in colour)" : ""}.`;
    const small = own.filter((row) => row.verdict?.endsWith("worth having")).length;
    const ruledOut = small && `In ${small}, the interval excludes a gain worth having.`;
    const figure = forest(labelled, name, `difference in ${METRICS[paired]}`, {
      reference: 0,
      format: signed,
    });
    return labelled.length && { id, title, ...figure, rows: own, note: sentences(note, verdict, ruledOut, view.unlessIn(paired)) };
  }

  // With many variants, each is set against its control and against the featured one. The CSV has every pair.
  const all = view.own(pairs);
  const controlOf = Object.fromEntries(rows.map((row) => [row.variant, row.control]));
  const some = all.filter(
    (row) => row.differs || row.primary || controlOf[row.variant] === row.other || [row.variant, row.other].includes(RUN.featured[0]),
  );
  const isCut =
    all.length > 10 &&
    some.length &&
    view.pick("pairs", "Pairs", [["main", "the main ones"], "all"]) === "main";
  const paired = differences(
    "variants-pairs",
    "Paired differences",
    isCut ? some : all,
    (row) => `${row.variant} − ${row.other}`,
    "The same seeds and people on both sides.",
  );
  const formulas = view
    .own(effects)
    .map((row) => `${row.effect[0].toUpperCase()}${row.effect.slice(1)}: ${row.formula}.`);
  const first = scored.length && scores();
  if (first && paired)
    first.height = Object.assign(paired, {
      span: 3,
      rows: all,
      height: Math.max(first.height, paired.height),
    }).height;
  const others = Object.keys(METRICS).slice(1);
  const columns = [
    ["Variant", "variant"],
    ["Selected values", (row) => (view.group.recommends ? selectedText(row) : ""), explainedValues],
    ["Saw target scans", (row) => (RUN.variants[row.variant].adapts ? "yes" : "no")],
    ["Tried", "configurations"],
    [`Source ${SCORE_LABEL}`, SOURCE, (value) => fixed(value)],
    [`Target ${SCORE_LABEL} (95%)`, SCORE, (_, row) => interval(row, SCORE)],
    ["SD over seeds", `${SCORE}_sd`, (value) => fixed(value)],
    ...others.filter((name) => name !== "bacc").map((name) => [TASK.labels[name], name, (value) => fixed(value)]),
    [`${GAIN} ${OVER} control (95%)`, DIFF, (_, row) => interval(row, DIFF, signed)],
    ["Corrected p", "p_holm_run", pValue],
  ];
  const models = view.own(ensembles).filter((row) => known(row[TASK.fit]));
  return [
    first,
    paired,
    differences(
      "variants-effects",
      "What each part adds",
      view.own(effects),
      (row) => row.effect,
      formulas.join(" "),
    ),
    {
      id: "variants-table",
      title: "Selected configurations",
      table: { columns, rows },
      rows,
      note: !scored.length && NO_LABELS,
    },
    models.length && {
      id: "variants-ensembles",
      title: "The ensemble of each variant’s seeds",
      table: {
        columns: [
          ["Variant", "variant"],
          ["Members", "members"],
          ...[SCORE, ...others.filter((name) => name !== "acc")].map((name) => [
            `${TASK.labels[name]} (95%)`,
            name,
            (_, row) => interval(row, name, (value) => fixed(value, TASK.digits - (name !== SCORE))),
          ]),
          ["Calibration error", "calibration_error", (value) => fixed(value)],
          ["Threshold", "threshold", (value) => fixed(value)],
        ],
        rows: models,
      },
      rows: models,
      note: sentences(
        "For a network, this is the model that export gives.",
        TASK.hasClasses &&
          `Calibration: ${models[0].calibration}. Threshold: ${distinct(column(models, "threshold_rule")).join(" or ")}.`,
        "Intervals count only who was tested, so they say how good this model is, and not what other seeds would give.",
      ),
    },
  ];
});
