"""The summary's own tables, for the sections that set variants, transfers and splits side by side."""

import pandas as pd

from ad2a.data.settings import POOLED, sides_of
from ad2a.report.page.run import Run


def variants(run: Run) -> dict[str, pd.DataFrame]:
    return {name: run.numbered(run.summary.tables[name]) for name in ("pairs", "effects", "ensembles")}


def transfers(run: Run) -> list[list[str]]:
    """Each group's source and target."""
    return [[" + ".join(side) or POOLED for side in sides_of(group.key["transfer"])] for group in run.groups]


def splits(run: Run) -> dict[str, pd.DataFrame]:
    return {"audit": run.numbered(run.results.audit), "leakage": run.numbered(run.summary.leakage)}
