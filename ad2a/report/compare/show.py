"""A comparison of runs as tables, as a page and in the terminal."""

import pandas as pd
from rich.console import Console
from rich.text import Text

from ad2a.files import write
from ad2a.report import cells, paper_table, verdicts
from ad2a.report.cells import Cells, plain
from ad2a.report.compare.measure import Comparison
from ad2a.report.export import details
from ad2a.report.formats import html, write_detailed, write_paper_tables
from ad2a.report.page.words import without_paths
from ad2a.report.paper_table import KEY, PaperTable
from ad2a.report.terminal import differences, table_of, title_of
from ad2a.runs.folder import RunFolder

NO_KEY = "No key differs, and nor do the data or the code."


def _keys(found: Comparison) -> Cells:
    """With the last part of each path alone."""
    values = {name: found.keys["value"][found.keys["run"] == name] for name in found.runs}
    shown = {
        f"in {name}": [plain(without_paths(value)) or "-" for value in own] for name, own in values.items()
    }
    return {"key": list(map(plain, found.keys["key"].unique())), **shown}


def _notes(found: Comparison, *tables: pd.DataFrame) -> list[str]:
    notes = [
        cells.units(found.kind),
        "p is corrected over the comparisons in single settings, or over the means. Intervals are not.",
        cells.OVER_SETTINGS * any("settings" in table and len(table) > 0 for table in tables),
        verdicts.worth_note(found.kind, *tables),
        cells.LEAKY * any(table["leaky"].any() for table in tables),
    ]
    return list(filter(None, notes))


def _paper_table(found: Comparison) -> PaperTable | None:
    """A variant that is set against several has no mark."""

    def marked(scores: pd.DataFrame, pairs: pd.DataFrame) -> pd.DataFrame:
        return paper_table.with_verdicts(
            scores, pairs.drop_duplicates([*KEY, "variant"], keep=False), "variant"
        )

    amounts = found.pairs[f"worthwhile_{found.kind.headline}"]
    return paper_table.paper_table(
        marked(found.variants, found.pairs),
        marked(found.means, found.over_settings),
        found.kind,
        paper_table.meanings("This variant", f"its counterpart in {found.runs[0]}", amounts, found.kind),
        found.notes,
    )


def _headline(found: Comparison) -> str:
    judged = [table[table["verdict"] != ""] for table in (found.pairs, found.over_settings)]
    if set(judged[0]["verdict"]) == {verdicts.UNKNOWN}:
        return "Nothing can be told apart with one seed."
    counts = [
        f"{table['differs'].sum()} of {len(table)} {what}"
        for table, what in zip(judged, ("comparisons", "means over settings"), strict=True)
        if table["differs"].any()
    ]
    if counts:
        return f"Beyond noise: {' and '.join(counts)}."
    if set(judged[0]["verdict"]) == {verdicts.NO_GAIN}:
        return f"No gain over {found.runs[0]} is worth having."
    return "The runs cannot be told apart."


def write_files(found: Comparison, folder: RunFolder) -> None:
    keys = _keys(found), [NO_KEY] * found.keys.empty
    write_detailed(folder.tables, "keys", found.keys, *keys)
    cards = {"What differs": html.detailed(*keys)}
    for name, title in (("over_settings", "Mean over settings"), ("pairs", "Paired differences")):
        table = getattr(found, name)
        shown, notes = cells.readable(table, (), details(found.kind)), _notes(found, table)
        write_detailed(folder.tables, name, table, shown, notes + found.notes)
        cards |= {title: html.detailed(shown, notes)} if len(table) else {}
    write_paper_tables(folder.tables, scores := _paper_table(found))
    cards |= {"Scores": html.paper(scores)} if scores else {}
    lead = f"“{'”, “'.join(found.runs[1:])}” against “{found.runs[0]}”, on the same test people and seeds."
    write(folder.report, html.page(_headline(found), [lead, *found.notes], cards))


def print_comparison(found: Comparison, console: Console) -> None:
    keys = _keys(found)
    console.print(
        Text(NO_KEY)
        if found.keys.empty
        else table_of([f"{plain(name)} " for name in keys], zip(*keys.values(), strict=True))
    )
    tested = [own.dropna(subset=f"{found.kind.headline}_diff") for own in (found.pairs, found.over_settings)]
    for (task, transfer, split, leaky), own in (
        part for table in tested for part in table.groupby(KEY, sort=False)
    ):
        named = [(f"{row['variant']} − {row['other']}", row) for row in own.to_dict("records")]
        console.print(
            title_of(f"{task}, {transfer}, {split} split", leaky), differences(named, "p_holm", found.kind)
        )
    console.print(Text(f"\n{plain(_headline(found))}", "bold"))
    for note in (*_notes(found, *tested), *found.notes):
        console.print(Text(plain(note), "dim"))
