"""The trial table, and the compute that the trials used and saved."""

import re
from typing import Any

import pandas as pd

from ad2a.report.page.run import Run

# An error's own text can name a file, a host or a subject, so only what matches here is shown.
SAFE_REASON = re.compile(
    r"diverged in epoch \d+|out of memory|another of its seeds failed|its worker died"
    r"|[A-Z][A-Za-z]*(Error|Exception)(?=:)"
)


def kind_of_failure(reason: str) -> str:
    return found[0] if (found := SAFE_REASON.match(reason)) else "an error" if reason else ""


def trials(run: Run) -> pd.DataFrame:
    table = run.numbered(run.results.trials)
    return table.assign(reason=table["reason"].map(kind_of_failure))


def compute(run: Run) -> dict[str, Any]:
    seconds = run.results.trials.groupby(["variant", "state"], as_index=False)["seconds"].sum()
    return {"totals": run.results.compute, "seconds": seconds, "hardware": run.results.info.hardware}
