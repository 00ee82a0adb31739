"""Numbers in a table's text cells, with a decimal point or a decimal comma."""

import re

import numpy as np
import pandas as pd

from ad2a.data.tables import MISSING


def _written_with(mark: str, grouping: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{grouping} '’\u00a0\u202f]\d{{3}})+"
    return re.compile(rf"[+\-−]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?", re.ASCII)


_STYLES = {".": _written_with(".", ","), ",": _written_with(",", ".")}
_COMMON = re.compile(r"-?\d{1,99}\.(\d\d?|\d{4,})", re.ASCII)  # most cells of a feature table: a short cut


def read_numbers(table: pd.DataFrame, columns: list[str]) -> tuple[np.ndarray, list[tuple[int, str]]]:
    """Columns of a `read_table` table as [rows, columns] floats, and (row, problem) for each bad cell.

    Missing and bad cells are NaN. `1,234` and `1.234` are read as the table's other numbers show them to be.
    """
    cells = table[columns].to_numpy(dtype=object)
    codes, texts = pd.factorize(cells.ravel())
    readings = [_readings(text) for text in texts]
    mark = _decimal_mark(readings, table.attrs.get("separator", ","))
    values = np.full(len(texts), np.nan)
    faults = {}
    for i, (text, reading) in enumerate(zip(texts, readings, strict=True)):
        if len(set(reading.values())) == 1:
            values[i] = next(iter(reading.values()))
        elif mark in reading:
            values[i] = reading[mark]
        elif reading:
            faults[i] = (
                f"could be {reading['.']:g} or {reading[',']:g}; write it without a thousands separator"
            )
        elif text.lower() not in MISSING:
            faults[i] = "is not a number"
    codes = codes.reshape(cells.shape)
    problems = [
        (table.index[row], f"{columns[column]} {cells[row, column]!r} {faults[codes[row, column]]}")
        for row, column in np.argwhere(np.isin(codes, list(faults)))
    ]
    return values[codes], problems


def _readings(text: str) -> dict[str, float]:
    """The value of `text` under each decimal mark that it could be written with."""
    if _COMMON.fullmatch(text):
        return {".": float(text)}
    found = {}
    for mark, style in _STYLES.items():
        if style.fullmatch(text):
            plain = re.sub(rf"[^\d{mark}eE+\-]", "", text.replace("−", "-"))
            if np.isfinite(value := float(plain.replace(",", "."))):
                found[mark] = value
    return found


def _decimal_mark(readings: list[dict[str, float]], separator: str) -> str | None:
    """The table's decimal mark, or None if it cannot be told."""
    proven = {mark for reading in readings if len(reading) == 1 for mark in reading}
    if proven:
        return proven.pop() if len(proven) == 1 else None
    # Only whole numbers and the likes of 2.476 or 2,476 are left. The smaller reading is the decimal one.
    used = {min(r, key=lambda mark: abs(r[mark])) for r in readings if len(set(r.values())) == 2}
    if used == {"."} or (used == {","} and separator == ";"):
        return used.pop()
    return None
