"""What each selector would have picked, among all variants and within each, and what that cost."""

from typing import Any

import pandas as pd

from ad2a.evaluation.selectors import MEANINGS
from ad2a.report.page import words
from ad2a.report.page.points import LANE
from ad2a.report.page.run import Run

AT_RANDOM = "random"


def selectors(run: Run) -> dict[str, Any]:
    picks = run.numbered(run.results.picks)
    names = list(picks["selector"].unique())
    return {
        "picks": _with_regret(run, picks, LANE),
        "overall": _with_regret(run, _overall_picks(run, names, list(picks)), ["group", "fold"]),
        "names": {name: words.selector(name) for name in names} | {AT_RANDOM: "a pick at random"},
        "meanings": {name: MEANINGS.get(name, "") for name in names},
        "used": run.study.search.select,
    }


def _overall_picks(run: Run, names: list[str], columns: list[str]) -> pd.DataFrame:
    chosen = [
        (name, config)
        for name in names
        for (_, variant), config in run.results.choose(name).items()
        if variant is None
    ]
    picks = pd.DataFrame(chosen, columns=["selector", "config"]).astype(str)
    table = run.numbered(run.results.with_combined).set_index("config")
    return picks.join(table, on="config").reindex(columns=columns)


def _with_regret(run: Run, picks: pd.DataFrame, among: list[str]) -> pd.DataFrame:
    """The picks that had more than one candidate, and beside them the mean of a pick at random."""
    kind, score = run.results.kind, run.results.kind.target_score
    eligible = run.configurations[run.configurations["eligible"]]
    pools = eligible.groupby(among)[score].agg(**{"candidates": "size", score: "mean", "oracle": kind.best})
    pools = pools[pools["candidates"] > 1]
    picks = picks.join(pools[["candidates", "oracle"]], on=among, how="inner")
    picks["members"] = [len(run.results.members(config)) for config in picks["config"]]
    picks = pd.concat([picks, pools.assign(selector=AT_RANDOM).reset_index()], ignore_index=True)
    return picks.assign(regret=kind.sign * (picks["oracle"] - picks[score])).drop(columns="oracle")
