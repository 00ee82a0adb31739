"""The summary in the terminal. Everything goes through `Text`, so that no name is read as markup."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import pandas as pd
from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from ad2a.data.settings import POOLED, left_out_of
from ad2a.evaluation.combinations import COMBINATIONS
from ad2a.report import cells, verdicts
from ad2a.report.cells import percent, plain
from ad2a.report.decisions import decisions
from ad2a.report.sites import ENDS, each_site
from ad2a.report.summary import Summary
from ad2a.runs.folder import RunFolder
from ad2a.runs.results import Results
from ad2a.runs.selected_values import selected_table
from ad2a.tasks import TaskKind

KEY = ["task", "transfer", "split"]
DETAILED = 4  # with more tasks × transfers × splits than this, subgroups and curves are left to the files
SIDE_BY_SIDE = 4  # variants in a table of subgroups
CURVE = 16  # configurations of a variant in a grid
OTHER_PAIRS = 6  # shown besides each variant's control, if they differ
SAID = {
    **dict.fromkeys((verdicts.GAIN, verdicts.LOSS), "differs"),
    verdicts.SMALL_GAIN: "differs, by too little",
    verdicts.NO_GAIN: verdicts.NO_GAIN,
}


def table_of(headings: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
    for place, heading in enumerate(headings):
        table.add_column(Text(heading), justify="right" if place else "left", overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(plain(cell)) for cell in row))
    return table


def title_of(setting: str, leaky: bool) -> Text:
    return Text.assemble("\n", Text(plain(setting), "bold"), Text(" (leaky)", "bold red") if leaky else "")


def _score(row: dict, name: str) -> str:
    write = cells.writer(name)
    if write is cells.ratio:  # a row has no room for their intervals, which the tables have
        return f" {write(row[name]) or '-'}"
    low, high = (write(row[f"{name}_{end}"], digits=0) for end in ("low", "high"))
    return f"{write(row[name])} [{low},{high}]" if low else write(row[name]) or "-"


def _scores(variants: pd.DataFrame, kind: TaskKind) -> Table:
    rows: list[Sequence[str | Text]] = []
    for row in variants[variants["folds"] > 0].to_dict("records"):
        rows.append([row["variant"], *(_score(row, name) for name in kind.metrics)])
        if not math.isnan(row[f"ensemble_{kind.fit_metric}"]):
            rows.append(["  ensemble", *(_score(row, f"ensemble_{name}") for name in kind.metrics)])
        if row.get("published_in"):
            figures = [percent(row.get(f"published_{name}", math.nan)) for name in kind.metrics]
            rows.append([Text(cell, "dim italic") for cell in ("  published", *figures)])
    return table_of(["variant", *(own.label for own in kind.metrics.values())], rows)


def differences(named: Sequence[tuple[str, dict]], corrected: str, kind: TaskKind) -> Table:
    """Each comparison's name and row, with the column of its `corrected` p-value."""
    diff = f"{kind.headline}_diff"
    rows = [
        [
            name,
            cells.bracketed(row[diff], row[f"{diff}_low"], row[f"{diff}_high"], True, cells.writer(diff)),
            f"  {cells.p_value(row[corrected])}",
            Text(f"  {SAID[row['verdict']]}", "bold" * row["differs"]) if row["verdict"] in SAID else "",
        ]
        for name, row in named
    ]
    return table_of(["paired", f"{kind.headline_label} difference", "  p (Holm)", ""], rows)


def _main_pairs(pairs: pd.DataFrame, part: Summary) -> list[tuple[str, dict]]:
    """The primary variant's, each variant with its control, and a few others that differ."""
    controls = set(zip(part.variants["variant"], part.variants["control"], strict=True))
    tested = (
        pairs.dropna(subset=f"{part.kind.headline}_diff").sort_values("p", kind="stable").to_dict("records")
    )
    main = [row for row in tested if row["primary"]]
    main += [row for row in tested if (row["variant"], row["other"]) in controls and not row["primary"]]
    others = [row for row in tested if row not in main and (row["differs"] or len(tested) == 1)]
    return [(f"{row['variant']} − {row['other']}", row) for row in main + others[:OTHER_PAIRS]]


def _comparisons(part: Summary) -> Iterator[RenderableType]:
    diff = f"{part.kind.headline}_diff"
    effects = part.effects.dropna(subset=diff).to_dict("records")
    if named := _main_pairs(part.pairs, part) + [(f"effect: {row['effect']}", row) for row in effects]:
        yield Text()
        yield differences(named, "p_holm_run", part.kind)
    if pairs := part.pairs[diff].count():
        yield _verdict(part, pairs)


def _verdict(part: Summary, pairs: int) -> Text:
    if not part.variants["seed_noise_measured"].all():
        return Text("With one seed no two variants can be told apart, whatever p says. Add seeds.", "bold")
    if len(primary := part.pairs[(part.pairs["primary"] != "") & (part.pairs["verdict"] != "")]):
        return Text(verdicts.of_the_primary(primary), "bold")
    if differing := part.pairs["differs"].sum():
        return Text(f"Pairs of variants that differ in {part.kind.headline_label}: {differing} of {pairs}.")
    # An effect can rest on two pairs, or on configurations that were not selected, and so show more.
    if effects := " and ".join(part.effects["effect"][part.effects["differs"]]):
        return Text(f"The effect of {effects} is beyond noise, though no single pair of variants shows it.")
    if points := part.configurations["differs"].sum():
        return Text(
            f"Configurations that differ from their control: {points} of {part.configurations['p'].count()}. "
            "No pair of selected ones differs."
        )
    if (part.pairs["verdict"] == verdicts.NO_GAIN).all():
        return Text("In no pair has the first variant a gain worth having.", "bold")
    return Text("No two variants can be told apart: their order here may be noise.", "bold")


def _over_settings(summary: Summary) -> Iterator[RenderableType]:
    for (task, split, leaky), own in summary.over_settings.groupby(["task", "split", "leaky"], sort=False):
        if named := _main_pairs(own, summary):
            yield title_of(f"Mean over {own['settings'].max()} settings: {task}, {split} split", leaky)
            yield differences(named, "p_holm", summary.kind)
            if own["primary"].any() and summary.variants["seed_noise_measured"].all():
                yield Text(verdicts.of_the_primary(own), "bold")


def _curves(part: Summary, parameters: Sequence[str]) -> Iterator[RenderableType]:
    """A variant's configurations, where they are few enough to read."""
    for variant, own in part.configurations.dropna(subset=part.kind.headline).groupby("variant", sort=False):
        if 1 < len(own) <= CURVE:
            varied = [name for name in parameters if own[name].nunique() > 1]
            shown = cells.readable(own[[*varied, *(part.kind.headline + end for end in ENDS)]], varied)
            shown["selected"] = ["yes" if chosen else "" for chosen in own["selected"]]
            first, *rest = shown
            yield Text()
            yield table_of(
                [f"{variant}: {first}", *(f" {name}" for name in rest)], zip(*shown.values(), strict=True)
            )


def _leakage(part: Summary) -> Iterator[RenderableType]:
    rows = part.leakage.to_dict("records")
    fit, label = part.kind.fit_metric, part.kind.metrics[part.kind.fit_metric].label
    columns = {f"train {label}": f"train_{fit}", f"{rows[0]['held_out_role']} {label}": f"held_out_{fit}"}
    columns |= {"label changed": f"changed_{fit}", "repeat last label": "repeat_last_label"}
    columns |= {"published train": "published_train_acc", "published test": "published_test_acc"}
    columns = {name: own for name, own in columns.items() if own in part.leakage.dropna(axis=1, how="all")}
    body = ([row["variant"], *(cells.writer(own)(row[own]) for own in columns.values())] for row in rows)
    yield Text()
    yield table_of(["variant", *(f" {name}" for name in columns)], body)
    yield Text(f"{rows[0]['seen_share']:.0%} of held-out scans are of people seen in training.")


def _confusion(part: Summary) -> Iterator[RenderableType]:
    classes = list(dict.fromkeys(part.confusion["true"]))
    if len(classes) > 2:
        cells_of = part.confusion.groupby(["variant", "true"], sort=False)["scans"]
        rows = ([f"{variant}, true {true}", *(f"{n:.1f}" for n in own)] for (variant, true), own in cells_of)
        yield Text()
        yield table_of(["test scans", *(plain(f" called {name}") for name in classes)], rows)


def _subgroups(part: Summary) -> Iterator[RenderableType]:
    known = part.subgroups.dropna(subset=part.kind.headline).to_dict("records")
    scores = {
        (f"{r['factor']} {r['level']} ({r['people']})", r["variant"]): _score(r, part.kind.headline)
        for r in known
    }
    return _side_by_side(scores, part.kind)


def _side_by_side(scores: dict[tuple[str, str], str], kind: TaskKind) -> Iterator[RenderableType]:
    """Scores by the name of their row and by variant."""
    levels, variants = (list(dict.fromkeys(key[at] for key in scores)) for at in (0, 1))
    for start in range(0, len(variants), SIDE_BY_SIDE):
        names = variants[start : start + SIDE_BY_SIDE]
        yield Text()
        yield table_of(
            [f"{kind.headline_label} (people)", *names],
            ([lv, *(scores.get((lv, n), "") for n in names)] for lv in levels),
        )


def _group(
    part: Summary, results: Results, folds: int, leakage: bool, detailed: bool
) -> Iterator[RenderableType]:
    variants, first, kind = part.variants, part.variants.iloc[0], part.kind
    yield title_of(f"{first['task']}, {first['transfer']}, {first['split']} split", first["leaky"])
    if not variants["folds"].any():
        yield Text("No configuration is complete.")
        return
    if not first["scans"]:
        yield Text("The target has no labels to score against. Its predictions are in predictions.csv.")
        done = variants[variants["folds"] > 0]
        yield table_of(
            ["variant", f"source {kind.headline_label}"],
            zip(done["variant"], map(cells.writer(kind.headline), done[kind.source_score]), strict=True),
        )
    else:
        guess = "majority-class ACC" if kind.has_classes else "a constant guess has MAE"
        guessed = cells.writer(kind.guess)(variants[kind.guess].mean())
        yield Text(f"{first['scans']} test scans of {first['people']} people; {guess} {guessed}.", "dim")
        yield _scores(variants, kind)
        yield from _comparisons(part)
    if results.info.command == "ablate" and detailed:
        yield from _curves(part, list(results.columns.parameters))
    if leakage:
        yield from _leakage(part)
    yield from _confusion(part)
    if detailed:
        yield from _subgroups(part)
    if first.get("prevalence_shift"):
        source, target = first["source_prevalence"], first["target_prevalence"]
        shares = f"The positive class is {source:.0%} of the source and {target:.0%} of the target."
        yield Text(f"{cells.PREVALENCE} {shares}", "yellow")
    flat, collapsed = variants["flat"], variants["collapsed"]
    same_score = "Gives every target scan the same score in {} trials"
    one_class = "Predicts one class for everyone in {} trials, which moves ACC and not AUC"
    for note, rows in (
        ("No complete configuration", variants["folds"] == 0),
        (f"Not complete in all {folds} folds", variants["folds"].between(1, folds - 1)),
        (same_score.format("all"), flat == 1),
        (same_score.format("some"), flat.between(0, 1, "neither")),
        (one_class.format("all"), (collapsed == 1) & (flat < 1)),
        (one_class.format("some"), (collapsed < 1) & (flat < collapsed)),
    ):
        if rows.any():
            yield Text(f"{note}: {', '.join(variants['variant'][rows])}.", "yellow")


def _sites(summary: Summary) -> Iterator[RenderableType]:
    each, over, kind = each_site(summary.variants), summary.sites, summary.kind
    for (task, split, leaky), own in (
        each.groupby(["task", "split", "leaky"], sort=False) if len(over) else ()
    ):
        yield title_of(f"{task}, leave-one-out, {split} split", leaky)
        rows = own.to_dict("records")
        yield from _side_by_side(
            {(f"{r['site']} ({r['people']})", r["variant"]): _score(r, kind.headline) for r in rows}, kind
        )
        columns = [
            "variant",
            "sites",
            *(f"{name}{end}" for name in (kind.headline, f"{kind.headline}_diff") for end in ENDS),
            "p",
            "p_holm",
            "verdict",
        ]
        shown = cells.readable(over[(over["task"] == task) & (over["split"] == split)][columns], (), ["p"])
        yield Text()
        yield table_of([f" {name}" for name in shown], zip(*shown.values(), strict=True))
        yield Text(cells.units(kind, over_sites=True), "dim")


def _ensembles(table: pd.DataFrame) -> Iterator[str]:
    if len(table) and "calibration" not in table:
        yield cells.ENSEMBLE
    elif len(table):
        rules = " or ".join(dict.fromkeys(table["threshold_rule"]))
        yield f"{cells.ENSEMBLE} Calibration: {table['calibration'].iloc[0]}. Threshold: {rules}."


def _selection(results: Results) -> Iterator[str]:
    select, made = results.study.search.select, [choice for choice in decisions(results) if choice.variant]
    if combined := dict.fromkeys(own.variant for own in results.chosen_combinations):
        yield f"Each seed's result for {', '.join(combined)} is the {select} of several configurations."
    if results.unmade:
        yield results.unmade_note
    if made:
        where = (
            "Where a variant's configurations were not combined"
            if select in COMBINATIONS
            else "Where a variant had several configurations"
        )
        yield f"{where}, one was selected by {results.study.selector}."
    if any(choice.decided_by == "flatness" for choice in made):
        yield "Configurations that give every target scan the same score were passed over."


def print_summary(results: Results, summary: Summary, console: Console, out: RunFolder | None = None) -> None:
    study, keys = results.study, summary.variants[KEY].drop_duplicates().to_numpy()
    leaky = bool(summary.variants["leaky"].any())
    over_sites = list(_sites(summary))
    for key in keys:
        if left_out_of(key[1]) and len(keys) > DETAILED and over_sites:
            continue  # it is a row of the table of sites
        part = replace(
            summary, **{name: own[(own[KEY] == key).all(axis=1)] for name, own in summary.tables.items()}
        )
        folds = study.folds if key[1] == POOLED else 1
        for shown in _group(part, results, folds, leaky, len(keys) <= DETAILED):
            console.print(shown)
    for shown in (*over_sites, *_over_settings(summary), *selected_table(results)):
        console.print(shown)
    if not summary.variants["folds"].any():
        return
    notes = [
        cells.units(results.kind),
        *_ensembles(summary.ensembles.dropna(subset=results.kind.fit_metric)),
        *_selection(results),
        *filter(None, [cells.who_saw_the_target(study)]),
        *[cells.CORRECTED] * bool(summary.pairs["p"].count()),
        *[cells.OVER_SETTINGS] * bool(len(summary.over_settings)),
        *verdicts.notes(results.info, summary.pairs, summary.effects, summary.over_settings, summary.sites),
        *[cells.SYNTHETIC] * results.info.synthetic,
        *[cells.LEAKY] * leaky,
        *[cells.ONE_SEED] * (len(study.seeds) == 1),
        *cells.credits(summary.variants),
    ]
    console.print()
    for note in notes:
        console.print(Text(note, "dim"))
    console.print(Text(f"Tables: {plain((out or results.folder).tables)}"), soft_wrap=True)
