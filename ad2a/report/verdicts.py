"""What a comparison shows, in the words that the terminal, the tables and the page share."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from ad2a.evaluation.statistics import LEVEL
from ad2a.report.cells import in_units
from ad2a.runs.records import RunInfo
from ad2a.tasks import TaskKind

GAIN = "a gain beyond noise"
SMALL_GAIN = "a gain too small to be worth having"
LOSS = "a loss beyond noise"
NO_GAIN = "no gain worth having"
NOISE = "cannot be told from noise"
UNKNOWN = "unknown with one seed"
BEFORE, AFTERWARDS = "named before training", "named afterwards"
# A gain is worth having if it is this share of the way from a guess to a perfect score: 0.02 in AUC.
WORTHWHILE_SHARE = 0.04


def judged(table: pd.DataFrame, corrected: str, kind: TaskKind, seeds: int) -> pd.DataFrame:
    """The table with `differs` and `verdict`, after its column of `corrected` p-values."""
    value, low, high = (kind.sign * table[f"{kind.headline}_diff{end}"] for end in ("", "_low", "_high"))
    differs = (table[corrected] < LEVEL) & (seeds > 1)
    small = np.maximum(low, high) < table[f"worthwhile_{kind.headline}"]
    first_that_holds = {
        "": table[corrected].isna(),
        UNKNOWN: np.full(len(table), seeds == 1),
        LOSS: differs & (value < 0),
        SMALL_GAIN: differs & small,
        GAIN: differs,
        NO_GAIN: small,
    }
    verdict = np.select(list(first_that_holds.values()), list(first_that_holds), NOISE)
    table, at = table.copy(), list(table).index(corrected) + 1
    table.insert(at, "verdict", verdict.astype(object))
    table.insert(at, "differs", differs)
    return table


def of_the_primary(pairs: pd.DataFrame) -> str:
    """In a sentence, its pairs in one setting or over settings."""
    clauses = {
        GAIN: "is better than",
        SMALL_GAIN: "is better, by too little to be worth having, than",
        LOSS: "is worse than",
        NO_GAIN: "has no gain worth having over",
        NOISE: "cannot be told from",
    }
    others = {words: pairs["other"][pairs["verdict"] == verdict] for verdict, words in clauses.items()}
    said = [f"{words} {', '.join(names)}" for words, names in others.items() if len(names)]
    return f"{pairs['variant'].iloc[0]} {'; it '.join(said)}." if said else ""


def when_named(info: RunInfo) -> str:
    """Empty if the study has no primary variant."""
    if not info.study.primary:
        return ""
    return BEFORE if info.study.primary == info.primary_before_training else AFTERWARDS


def primary_note(info: RunInfo) -> str:
    name, when = info.study.primary, when_named(info)
    doubt = " Its results may have suggested it, which no correction allows for." * (when == AFTERWARDS)
    family = "Its comparisons with the other variants are corrected among themselves."
    return f"The primary variant, {name}, was {when}. {family}{doubt}" if name else ""


def worth(amounts: Iterable[float], kind: TaskKind) -> str:
    """As in "0.02 in AUC". Empty if no setting has been scored."""
    if not (known := [amount for amount in amounts if np.isfinite(amount)]):
        return ""
    ends = (f"{end:g}" if kind.has_classes else in_units(end) for end in (min(known), max(known)))
    return f"{' to '.join(dict.fromkeys(ends))} in {kind.headline_label}"


def worth_note(kind: TaskKind, *tables: pd.DataFrame) -> str:
    """Empty unless some verdict rests on it."""
    column = f"worthwhile_{kind.headline}"
    amounts = [own for table in tables for own in table[column][table["verdict"].isin([NO_GAIN, SMALL_GAIN])]]
    rule = f"A gain is not worth having if its 95% interval rules out as much as {worth(amounts, kind)}."
    return rule * bool(amounts)


def notes(info: RunInfo, *tables: pd.DataFrame) -> list[str]:
    """What a reader of these tables' verdicts must know."""
    return list(filter(None, [primary_note(info), worth_note(info.study.kind, *tables)]))
