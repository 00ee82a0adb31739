"""Writing a table as CSV, Markdown and LaTeX."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ad2a.data.tables import write_table
from ad2a.files import write
from ad2a.report.cells import Cells
from ad2a.report.formats import latex, markdown
from ad2a.report.paper_table import PaperTable, Spread

FORMATS = {"md": markdown, "tex": latex}
PAPER_TABLES: dict[str, Spread] = {"paper": "sd", "paper_intervals": "interval"}


def write_detailed(folder: Path, name: str, table: pd.DataFrame, shown: Cells, notes: Sequence[str]) -> None:
    write_table(table, folder / f"{name}.csv")
    for suffix, medium in FORMATS.items():
        write(folder / f"{name}.{suffix}", medium.detailed(shown, notes))


def write_paper_tables(folder: Path, table: PaperTable | None) -> None:
    if table:
        write_table(table.numbers, folder / "paper.csv")
        for name, spread in PAPER_TABLES.items():
            for suffix, medium in FORMATS.items():
                write(folder / f"{name}.{suffix}", medium.paper(table, spread))
