"""The summary's tables as plain text for people to read. Each medium escapes that text in its own way."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from ad2a.evaluation.metrics import METRICS
from ad2a.study import Study
from ad2a.tasks import CLASSIFICATION, REGRESSION, TaskKind

Cells = Mapping[str, Sequence[str]]  # by heading
# Most cells are a number, with or without its interval: these need no escape, and read better without.
NUMBERS = re.compile(r"([-+]?[0-9.]+( \[[-+0-9., ]+\])?)?")

LEAKY = "Leaky: this split scheme puts the same people on both sides, so it measures leakage and not skill."
ONE_SEED = "One seed: seed noise is unmeasured, intervals are too narrow, and nothing is called different."
PREVALENCE = "Class prevalence differs between source and target, which moves ACC. Compare AUC and BACC."
SYNTHETIC = "The cohort is synthetic: these figures say nothing about real patients."
ENSEMBLE = (
    "An ensemble is one model made of all seeds, as `export` gives it. Its intervals are over people alone."
)
OVER_SETTINGS = (
    "A mean over settings weighs them equally, and counts the people and the models that they share once."
)
CORRECTED = "p is corrected over the whole run and intervals are not, so noise can have one that excludes 0."

# The last word of the name of a column that holds a fraction.
_FRACTIONS = {
    *METRICS,
    "diff",
    "sd",
    "majority",
    "prevalence",
    "share",
    "label",
    "collapsed",
    "flat",
    "error",
}
_IN_UNITS = {*REGRESSION.metrics, REGRESSION.guess}  # any word of the name of a column that is no fraction
_RATIOS = {"r2", "r", "slope"}  # those of them that have no unit
_WORDS = {name: own.label for kind in (CLASSIFICATION, REGRESSION) for name, own in kind.metrics.items()}
_WORDS |= {"diff": "difference", "holm": "(Holm)"}


def plain(text: object) -> str:
    """One line with no control characters, which could steer a terminal or break a row."""
    return "".join(letter if letter.isprintable() else " " for letter in str(text))


def percent(value: float, signed: bool = False, digits: int = 1) -> str:
    return "" if math.isnan(value) else f"{100 * value:{'+' if signed else ''}z.{digits}f}"


def in_units(value: float, signed: bool = False, digits: int = 1) -> str:
    """With as many significant digits as `percent` gives a usual score."""
    if not math.isfinite(value):
        return ""
    places = digits + 1 - math.floor(math.log10(abs(value) or 1))
    return f"{value:{'+' if signed else ''}z.{min(max(places, 0), 9)}f}"


def ratio(value: float, signed: bool = False, digits: int = 1) -> str:
    return "" if not math.isfinite(value) else f"{value:{'+' if signed else ''}z.{digits + 1}f}"


def writer(column: str) -> Callable[..., str]:
    """For a score's column."""
    words = column.split("_")
    return percent if _IN_UNITS.isdisjoint(words) else in_units if _RATIOS.isdisjoint(words) else ratio


def bracketed(
    value: float, low: float, high: float, signed: bool = False, write: Callable[..., str] = percent
) -> str:
    shown = write(value, signed)
    return shown if math.isnan(low) else f"{shown} [{write(low, signed)}, {write(high, signed)}]"


def units(kind: TaskKind, over_sites: bool = False) -> str:
    unit = "Scores are in percent" if kind.has_classes else "MAE and RMSE are in the target's unit"
    if over_sites:
        return f"{unit}. A mean over sites counts each once, and its 95% interval is over sites."
    slope = " The slope is that of the error on the true value: 0 is no bias, and -1 is a constant guess."
    return f"{unit}, with 95% intervals over people and seeds in brackets." + slope * (not kind.has_classes)


def p_value(p: float) -> str:
    return "" if math.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def heading(column: str) -> str:
    if column == "p_holm_run":
        return "p (Holm, whole run)"
    return " ".join(_WORDS.get(word, word) for word in column.split("_"))


def number(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"


def parameter_value(column: str, cell: float | str | None) -> str:
    if isinstance(cell, str):
        return plain(cell)
    return "all" if column == "target_scans" and cell == 0 else "" if cell is None else number(cell)


def _cells(table: pd.DataFrame, column: str) -> Iterable[str]:
    values: list[Any] = table[column].tolist()
    if f"{column}_low" in table:
        ends = zip(values, table[f"{column}_low"].tolist(), table[f"{column}_high"].tolist(), strict=True)
        return (bracketed(*three, signed=column.endswith("_diff"), write=writer(column)) for three in ends)
    if column == "differs":  # empty where nothing was tested
        values = table[column].astype(object).where(table["p"].notna()).tolist()
    if column == "split":
        return (
            f"{name} (leaky)" if leaky else name for name, leaky in zip(values, table["leaky"], strict=True)
        )
    if not pd.api.types.is_numeric_dtype(table[column]) or pd.api.types.is_bool_dtype(table[column]):
        words = {value: plain(value) for value in set(values) if isinstance(value, str)}
        return (
            ("yes" if value else "no") if isinstance(value, bool) else words.get(value, "")
            for value in values
        )
    if column.split("_")[0] == "p":
        return map(p_value, values)
    if column.split("_")[-1] in _FRACTIONS | _IN_UNITS:
        return map(writer(column), values)
    return map(number, values)


def readable(
    table: pd.DataFrame, parameters: Collection[str], leave_out: Iterable[str] = ()
) -> dict[str, list[str]]:
    """Cells by heading. A value shares a cell with its interval, and columns with nothing in them go.

    `parameters` are columns that a user may have named, so their names say nothing of what they hold.
    """
    hidden, cells = {"leaky", *leave_out}, {}
    for name in (name for name in table if name not in hidden):
        if name in parameters:
            cells[name.replace("_", " ")] = [parameter_value(name, cell) for cell in table[name].tolist()]
        elif not name.endswith(("_low", "_high")):
            cells[heading(name)] = list(_cells(table, name))
    return {name: own for name, own in cells.items() if any(own) or not own}


def escaped_rows(table: Cells, escape: Callable[[str], str]) -> list[Sequence[str]]:
    """The headings first."""
    columns = []
    for heading, column in table.items():
        escaped = {cell: escape(cell) for cell in {heading, *column}}
        columns.append([escaped[cell] for cell in (heading, *column)])
    return list(zip(*columns, strict=True))


def credits(table: pd.DataFrame) -> list[str]:
    sources = dict.fromkeys(filter(None, table.get("published_in", ())))
    return [f"Published figures are from {'; '.join(sources)}, on the authors' own data."] if sources else []


def who_saw_the_target(study: Study) -> str:
    """Empty unless some variant generalises, since only then is the target kept from the crop and from selection."""
    if not study.generalises:
        return ""
    variants = list(map(study.variant_named, study.variants))
    seeing, blind = (
        ", ".join(own.name for own in variants if own.adapts == adapts) for adapts in (True, False)
    )
    return f"{seeing} trained with unlabelled target scans. " * bool(seeing) + f"{blind} saw no target scan."
