const WEAK_SALIENCY = 0.2; // of the strongest. Colours are solid or absent, so that they match their bar.

section("saliency", ({ maps, fewest, smoothing }, view) => {
  const card = { id: "saliency-maps", title: "Saliency" };
  const kind = TASK.hasClasses ? "class" : "half";
  const variant = view.variant(column(view.own(maps), "variant"));
  if (!variant) {
    const empty = `This setting has no maps. They are computed after a run’s last trial, for a few selected networks, and for each ${kind} that ${fewest} or more target people are given.`;
    return [{ ...card, empty }];
  }
  const [found] = where(view.own(maps), { variant });
  const { means, limit, networks } = found;
  const planes = pickPlanes(view, "saliency-", found.levels, found.peak);
  const coloraxis = {
    cmin: -limit,
    cmax: limit,
    colorscale: [
      [0, "#0a2fd6"],
      [0.5 - WEAK_SALIENCY / 2, "#a6dcff"],
      [0.5 - WEAK_SALIENCY / 2, "rgba(255,255,255,0)"],
      [0.5 + WEAK_SALIENCY / 2, "rgba(255,255,255,0)"],
      [0.5 + WEAK_SALIENCY / 2, "#ffe08a"],
      [1, "#d61400"],
    ],
    colorbar: colourBar(`${TASK.hasClasses ? "log odds" : view.group.classes[0]} per ml`),
  };
  const overlay = (own, plane) => ({
    ...sliceOf(own.planes, plane, found, (byte) => ((byte - 128) / 127) * limit),
    name: "saliency",
    coloraxis: "coloraxis",
    hovertemplate: "%{z:.2g}<extra></extra>",
  });
  const caption = (own) => `called ${own.label}, ${own.people} people`;
  const favoured = view.group.classes.length > 2 ? "the row’s class" : (TASK.hasClasses ? "" : "a higher ") + means[0].explained;
  return [
    {
      ...card,
      title: `${variant}: mean saliency of each predicted ${kind}`,
      ...brainRows(means, planes, found, coloraxis, caption, overlay),
      rows: means.map((own) => ({ variant, ...only(own, ["label", "explained", "people", "agreement"]) })),
      warning: disagreement(means),
      note: sentences(
        `Red speaks for ${favoured}, and blue against, compared with the mean training scan. What is under ${percent(WEAK_SALIENCY)} of the strongest is left clear.`,
        `Integrated gradients on target scans, smoothed by ${smoothing} mm, from ${networks[0] < networks[1] ? `${networks[0]} of ` : ""}the ensemble’s ${counted(networks[1], "network")}${view.group.folds > 1 ? " in the first fold" : ""}.`,
        "The slices start at the strongest voxel. A map shows what the model uses, and not where a disease lies.",
        means.length < view.group.classes.length && `A class that fewer than ${fewest} people were given is left out.`,
      ),
    },
  ];
});
