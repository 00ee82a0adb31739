"""Tables in Markdown."""

from collections.abc import Iterable, Sequence

from ad2a.report.cells import NUMBERS, Cells, escaped_rows, plain
from ad2a.report.paper_table import Cell, PaperTable, Spread

COLUMNS = 7  # of scores, side by side
_SIGNS = str.maketrans(
    {sign: f"\\{sign}" for sign in "\\`*_[]|~$!#@"} | {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
)


def escape(text: str) -> str:
    return text if NUMBERS.fullmatch(text) else plain(text).translate(_SIGNS).replace(" -&gt; ", " → ")


def _table(header: Sequence[str], *body: Sequence[str]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))


def _with_notes(tables: Iterable[str], notes: Sequence[str]) -> str:
    return "\n\n".join([*tables, *map(escape, notes)]) + "\n"


def detailed(table: Cells, notes: Sequence[str]) -> str:
    return _with_notes([_table(*escaped_rows(table, escape))], notes)


def _cell(cell: Cell, spread: Spread) -> str:
    mean = f"**{cell.mean}**" if cell.best else cell.mean
    return " ".join(filter(None, [mean, getattr(cell, spread), escape(cell.marks)])) or "–"


def paper(table: PaperTable, spread: Spread) -> str:
    blocks = (
        _table(
            ["Variant", *(escape(f"{column.above}, {column.heading}") for column in block.columns)],
            *([escape(name), *(_cell(cell, spread) for cell in row)] for name, row in block.rows),
        )
        for block in table.blocks(COLUMNS)
    )
    return _with_notes(blocks, table.notes(spread))
