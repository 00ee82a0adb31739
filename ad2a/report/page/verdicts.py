"""The first screen's words and tables on the primary variant and on means over settings, and the paper's table."""

from typing import NamedTuple

import pandas as pd

from ad2a.report import cells, paper_table, verdicts
from ad2a.report.export import details
from ad2a.report.formats import html
from ad2a.report.page import words
from ad2a.report.page.run import Run
from ad2a.report.summary import asked

TONES = {verdicts.GAIN: "gain", verdicts.SMALL_GAIN: "gain", verdicts.LOSS: "loss"}
LISTED = 12  # comparisons in a table that is shown without a click


class Card(NamedTuple):
    name: str
    title: str
    table: str  # HTML
    folded: bool = False


def _judged(run: Run, table: pd.DataFrame) -> pd.DataFrame:
    """Without leaky splits, unless the run has no other."""
    table = table[table["verdict"] != ""]
    return table if all(group.leaky for group in run.groups) else table[~table["leaky"]]


def primary_findings(run: Run) -> tuple[str, str] | None:
    """The headline and its detail, if a primary variant has been compared."""
    name, summary = run.study.primary, run.summary
    each, means = (_judged(run, asked(own, run.study)) for own in (summary.pairs, summary.over_settings))
    if not name or each.empty or len(run.study.seeds) == 1:
        return None
    beyond = f"{each['differs'].sum()} of its {words.count(len(each), 'comparison')}"
    named = f"It was {verdicts.when_named(run.results.info)}."
    rows = each if means.empty else means
    if rows["other"].duplicated().any():  # settings that share no unit or split have no mean
        return f"{name} is beyond noise in {beyond}.", named
    counts = {
        "better": rows["verdict"].isin([verdicts.GAIN, verdicts.SMALL_GAIN]).sum(),
        "worse": (rows["verdict"] == verdicts.LOSS).sum(),
    }
    if found := [f"{word} than {count}" for word, count in counts.items() if count]:
        headline = f"{name} is {' and '.join(found)} of {words.count(len(rows), 'other variant')}."
    elif (rows["verdict"] == verdicts.NO_GAIN).all():
        headline = f"{name} has no gain worth having."
    else:
        headline = f"{name} cannot be shown to be better than any other variant."
    if means.empty:
        return headline, f"{verdicts.of_the_primary(rows)} {named}"
    detail = f"{verdicts.of_the_primary(rows)} {named} Beyond noise in single settings: {beyond}."
    return f"Over {means['settings'].max()} settings, {headline}", detail


def mean_findings(run: Run) -> tuple[str, str] | None:
    """For a run in which no single setting shows a difference."""
    means = _judged(run, run.summary.over_settings)
    if not (differing := int(means["differs"].sum())):
        return None
    return (
        f"Over settings, {differing} of {words.count(len(means), 'pair')} of variants can be told apart.",
        "No single setting shows it. See the mean over settings, below.",
    )


def _card(run: Run, name: str, title: str, table: pd.DataFrame, *notes: str) -> list[Card]:
    kind = run.results.kind
    if (table := table[table["verdict"] != ""]).empty:
        return []
    steady = [
        own for own in ("task", "transfer", "split") if table[own].nunique() == 1 and not table["leaky"].any()
    ]
    shown = cells.readable(table, (), [*details(kind), *steady, *["p_holm"] * ("p_holm_run" in table)])
    notes = (cells.units(kind), *notes, *verdicts.notes(run.results.info, table))
    return [Card(name, title, html.detailed(shown, notes), len(table) > LISTED)]


def cards(run: Run) -> list[Card]:
    summary, primary, scores = run.summary, run.study.primary, paper_table.of_run(run.results, run.summary)
    pairs = summary.pairs[summary.pairs["primary"] != ""]
    return [
        *_card(run, "over-settings", "Mean over settings", summary.over_settings, cells.OVER_SETTINGS),
        *_card(run, "primary", f"{primary} against each other variant", pairs),
        *([Card("paper", "The table for a paper (tables/paper.tex)", html.paper(scores))] if scores else ()),
    ]
