section("predictions", ({ rates, curves, confusion, scatters, subgroups }, view) => {
  if (scatters) return valueCards(view, scatters, subgroups);
  const { classes, labelled } = view.group;
  const variant = view.variant(column(view.own(curves), "variant"));
  if (!variant) return [{ id: "predictions-roc", title: "ROC curves", empty: view.lacking }];
  const positive =
    classes.length > 2
      ? view.pick("class", "Class", distinct(column(view.own(curves), "positive")))
      : classes[0];
  const own = where(view.own(curves), { positive });
  const against = classes.length > 2 ? `${positive} against the rest` : positive;
  const square = (x, y) => ({
    xaxis: axis(x, { range: [-0.02, 1.02], dtick: 0.25 }),
    yaxis: axis(y, { range: [-0.02, 1.02], dtick: 0.25 }),
    shapes: [
      {
        type: "line",
        layer: "between",
        x0: 0,
        y0: 0,
        x1: 1,
        y1: 1,
        line: { color: FAINT, width: 1, dash: "dot" },
      },
    ],
    legend: {
      ...LEGEND,
      x: 1,
      xanchor: "right",
      y: 0.01,
      orientation: "v",
      bgcolor: "#fffc",
      font: { size: 10 },
    },
  });
  const look = (curve) => ({
    name: curve.variant,
    showlegend: true,
    opacity: curve.variant === variant ? 1 : 0.5,
    line: { color: colourOf(curve.variant), width: curve.variant === variant ? 2.5 : 1.2 },
    hovertemplate: "%{x:.2f}, %{y:.2f}",
  });
  const common = { span: 2, height: 320 };

  const counts = where(view.own(confusion), { variant });
  const cell = (truth, predicted) => {
    const row = where(counts, { true: truth });
    const [{ scans }] = where(row, { predicted });
    const total = mean(column(row, "scans")) * row.length;
    return total
      ? { value: scans / total, text: `<b>${percent(scans / total)}</b><br>${short(scans)}` }
      : null;
  };
  const [summary] = where(view.own(RUN.summary), { variant });
  return [
    {
      ...common,
      id: "predictions-roc",
      shows: { class: positive },
      title: "ROC curves",
      plot: {
        traces: own.map((curve) => ({ ...look(curve), mode: "lines", x: rates, y: curve.roc })),
        layout: square("1 − specificity", "sensitivity"),
      },
      rows: own.flatMap((curve) =>
        rates.map((rate, at) => ({
          variant: curve.variant,
          positive,
          false_positive_rate: rate,
          sensitivity: curve.roc[at],
        })),
      ),
      note: `For ${against}, on ${counted(labelled, "test scan")}. The mean curve of the selected trials.`,
    },
    {
      ...common,
      id: "predictions-calibration",
      shows: { class: positive },
      title: "Calibration",
      plot: {
        traces: own.map((curve) => ({
          ...look(curve),
          mode: "lines+markers",
          marker: { size: 5 },
          x: curve.predicted,
          y: curve.observed,
        })),
        layout: square("predicted probability", "observed share"),
      },
      rows: own.flatMap((curve) =>
        curve.predicted.map((predicted, at) => ({
          variant: curve.variant,
          positive,
          predicted,
          observed: curve.observed[at],
        })),
      ),
      note: `Of ${positive}, in bins of about equal size. The diagonal is perfect.`,
    },
    {
      ...common,
      id: "predictions-confusion",
      title: `Confusion: ${variant}`,
      plot: matrix(classes, classes, cell, { titles: ["true class", "predicted class"], zmin: 0, zmax: 1 }),
      rows: counts,
      warning:
        summary.collapsed > 0 &&
        `${percent(summary.collapsed)} of its trials predict one class for everyone.`,
      note: `Shares of each true class, and scans as a mean over seeds. Always naming the commonest class is right for ${percent(summary.majority)}.`,
    },
    subgroupCard(view, subgroups, variant, positive),
  ];
});

function subgroupCard(view, subgroups, variant, positive = view.group.classes[0]) {
  const { metric } = view;
  const [everyone, ...rows] = where(view.own(subgroups), { variant, positive });
  if (!rows.length) return null;
  const labelled = rows.map((row) => ({
    ...row,
    label: `${row.factor}: ${row.level} (n = ${row.people})`,
    colour: colourOf(variant),
  }));
  const of = view.group.classes.length > 2 ? `, ${positive} against the rest` : "";
  const title = `target ${METRICS[metric]}${of}`;
  return {
    id: "predictions-subgroups",
    title: `${variant}: ${title}, by subgroup`,
    ...forest(labelled, metric, title, { reference: everyone[metric] }),
    rows: rows.map((row) => only(row, ["variant", "positive", "factor", "level", "people", ...bounded(metric)])),
    note: sentences(
      "With 95% intervals; n counts people. The upright line is the whole test set.",
      rows.some((row) => !known(row[metric])) &&
        `A group has no ${METRICS[metric]} if it ${TASK.hasClasses ? "lacks a class" : "has too few different values"}.`,
      rows.some((row) => known(row[metric]) && !known(row[`${metric}_low`])) &&
        "A hollow dot rests on too few people for an interval, so it is the least certain.",
    ),
  };
}
