section("surface", ({ planes, lanes }, view) => {
  const variant = view.variant(column(view.own(lanes), "variant"));
  if (!variant)
    return [
      { id: "surface-map", title: "Surface", empty: "No trial of this setting has a parameter to draw." },
    ];
  const fold = view.fold(where(view.points, { variant }));
  const points = where(view.points, { variant, fold });
  const titles = planes[variant].map((names) => [names.join(" "), names.map((name) => RUN.parameters[name]).join(" × ")]);
  const picked = titles.length > 1 ? column(titles, 0).indexOf(view.pick("plane", "Axes", titles)) : 0;
  const names = planes[variant][picked];
  const layers = where(view.own(lanes), { variant, fold })[0].layers[picked];
  const plane = planeOf(names.map((name) => RUN.variants[variant].axes[name]));
  const { scales, tiled, placed } = plane;

  const target = `target ${METRICS[view.metric]}`;
  const offered = [
    ["score", view.metric, target],
    ["width", `${view.metric}_width`, "width of the 95% interval"],
    ["source", SOURCE, SOURCE_TITLE],
    ["early", EARLY, `early target ${SCORE_LABEL}, at epoch ${column(points, "early_epoch").find(known)}`],
  ].filter(([, name]) => layers[name]);
  const show = view.pick(
    "show",
    "Show",
    offered.map(([key, , title]) => [key, title]),
  );
  const [, layerName, title] = offered.find(([key]) => key === show) ?? [null, null, target];
  const layer = layers[layerName] ?? {};
  const [low, high] = [`${view.metric}_low`, `${view.metric}_high`];
  const valueOf = (point) =>
    show !== "width" ? point[layerName] : known(point[low]) ? point[high] - point[low] : null;

  const measured = points.filter((point) => known(valueOf(point)));
  const values = [...measured.map(valueOf), ...(layer.fitted?.flat() ?? [])];
  const [cmin, cmax] = measured.length ? atLeast(values, 0.05) : [0, 1];
  const colorscale = { width: CIVIDIS, early: HEAT }[show] ?? VIRIDIS;
  const coloured = (name) => ({ cmin, cmax, colorscale, colorbar: colourBar(name) });
  const isDark = (value) => value - cmin <= 0.55 * (cmax - cmin);
  const onTile = (value) => fixed(value, TASK.digits - 1);
  const brief = { width: "interval width", early: `early ${SCORE_LABEL}`, source: `source ${SCORE_LABEL}` }[show] ?? title;

  const hover = (rows) => ({
    hoverinfo: "text",
    hovertext: rows.map((point) =>
      lines(
        parameterText(point),
        point.state !== "complete" && `${point.state} at epoch ${point.epochs}: no final score`,
        known(point[view.metric]) && `${target} ${interval(point, view.metric)}`,
        show !== "score" && known(valueOf(point)) && `${title}: ${fixed(valueOf(point))}`,
      ),
    ),
  });
  const isPaper = (point) => scales.every(({ name }) => point[name] === RUN.paper[name]);
  const chosen = view.group.recommends ? where(points, { selected: true }) : [];
  const combined = where(view.own(RUN.summary), { variant })[0].combined > 1;
  // Each is wide enough to go round the first, as they often fall on one point.
  const marks = [
    { name: combined ? `in the ${RUN.select}` : "selected", rows: chosen, symbol: "circle-open", color: MARK, size: 0 },
    { name: "oracle (optimistic)", rows: where(points, { oracle: true }), symbol: "diamond-open", color: "#d61fc5", size: 12 },
    { name: "paper’s values", rows: points.filter(isPaper), symbol: "square-open", color: INK, size: 9 },
  ].filter(({ rows }) => rows.length);
  const ended = [
    ["pruned", "x-thin", SOFT],
    ["failed", "asterisk", BAD],
    ["unfinished", "circle-open", FAINT],
  ]
    .map(([name, symbol, color]) => [
      name,
      where(points, { state: name }).filter((point) => !known(valueOf(point))),
      symbol,
      color,
    ])
    .filter(([, rows]) => rows.length);

  const crowd = points.length > 300 ? 0.5 : 1;
  const dots = (marker) => ({ name: "measured", ...placed(measured), ...hover(measured), mode: "markers", marker });
  const colouredDots = () =>
    dots({ size: 12 * crowd, color: measured.map(valueOf), coloraxis: "coloraxis", line: { color: HALO, width: crowd } });
  const crosses = () =>
    ended.map(([name, rows, symbol, color]) => ({
      name,
      ...placed(rows),
      ...hover(rows),
      mode: "markers",
      marker: { symbol, color, size: 7 * crowd, line: { color, width: 1.3 * crowd } },
    }));
  const legendRows = scales[1] ? Math.ceil((ended.length + marks.length + !tiled) / 2) : 1;

  function map() {
    const z = layer.measured ?? [];
    const traces = [
      heatOn(plane, "tiles", z),
      numbersOn(plane, z, ({ value }) => onTile(value), isDark),
      tiled ? { ...dots({ size: 12, opacity: 0 }), showlegend: false } : colouredDots(),
      ...crosses(),
      ...marksOn(marks, ({ rows, symbol, color, size }, isHalo) => ({
        ...placed(rows),
        hoverinfo: "skip",
        mode: "markers",
        cliponaxis: false,
        marker: { symbol, color, size: size + (tiled ? 31 : 18), line: { width: isHalo ? 4.5 : 2 } },
      })),
    ];
    return flatPlot(plane, traces, coloured(brief), legendRows);
  }

  const isFitted = ({ i, j }) => layer.band[j][i] > 0;
  const fittedHover = () => ({
    hoverinfo: "text",
    hovertext: layer.fitted.map((row, j) =>
      row.map((value, i) => (isFitted({ i, j }) ? `fitted: ${fixed(value)} ± ${fixed(layer.band[j][i])}` : `measured: ${fixed(value)}`)),
    ),
  });

  function fitted() {
    const text = (cell) => (isFitted(cell) ? `<i>~${onTile(cell.value)}</i>` : `<b>${onTile(layer.measured[cell.j][cell.i])}</b>`);
    const traces = [
      heatOn(plane, "fitted", layer.fitted, fittedHover()),
      tiled ? numbersOn(plane, layer.fitted, text, isDark) : { ...colouredDots(), showlegend: true },
    ];
    return flatPlot(plane, traces, coloured(`fitted ${brief}`), legendRows);
  }

  function band() {
    const widest = extent(layer.band.flat())[1];
    const digits = TASK.digits - (widest > 20 * 10 ** -TASK.digits);
    const text = (cell) => (isFitted(cell) ? `±${fixed(cell.value, digits)}` : "");
    const sure = plane.cells(layer.band).filter((cell) => !isFitted(cell));
    const spots = tiled ? { x: column(sure, "x"), y: column(sure, "y") } : placed(measured);
    const traces = [
      heatOn(plane, "band", layer.band, fittedHover()),
      numbersOn(plane, layer.band, text, () => false),
      { name: "measured", ...spots, mode: "markers", marker: { size: 6 * crowd, color: INK }, hoverinfo: "skip", showlegend: true },
      ...(tiled ? [] : crosses()),
    ];
    const coloraxis = { cmin: 0, cmax: widest, colorscale: BLUES, colorbar: colourBar(`± ${brief}`) };
    return flatPlot(plane, traces, coloraxis, legendRows);
  }

  function solid() {
    const bars = show === "score" && view.pick("bars", "3D intervals", ["hide", "show"]) === "show";
    const [least, most] = extent([
      cmin,
      cmax,
      ...(bars ? measured.flatMap((point) => [point[low], point[high]]) : []),
    ]);
    const floor = least - 0.25 * (most - least);
    const raised = (name, rows, marker, height = valueOf) => ({
      type: "scatter3d",
      mode: "markers",
      name,
      ...placed(rows),
      z: rows.map(height),
      ...hover(rows),
      marker,
    });
    const z = layer.fitted ?? layer.measured;
    const sheet = {
      type: "surface",
      name: layer.fitted ? "fitted" : "tiles",
      showlegend: Boolean(layer.fitted),
      ...plane.nodes,
      z,
      coloraxis: "coloraxis",
      opacity: 0.7,
      hoverinfo: "skip",
      lighting: { ambient: 0.9, diffuse: 0.3, specular: 0 },
    };
    const scored = marks.map((mark) => ({ ...mark, rows: mark.rows.filter((point) => known(valueOf(point))) }));
    const traces = [
      ...(z ? [sheet] : []),
      {
        ...raised("measured", measured, { size: Math.max(1.5, 3.5 - measured.length / 50), color: INK }),
        ...(bars && { error_z: { ...errorBars(measured, view.metric, SOFT), width: 0 } }),
      },
      ...ended.map(([name, rows, , color]) =>
        raised(`${name} (on the floor)`, rows, { size: rows.length > 100 ? 2 : 5, symbol: "cross", color }, () => floor),
      ),
      ...marksOn(scored, ({ name, rows, symbol, color, size }, isHalo) =>
        raised(name, rows, { size: 8 + size / 2 + 1.5 * isHalo, symbol, color, line: { width: 3, color } }),
      ),
    ];
    return solidPlot(plane, traces, coloured(""), brief, [floor - 0.002, most + 0.005]);
  }

  const [selected, oracle] = ["selected", "oracle"].map((name) =>
    points.find((point) => point[name] && known(point[SCORE])),
  );
  const gap =
    selected &&
    oracle &&
    (selected === oracle
      ? "The selected point is also the oracle’s."
      : `The selected point is ${fixed(Math.abs(oracle[SCORE] - selected[SCORE]))} ${SCORE_LABEL} ${TASK.sign > 0 ? "below" : "above"} the oracle’s.`);
  const tested = points.filter((point) => known(point.differs));
  const control = where(view.own(RUN.summary), { variant })[0].control;
  const others = RUN.variants[variant].varied.filter((name) => !names.includes(name));
  const halves = points.filter((point) => known(point[low])).map((point) => (point[high] - point[low]) / 2);
  const rows = points.map((point) =>
    only(point, [
      "fold",
      "variant",
      "config",
      "state",
      "selected",
      "oracle",
      ...Object.keys(RUN.variants[variant].axes),
      SOURCE,
      ...bounded(view.metric),
      "early_epoch",
      EARLY,
    ]),
  );
  const has3d = scales.length > 1 && measured.length > 0 && !scales.some((scale) => scale.categorical);
  const common = {
    span: has3d || (layer.fitted && scales[1]) ? 3 : 6,
    height: scales[1] ? 430 : 170,
    heightAt: (width) => (scales[1] ? Math.min(0.88 * width, 560) : 180),
    rows,
    shows: ["source", "early"].includes(show) && { metric: layerName },
    warning: show === "early" && "These scores are from early in training. None is a final one.",
  };
  const otherNames = others.map((name) => RUN.parameters[name]).join(", ");
  const modelled = layer.fitted && {
    ...common,
    rows: plane.cells(layer.fitted).map(({ i, j, value }) => ({
      fold,
      variant,
      ...Object.fromEntries(scales.map(({ name, nodes }, at) => [name, nodes[at ? j : i]])),
      [`fitted_${layerName}`]: value,
      band: layer.band[j][i],
    })),
  };
  return [
    {
      ...common,
      id: "surface-map",
      title: `${variant}: ${title}`,
      plot: map(),
      note: sentences(
        tiled ? "Tiles are measured." : "Dots are measured.",
        others.length &&
          `${tiled ? "A tile is the mean over" : "Dots also differ in"} ${otherNames}.`,
        ["finetune", "target_scans"].some((name) => names.includes(name)) &&
          "Selection is among those with the fewest target labels and the most scans.",
        view.group.recommends && fold !== ALL_FOLDS && !combined && gap,
        view.group.recommends && combined && `No one point is selected: the result is the ${RUN.select} of the circled ones.`,
        !layers[view.metric] && view.lacking,
      ),
    },
    modelled && {
      ...modelled,
      id: "surface-fitted",
      title: `${variant}: fitted ${title}`,
      plot: fitted(),
      warning: `A model’s estimate. Only ${tiled ? "bold numbers" : "the dots"} are measured.`,
      note: sentences(
        `What training to the end would give, from a Gaussian process fitted to ${fold === ALL_FOLDS ? "each fold’s trials" : "all trials"}, with the early scores of the pruned.`,
        others.length && `It is a mean over ${otherNames}, as they were tried.`,
        "No choice is made from it.",
      ),
    },
    has3d && {
      ...common,
      id: "surface-3d",
      title: `${variant}: ${title}, in 3D`,
      plot: solid(),
      onRelayout: (change) =>
        change["scene.camera"] &&
        remember({ eye: Object.values(change["scene.camera"].eye).map((value) => value.toFixed(2)) + "" }),
      note: sentences(
        "Drag to turn it.",
        layer.fitted && "The surface is fitted, and the dots are measured.",
        halves.length &&
          `A point’s 95% interval is about ±${fixed(mean(halves), TASK.digits - 1)}, so smaller bumps may be noise.`,
        control &&
          tested.length &&
          RUN.seeds > 1 &&
          `Of ${counted(tested.length, "complete point")}, ${where(tested, { differs: 1 }).length || "none"} can be told from ${control} in ${SCORE_LABEL}, after a correction over the whole run.`,
      ),
    },
    modelled && {
      ...modelled,
      id: "surface-uncertainty",
      title: `${variant}: uncertainty of the fitted ${title}`,
      plot: band(),
      note: "Half the width of the model’s 95% band, for these seeds and these scans. How a score would vary with other people comes on top.",
    },
  ];
});
