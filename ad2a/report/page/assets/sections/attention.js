section("attention", ({ maps, layouts, fewest }, view) => {
  const card = { id: "attention-maps", title: "Attention maps" };
  const variant = view.variant(column(view.own(maps), "variant"));
  if (!variant) return [{ ...card, empty: "No variant with attention is complete in this setting." }];
  const [found] = where(view.own(maps), { variant });
  const { corner, extent: size, cell, merged, anatomy } = layouts[found.layout];
  const role = view.pick("role", "Scans", [
    ["test", "target"],
    ["val", "source validation"],
  ]);
  const [means, withheld] = [true, false].map((shown) =>
    where(found.means, { role }).filter((own) => Boolean(own.cells) === shown),
  );
  const privacy =
    withheld.length &&
    `Left out, as fewer than ${fewest} people would make the mean: ${column(withheld, "label").join(", ")}.`;
  if (!means.length) return [{ ...card, empty: privacy }];

  const counts = [means[0].cells.length, means[0].cells[0].length, means[0].cells[0][0].length];
  const width = cell.map((side, along) => side * merged[along]);
  const centres = counts.map((count, along) =>
    Array.from({ length: count }, (_, at) => corner[along] + (at + 0.5) * width[along]),
  );
  const middle = counts.map((count, along) => Math.min(Math.floor(size[along] / 2 / width[along]), count - 1));
  const planes = pickPlanes(view, "", centres, middle);

  function overlay({ cells }, { cut, across, up, level }) {
    const at = (i, j) =>
      Object.assign([], { [cut]: level, [across]: i, [up]: j }).reduce((part, index) => part[index], cells);
    const z = centres[up].map((_, j) => centres[across].map((_, i) => at(i, j)));
    const place = { x0: centres[across][0], dx: width[across], y0: centres[up][0], dy: width[up] };
    return {
      type: "heatmap",
      name: "attention",
      z,
      ...place,
      coloraxis: "coloraxis",
      xgap: 1,
      ygap: 1,
      hovertemplate: "attention %{z:.3f}<extra></extra>",
    };
  }

  const [cmin, cmax] = atLeast(column(means, "cells").flat(3), 0.1);
  const coloraxis = { cmin, cmax, colorscale: HEAT, colorbar: colourBar("attention") };
  const caption = (own) => `${own.label}, ${own.people} people`;
  const rows = means.flatMap((own) =>
    own.cells.flatMap((layer, i) =>
      layer.flatMap((line, j) =>
        line.map((attention, k) => ({
          variant,
          role,
          label: own.label,
          x: centres[0][i],
          y: centres[1][j],
          z: centres[2][k],
          attention,
        })),
      ),
    ),
  );
  return [
    {
      ...card,
      title: `${variant}: mean attention${TASK.hasClasses ? " of each class" : ""}`,
      ...brainRows(means, planes, layouts[found.layout], coloraxis, caption, overlay, true),
      rows,
      warning: found.collapsed
        ? `Attention has collapsed to a constant in ${found.collapsed} of ${counted(found.trials, "trial")}, where it points at nothing.`
        : disagreement(means),
      note: sentences(
        `One cell of the network’s map is ${distinct(cell.map(short)).join(" × ")} mm wide, and sees still further: it cannot single out a smaller structure. Cells are not smoothed.`,
        counts.some((count, along) => count * width[along] < size[along] - 0.01) &&
          "Where there is no cell, pooling drops the edge of the scan.",
        Math.max(...merged) > 1 && `Each square is the mean of ${merged.join(" × ")} cells.`,
        `Means over ${counted(found.trials, "trial")} of what was selected${anatomy ? ", under the outlines of the cohort’s mean scan" : ""}.`,
        privacy,
      ),
    },
  ];
});
