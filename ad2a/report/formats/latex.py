"""Tables in LaTeX."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, chain, groupby, product

from ad2a.report.cells import Cells, escaped_rows
from ad2a.report.formats.latex_text import escape, width
from ad2a.report.paper_table import Cell, PaperTable, Spread

PAGE = 42  # lines of one tabular, which cannot break across pages
# In points. The paper's table is laid out for the article class, and still fits one of its two columns.
TEXT_WIDTH, COLUMN_WIDTH, PADDING = 345, 229, 4
TEXT_HEIGHT = 510  # which leaves room for a caption
NAME_SHARES = (0.15, 0.21, 0.28, 0.36, 0.45)  # of the line, for the first column
USUAL = 0.85  # the share of its greatest `width` that usual text takes
SIZES = (8, 7)  # of its type


def _notes(notes: Sequence[str]) -> list[str]:
    return [r"\noindent", *(escape(note, COLUMN_WIDTH / 2) for note in notes)]


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def detailed(table: Cells, notes: Sequence[str]) -> str:
    """With all its columns, and so shrunk to the width of the line if need be."""
    header, *body = map(_row, escaped_rows(table, escape))
    lines = [r"% Needs \usepackage{booktabs,graphicx}."]
    for start in range(0, len(body) or 1, PAGE):
        lines += [
            r"\par\medskip\noindent\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{'l' * len(table)}}}",
            *(r"\toprule", header, r"\midrule", *body[start : start + PAGE], r"\bottomrule"),
            r"\end{tabular}}",
        ]
    return "\n".join([*lines, r"\par{\footnotesize\raggedright", *_notes(notes), r"\par}"]) + "\n"


@cache
def _lines(text: str, share: float, size: int) -> int:
    """About how many it takes in a column that has this share of the text's width."""
    room = (share * TEXT_WIDTH - PADDING) * SIZES[0] / size / USUAL
    return len(textwrap.wrap(text, max(1, int(room * len(text) / (width(text) or 1))))) or 1


def _column(share: float, align: str = "centering") -> str:
    return rf">{{\{align}\arraybackslash}}m{{\dimexpr{share:.3f}\linewidth-2\tabcolsep}}"


def _text(text: str, share: float) -> str:
    return escape(text, share * COLUMN_WIDTH - PADDING)


def _spanning(text: str, columns: int, share: float, align: str = "centering") -> str:
    return rf"\multicolumn{{{columns}}}{{{_column(share, align)}}}{{{_text(text, share)}}}"


@dataclass(frozen=True)
class _Layout:
    """Blocks of columns, one below another. Widths are shares of the line, and text wraps within them."""

    table: PaperTable
    spread: Spread
    columns: int  # at most, in a block
    name_share: float
    size: int

    def _share(self, block: PaperTable) -> float:
        """Of one of its columns. A few columns are not stretched over the whole line."""
        whole = min(0.99 - self.name_share, 0.26 * self.columns)
        return round(whole / len(block.columns), 3)

    def _cell_width(self, cell: Cell) -> float:
        """Of bold digits, and of the smaller type beside them."""
        return self.size * (0.58 * len(cell.mean) + 0.44 * len(getattr(cell, self.spread) + cell.marks))

    def _row_lines(self, block: PaperTable, line: float = TEXT_WIDTH) -> list[int]:
        room = self._share(block) * line - PADDING
        return [
            max(
                _lines(name, self.name_share * line / TEXT_WIDTH, self.size),
                math.ceil(max(map(self._cell_width, row)) / room),
            )
            + (at in block.sections)
            for at, (name, row) in enumerate(block.rows)
        ]

    @property
    def height(self) -> float:
        lines = _lines(" ".join(self.table.notes(self.spread)), 1, self.size)
        for block in self.table.blocks(self.columns):
            share = self._share(block)
            lines += max(
                (_lines(text, count * share, self.size) + 1 for text, count in block.spans), default=0
            )
            lines += max(_lines(column.heading, share, self.size) for column in block.columns)
            lines += 2 + sum(self._row_lines(block))  # with its rules and gaps
        return lines * (self.size + 1.5)

    @property
    def holds_its_numbers(self) -> bool:
        """Each cell on one line. In one of two columns, cells may wrap and a number must still fit."""
        cells = [cell for column in self.table.columns for cell in column.cells]
        whole = max(map(self._cell_width, cells))
        number = 0.58 * self.size * (max(len(cell.mean) for cell in cells) + 1.5)
        share = self._share(self.table.blocks(self.columns)[0])
        return whole <= share * TEXT_WIDTH - PADDING and number <= share * COLUMN_WIDTH - PADDING

    def _cell(self, cell: Cell) -> str:
        mean = rf"\textbf{{{cell.mean}}}" if cell.best else cell.mean
        spread = getattr(cell, self.spread).replace("± ", r"$\pm$")
        spread = rf"\spread{{{spread}}}" * bool(spread)
        marks = "".join(escape(mark).strip("$") for mark in cell.marks)
        return mean + spread + f"$^{{{marks}}}$" * bool(marks) or "--"

    def _tabulars(self, block: PaperTable) -> Iterator[str]:
        """One, unless the rows need more than a page."""
        share, count = self._share(block), len(block.columns)
        spans, rules, start = [""], [], 2
        for above, covered in block.spans:
            spans.append(_spanning(above, covered, covered * share))
            rules.append(rf"\cmidrule(l{{2pt}}r{{2pt}}){{{start}-{start + covered - 1}}}")
            start += covered
        head = [
            rf"\noindent\begin{{tabular}}{{{_column(self.name_share, 'raggedright')}*{{{count}}}{{{_column(share)}}}}}",
            r"\toprule",
            *([_row(spans), "".join(rules)] if rules else ()),
            _row([block.corner, *(_text(column.heading, share) for column in block.columns)]),
            r"\midrule",
        ]
        pages = (lines // PAGE for lines in accumulate(self._row_lines(block, COLUMN_WIDTH)))
        for _, rows in groupby(zip(pages, enumerate(block.rows), strict=True), key=lambda own: own[0]):
            yield from head
            for _, (at, (name, row)) in rows:
                if at in block.sections:
                    whole = self.name_share + count * share
                    yield _row([_spanning(block.sections[at], count + 1, whole, r"raggedright\itshape")])
                yield _row([_text(name, self.name_share), *map(self._cell, row)])
            yield from (r"\bottomrule", r"\end{tabular}\par\medskip")

    def lines(self) -> list[str]:
        return [
            r"% Needs \usepackage{array,booktabs}. \input it as it is, or in a table with your caption.",
            rf"\par\smallskip\begingroup\fontsize{{{self.size}}}{{{self.size + 1.5}}}\selectfont\raggedright",
            rf"\setlength{{\tabcolsep}}{{{PADDING / 2:g}pt}}\setlength{{\parskip}}{{0pt}}",
            rf"\def\spread#1{{\hspace{{1.5pt}}{{\fontsize{{{self.size - 1}}}{{{self.size + 1.5}}}\selectfont#1}}}}",
            *(line for block in self.table.blocks(self.columns) for line in self._tabulars(block)),
            *_notes(self.table.notes(self.spread)),
            r"\par\endgroup",
        ]


def _lowest(table: PaperTable, spread: Spread, size: int) -> _Layout:
    widths = sorted({len(table.blocks(most)[0].columns) for most in range(1, 7)})
    single, *others = (_Layout(table, spread, *own, size) for own in product(widths, NAME_SHARES))
    return min([single, *(own for own in others if own.holds_its_numbers)], key=lambda own: own.height)


def paper(table: PaperTable, spread: Spread) -> str:
    """Smaller type, and then a row for each setting, are taken only if that keeps it on one page."""
    layouts = (_lowest(own, spread, size) for own in (table, table.turned()) for size in SIZES)
    usual = next(layouts)
    fitting = (own for own in chain([usual], layouts) if own.height <= TEXT_HEIGHT)
    return "\n".join(next(fitting, usual).lines()) + "\n"
