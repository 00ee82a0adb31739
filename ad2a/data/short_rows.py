"""Telling a row that was saved without its last, empty cells from one that lost a cell in its middle.

Both are short, so only their content can tell. A short row is taken as it stands if its last cells are
more like the columns that they are in than like any later ones that they could have slipped from.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import accumulate, islice

LAST = 3  # filled cells. Wherever a cell is lost, the row's last ones move
_NUMBER = re.compile(r"[+\-−]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,2})?")


@lru_cache(maxsize=4096)
def _parsed(cell: str) -> tuple[str, float | None]:
    """A cell's shape, which `m06` shares with `y1` and a number with every other, and its value."""
    if _NUMBER.fullmatch(cell):
        return "9", float(cell.replace(",", ".").replace("−", "-"))
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", cell)), None


class _Column:
    def __init__(self, cells: Iterable[str]) -> None:
        parsed = [(cell.casefold(), *_parsed(cell)) for cell in cells]
        self.texts = Counter(text for text, _, _ in parsed)
        self.shapes = Counter(shape for _, shape, _ in parsed)
        self.numbers = sorted(number for _, _, number in parsed if number is not None)

    def likeness(self, cell: str, own: bool) -> int:
        """2 for a text that is here or a number near these, 1 for a shape that is here, and otherwise 0.

        A cell is no witness for itself, so it is left out of its `own` column.
        """
        shape, number = _parsed(cell)
        if self.shapes[shape] <= own:
            return 0
        if number is None:
            return 1 + (self.texts[cell.casefold()] > own)
        low = self.numbers[int(own and number == self.numbers[0])]
        high = self.numbers[-1 - (own and number == self.numbers[-1])]
        slack = max(high - low, abs(high + low) / 4)  # a few rows show little of a column's range
        return 1 + (low - slack <= number <= high + slack)


def doubtful(
    names: Sequence[str], rows: Mapping[int, Sequence[str]], missing: Collection[str]
) -> Iterator[str]:
    """What is unclear about each short row that could be read in another way. `rows` are by their number."""
    # Where most rows end in a spare separator, one that lost a cell is still as long as the header.
    full = max([len(names), *(length for length, _ in Counter(map(len, rows.values())).most_common(1))])

    def filled(row: Sequence[str], at: int) -> bool:
        return at < len(row) and row[at].lower() not in missing

    @cache
    def column(at: int) -> _Column:
        return _Column(row[at] for row in rows.values() if filled(row, at))

    def other_reading(row: Sequence[str]) -> str | None:
        last = list(islice((at for at in reversed(range(len(row))) if filled(row, at)), LAST))
        if len(last) < 2:  # a footnote
            return None
        here = [column(at).likeness(row[at], own=True) for at in last]
        for shift in range(1, min(full - len(row), len(names) - 1 - last[0]) + 1):
            there = [column(at + shift).likeness(row[at], own=False) for at in last]
            gains = list(accumulate(new - old for new, old in zip(there, here, strict=True)))
            if max(gains) >= 0:
                at = last[gains.index(max(gains))]
                return f"{row[at]!r} is under {names[at]!r}, and may belong under {names[at + shift]!r}"
        return None

    for number, row in rows.items():
        if len(row) < full and (reading := other_reading(row)):
            yield f"row {number} has {len(row)} of {full} cells: {reading}"
