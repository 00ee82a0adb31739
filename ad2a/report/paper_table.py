"""The table that papers print: a row for each variant, and a column for each setting."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from ad2a.data.settings import OTHERS, POOLED, sides_of
from ad2a.report import cells, verdicts
from ad2a.report.summary import Summary
from ad2a.runs.results import Results
from ad2a.tasks import TaskKind

Spread = Literal["sd", "interval"]  # what stands beside a mean
KEY = ["task", "transfer", "split", "leaky"]
MARKS = {verdicts.GAIN: "*", verdicts.LOSS: "†", verdicts.NO_GAIN: "‡", verdicts.SMALL_GAIN: "*‡"}
INCOMPLETE = "§"
LONGEST = 32  # letters of a transfer that heads one of several columns


class Cell(NamedTuple):
    mean: str = ""
    sd: str = ""  # with its ±
    interval: str = ""
    best: bool = False
    marks: str = ""


class Column(NamedTuple):
    above: str  # a heading that its neighbours may share
    heading: str
    cells: Sequence[Cell]


@dataclass(frozen=True)
class PaperTable:
    names: list[str]  # of the rows
    columns: list[Column]
    numbers: pd.DataFrame  # a row for each cell
    subject: str
    legend: list[str]
    corner: str = "Variant"
    sections: Mapping[int, str] = field(default_factory=dict)  # by row, a heading that begins above it

    def turned(self) -> "PaperTable":
        """With a row for each setting, which takes less room where those outnumber the variants."""
        above = [column.above for column in self.columns]
        return replace(
            self,
            names=[column.heading for column in self.columns],
            columns=[Column("", *row) for row in self.rows],
            corner="",
            sections={at: text for at, text in enumerate(above) if not at or text != above[at - 1]},
        )

    def notes(self, *spreads: Spread) -> list[str]:
        words = {
            "sd": "± the standard deviation over seeds",
            "interval": "with its 95% interval over people and seeds",
        }
        shown = [
            words[spread]
            for spread in spreads
            if any(getattr(cell, spread) for column in self.columns for cell in column.cells)
        ]
        mean = " ".join(["the mean", *[", and ".join(shown)] * bool(shown)])
        return [f"{self.subject}: {mean}. The best mean is in bold.", *self.legend]

    def blocks(self, most: int) -> list["PaperTable"]:
        """As few parts as have at most so many columns, of like widths."""
        places = np.array_split(range(len(self.columns)), math.ceil(len(self.columns) / most))
        return [replace(self, columns=[self.columns[at] for at in own]) for own in places]

    @property
    def spans(self) -> list[tuple[str, int]]:
        """Each upper heading, and how many columns it covers."""
        above = groupby(column.above for column in self.columns)
        return [(text, len(list(own))) for text, own in above if text]

    @property
    def rows(self) -> list[tuple[str, tuple[Cell, ...]]]:
        return list(
            zip(self.names, zip(*(column.cells for column in self.columns), strict=True), strict=True)
        )


def _cells(scores: pd.DataFrame, metric: str, kind: TaskKind) -> dict[str, Cell]:
    """One column, by variant. Means that look alike are all the best."""
    scores = scores.dropna(subset=metric)
    places = len(cells.in_units(scores[metric].max(), digits=2).partition(".")[2])

    def write(value: float) -> str:
        return cells.percent(value) if kind.has_classes else f"{value:z.{places}f}"

    def cell(row: dict[Any, Any]) -> Cell:
        mean, sd, low, high = (row[metric + end] for end in ("", "_sd", "_low", "_high"))
        return Cell(
            write(mean),
            "" if math.isnan(sd) else f"± {write(sd)}",
            "" if math.isnan(low) else f"[{write(low)}, {write(high)}]",
            len(scores) > 1 and write(mean) == write(scores[metric].agg(kind.best)),
            MARKS.get(row["verdict"], "") * (metric == kind.headline) + INCOMPLETE * (not row["complete"]),
        )

    return {row["variant"]: cell(row) for row in scores.to_dict("records")}


def _numbered_domains(transfers: Collection[str]) -> dict[str, str]:
    """A short name for each domain, if the transfers' own would fill the page."""
    if len(transfers) == 1 or max(map(len, transfers)) <= LONGEST:
        return {}
    domains = dict.fromkeys(
        name for own in transfers for side in sides_of(own) for name in side if name != OTHERS
    )
    return {name: f"D{number}" for number, name in enumerate(domains, 1)}


def _short(transfer: str, domains: Mapping[str, str]) -> str:
    sides = [" + ".join(domains.get(name, name) for name in side) for side in sides_of(transfer)]
    return " → ".join(sides) if all(sides) else transfer


def paper_table(
    scores: pd.DataFrame,
    means: pd.DataFrame,
    kind: TaskKind,
    meanings: Mapping[str, str],
    notes: Sequence[str],
) -> PaperTable | None:
    """`scores` has a row for each variant in each setting, with its `verdict` and whether it is `complete`.

    `means` has such rows over settings. `meanings` says what a gain, a loss and no gain mean in this table.
    A run of one setting has room for further metrics. None if nothing has a score.
    """
    score = kind.headline
    if (scores := scores.dropna(subset=score)).empty:
        return None
    names = list(dict.fromkeys(scores["variant"]))
    whole = scores.groupby(["split", "variant"])["complete"].all()
    means = means.join(whole, on=["split", "variant"])
    table = pd.concat([scores.assign(settings=1), *[means] * (not means.empty)], ignore_index=True)
    # A mean follows the settings that it is over.
    ranks = {name: pd.factorize(table[name])[0] for name in ("split", "task")}
    table = table.iloc[np.lexsort((ranks["task"], ranks["split"]))]
    settings = list(table.groupby(KEY, sort=False))
    splits = table["split"].nunique() > 1 or bool(table["leaky"].any())
    domains, columns = _numbered_domains(scores["transfer"].unique()), []
    for (task, transfer, split, leaky), own in settings:
        above = task + f", {split} split{' (leaky)' if leaky else ''}" * splits
        heading = _short(transfer, domains) if (count := own["settings"].max()) == 1 else f"Mean of {count}"
        headings = {score: heading}
        if len(settings) == 1:
            above, headings = f"{above}, {heading}", {name: kind.metrics[name].label for name in kind.paired}
        for metric, heading in headings.items():
            found = _cells(own, metric, kind)
            columns.append(Column(above, heading, [found.get(name, Cell()) for name in names]))

    unit = "in percent" if kind.has_classes else "in the target's unit"
    subject = f"Test {'scores' if len(settings) == 1 else kind.headline_label} {unit}"
    used = "".join(cell.marks for column in columns for cell in column.cells)
    legend = ["; ".join(f"{short}: {name}" for name, short in domains.items()) + "."] * bool(domains)
    legend += [f"{MARKS[verdict]} {text}" for verdict, text in meanings.items() if MARKS[verdict] in used]
    legend += [f"{INCOMPLETE} Not all folds have a result."] * (INCOMPLETE in used)
    legend += [cells.OVER_SETTINGS] * (not means.empty) + [cells.LEAKY] * bool(table["leaky"].any())
    numbers = table[[*KEY, "settings", "variant", *(score + end for end in ("", "_sd", "_low", "_high"))]]
    best = table[score] == table.groupby(KEY)[score].transform(kind.best)
    numbers = numbers.assign(best=best).join(table[["comparison", "verdict", "complete"]])
    return PaperTable(names, columns, numbers, subject, [*legend, *notes])


def with_verdicts(scores: pd.DataFrame, pairs: pd.DataFrame, on: str) -> pd.DataFrame:
    """Each pair's verdict goes to the row of its `variant`, or of its `other`."""
    pairs = pairs.assign(comparison=pairs["variant"].astype(str) + " minus " + pairs["other"].astype(str))
    found = pairs.set_index([*KEY, on])[["comparison", "verdict"]]
    scores = scores.drop(columns="verdict", errors="ignore").join(found, on=[*KEY, "variant"])
    return scores.fillna({"comparison": "", "verdict": ""})


def meanings(first: str, second: str, amounts: pd.Series, kind: TaskKind) -> dict[str, str]:
    """Of the marks, where `first` is set against `second`."""
    return {
        verdicts.GAIN: f"{first} is better than {second} (paired test, Holm’s p < 0.05).",
        verdicts.LOSS: f"{first} is worse than {second} (paired test, Holm’s p < 0.05).",
        verdicts.NO_GAIN: f"{first} has no gain worth having ({verdicts.worth(amounts, kind)}) over {second}, "
        "by the 95% interval of the difference.",
    }


def of_run(results: Results, summary: Summary) -> PaperTable | None:
    """The marks set the primary variant against each other one, or else each variant against its control."""
    study, kind, variants = results.study, results.kind, summary.variants
    controls = {name: own for name, own in variants[["variant", "control"]].to_numpy() if own}

    def marked(scores: pd.DataFrame, pairs: pd.DataFrame) -> pd.DataFrame:
        if study.primary:
            return with_verdicts(scores, pairs[pairs["variant"] == study.primary], "other")
        return with_verdicts(scores, pairs[pairs["variant"].map(controls) == pairs["other"]], "variant")

    complete = variants["folds"] == np.where(variants["transfer"] == POOLED, study.folds, 1)
    sides = (study.primary, "this variant") if study.primary else ("This variant", "its control")
    against = "; ".join(f"{own} for {name}" for name, own in controls.items())
    notes = [
        verdicts.primary_note(results.info)
        or f"Each was tested against its control: {against}." * bool(against),
        *[cells.SYNTHETIC] * results.info.synthetic,
        *[cells.ONE_SEED] * (len(study.seeds) == 1),
    ]
    return paper_table(
        marked(variants.assign(complete=complete), summary.pairs),
        marked(summary.means, summary.over_settings),
        kind,
        meanings(*sides, summary.pairs[f"worthwhile_{kind.headline}"], kind),
        list(filter(None, notes)),
    )
