"""summary.csv, and each of the summary's tables as CSV, Markdown and LaTeX."""

import pandas as pd

from ad2a.data.tables import write_table
from ad2a.report import cells, paper_table, verdicts
from ad2a.report.cells import Cells
from ad2a.report.formats import write_detailed, write_paper_tables
from ad2a.report.summary import Summary
from ad2a.runs.folder import RunFolder
from ad2a.runs.parameter_columns import column_of
from ad2a.runs.results import Results
from ad2a.tasks import TaskKind

# Where one of these, or a parameter, is the same in every row, a note says it once.
CONTEXT = (
    *(
        "task",
        "transfer",
        "split",
        "folds",
        "seeds",
        "scans",
        "people",
        "majority",
        "constant",
        "prevalence_shift",
    ),
    *("configurations", "held_out_role", "combined", "members", "calibration", "threshold_rule"),
)


def details(kind: TaskKind) -> list[str]:
    """Too much for a table on a page. The CSV has them."""
    return [
        *("config", "seed_noise_measured", "collapsed", "flat", "p", "differs", "primary"),
        f"worthwhile_{kind.headline}",
        *("source_prevalence", "target_prevalence", "source_mean", "target_mean"),
        *(kind.source_score, f"oracle_{kind.headline}", *(f"{name}_sd" for name in kind.metrics)),
        *(f"{name}_diff" for name in kind.paired if name != kind.headline),
        *(f"ensemble_{name}" for name in kind.metrics if name != kind.headline),
    ]


def _with_published_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Published figures move from their own columns to a row below the user's."""
    if "published_in" not in table:
        return table
    names = {name: name.removeprefix("published_") for name in table if name.startswith("published_")}
    theirs = table.loc[table["published_in"] != "", ["task", "transfer", "split", "leaky", "variant", *names]]
    theirs = (
        theirs.assign(variant=theirs["variant"] + " (published)").rename(columns=names).drop(columns="in")
    )
    return pd.concat([table.drop(columns=list(names)), theirs]).sort_index(kind="stable")


def _shown(table: pd.DataFrame, results: Results) -> tuple[Cells, list[str]]:
    """The cells, and the note that replaces the columns that never change."""
    parameters = (
        list(results.columns.parameters) if results.kind.source_score in table else []
    )  # only these tables have them
    kept = ["split"] * bool(table["leaky"].any()) + ["scans"] * ("true" in table and not parameters)
    context = [name for name in (*CONTEXT, *parameters) if name in table and name not in kept]
    steady = [name for name in dict.fromkeys(context) if table[name].nunique() == 1]
    same = [name for name in steady if table[name].notna().all()]
    first = cells.readable(table[["leaky", *same]][:1], parameters)
    facts = [f"{heading} {cell}" for heading, (cell,) in first.items()]
    # Of the parameters that only some variants have, a reader needs the losses' weights even if they never change.
    weights = {column_of(weight) for variant in results.variants.values() for weight in variant.losses}
    hidden = {*details(results.kind), *same, *set(steady) - weights, *["p_holm"] * ("p_holm_run" in table)}
    shown = cells.readable(_with_published_rows(table), parameters, hidden)
    return shown, [f"Throughout: {'; '.join(facts)}."] if facts else []


def write_tables(results: Results, summary: Summary, out: RunFolder | None = None) -> None:
    folder = out or results.folder
    write_table(summary.variants, folder.csv("summary"))
    over_sites = {"sites": sites} if len(sites := summary.sites) else {}
    averages = {"over_settings": summary.over_settings} if len(summary.over_settings) else {}
    for name, table in (summary.tables | over_sites | averages).items():
        shown, notes = _shown(table, results)
        notes += [
            *[cells.units(results.kind, name in over_sites)] * (name != "confusion"),
            *[cells.OVER_SETTINGS] * (name in averages),
            *(verdicts.notes(results.info, table) if "verdict" in table else ()),
            *[cells.ENSEMBLE] * (name in ("variants", "ensembles")),
            *[cells.SYNTHETIC] * results.info.synthetic,
            *[cells.LEAKY] * bool(table["leaky"].any()),
            *[cells.ONE_SEED] * (len(results.study.seeds) == 1),
            *[cells.PREVALENCE] * any(table.get("prevalence_shift", ())),
            *cells.credits(table),
        ]
        write_detailed(folder.tables, name, table, shown, notes)
    write_paper_tables(folder.tables, paper_table.of_run(results, summary))
