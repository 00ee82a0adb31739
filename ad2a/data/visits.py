"""Visits as points in time: numbers, dates and codes such as `bl`, `m06` and `ses-M012`."""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from dateutil import parser

_STARTS = {
    "sc": -0.5,
    "scmri": -0.25,
    "screening": -0.5,
    "bl": 0.0,
    "base": 0.0,
    "baseline": 0.0,
    "init": 0.0,
}
_MONTHS_IN = {
    **dict.fromkeys(["d", "day", "days"], 12 / 365.25),
    **dict.fromkeys(["w", "wk", "week", "weeks"], 84 / 365.25),
    **dict.fromkeys(["m", "mo", "month", "months"], 1.0),
    **dict.fromkeys(["y", "yr", "year", "years"], 12.0),
}
_CODE = re.compile(r"([a-z][a-z _-]*?)??[ _-]??((?<![a-z _-])-?\d+(?:[.,]\d+)?|\d+(?:[.,]\d+)?) ?([a-z]*)")
_DATE = re.compile(
    r"\d+([-/.]) ?\d+\1 ?\d+|\d{4}-\d\d$|.*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*\d\d"
)


class Visit(NamedTuple):
    """Visits on one scale can be compared. Equal visits are the same one, however they were spelled."""

    scale: str  # "months", "date", "number", a counter's prefix such as "v", or "?" and the text itself
    time: float


@lru_cache(maxsize=2**16)
def parse_visit(text: str, day_first: bool = False) -> Visit | None:
    """None for a date that does not exist when read this way round."""
    text = text.casefold().removeprefix("ses-")
    if text in _STARTS:
        return Visit("months", _STARTS[text])
    if _DATE.match(text):
        date = parse_date(text, day_first)
        return None if date is None else Visit("date", (date - datetime(1970, 1, 1)).total_seconds() / 86400)
    if (code := _CODE.fullmatch(text)) and not (code[1] and code[3]):
        unit, count = (code[1] or code[3]).strip(" _-"), float(code[2].replace(",", "."))
        return (
            Visit("months", count * _MONTHS_IN[unit])
            if unit in _MONTHS_IN
            else Visit(unit or "number", count)
        )
    return Visit(f"?{text}", 0.0)


def parse_date(text: str, day_first: bool = False) -> datetime | None:
    """`day_first` settles 01/02/2024. A date that starts with its year, or has dots, needs no settling."""
    numeric = re.match(r"(\d\d?)([-/.]) ?(\d\d?)\2", text)
    day_first = bool(numeric and (day_first or numeric[2] == "."))
    try:
        date = parser.parse(text, dayfirst=day_first, default=datetime(1900, 1, 1), ignoretz=True)
    except (ValueError, OverflowError):
        return None
    # dateutil swaps day and month rather than fail.
    return None if numeric and date.month != int(numeric[3 if day_first else 1]) else date


def read_visits(subjects: Sequence[str], texts: Sequence[str]) -> tuple[list[Visit], dict[int, str]]:
    """The visits of one table, and a problem for each position that could not be read."""
    readings = [[parse_visit(text, day_first) for text in texts] for day_first in (False, True)]
    chosen, other = sorted(readings, key=lambda reading: reading.count(None))
    problems = {
        i: f"visit {texts[i]!r} is not a date like the others; write dates as YYYY-MM-DD"
        for i, visit in enumerate(chosen)
        if visit is None
    }
    visits = [visit or Visit("date", 0.0) for visit in chosen]
    if chosen != other and None not in other:
        for rows in _rows_by_subject(subjects):
            if sorted(rows, key=visits.__getitem__) != sorted(rows, key=lambda i: other[i] or visits[i]):
                for i in rows:
                    problems[i] = (
                        f"visit {texts[i]!r} could be day/month or month/day; write it as YYYY-MM-DD"
                    )
    return visits, problems


def unordered(subjects: Sequence[str], texts: Sequence[str], visits: Sequence[Visit]) -> dict[int, str]:
    """A problem at the first row of each person whose visits cannot be put in order."""
    problems = {}
    for rows in _rows_by_subject(subjects):
        scales = {visits[i].scale for i in rows}
        counted = [visits[i] for i in rows if visits[i].scale != "months" or visits[i].time > 0]
        # `bl` may precede any count (bl, fu1, fu2), but says nothing about a date or a word.
        follows_start = len({v.scale for v in counted}) == 1 and all(
            v.scale != "date" and v.time > 0 for v in counted
        )
        if len(scales) > 1 and not follows_start:
            shown = ", ".join(sorted({repr(texts[i]) for i in rows}))
            problems[rows[0]] = (
                f"the visits of subject {subjects[rows[0]]} ({shown}) cannot be put in order; "
                "give all of them as numbers, as dates, or as codes like bl and m06"
            )
    return problems


def _rows_by_subject(subjects: Sequence[str]) -> list[list[int]]:
    rows = defaultdict(list)
    for i, subject in enumerate(subjects):
        rows[subject].append(i)
    return [found for subject, found in rows.items() if subject and len(found) > 1]
