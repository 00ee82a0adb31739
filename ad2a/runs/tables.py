"""splits.csv, trials.csv, combined.csv and predictions.csv, derived from a run's records."""

from dataclasses import asdict

import numpy as np
import pandas as pd

from ad2a.data.splits import DROPPED, ROLES, UNUSED, Splits
from ad2a.data.tables import write_table
from ad2a.runs.folder import RunFolder
from ad2a.runs.results import Results


def write_splits(folder: RunFolder, scans: pd.DataFrame, splits: Splits, audit: pd.DataFrame) -> None:
    used = {key: np.flatnonzero(~np.isin(split.roles, (UNUSED, DROPPED))) for key, split in splits.items()}
    owners = pd.DataFrame([{**asdict(setting), "seed": seed} for setting, seed in splits])
    table = _joined(owners, list(used.values()), scans[["path", "subject", "visit", "domain", "label"]])
    roles = np.concatenate([splits[key].roles[rows] for key, rows in used.items()])
    write_table(table.assign(role=pd.Categorical.from_codes(roles, ROLES)), folder.csv("splits"))
    write_table(audit, folder.csv("audit"))


def write_trials(results: Results, out: RunFolder | None = None) -> None:
    folder = out or results.folder
    write_table(results.trials, folder.csv("trials"))
    write_table(results.combined_trials, folder.csv("combined"))
    write_table(predictions(results), folder.csv("predictions"))


def predictions(results: Results) -> pd.DataFrame:
    """One row for each scan of each complete trial, and of a selected ensemble or average.

    A class outside a trial's task has no probability. A regression has `true` and `predicted` instead.
    """
    classes = list(
        dict.fromkeys(name for setting in results.study.all_settings() for name in setting.classes)
    )
    chosen = set(results.chosen.values())
    selected = {trial: record for trial, record in results.derived.items() if record.config in chosen}
    parts = [
        (trial, role, results.predictions(trial, role))
        for trial, record in (results.records | selected).items()
        if record.state == "complete"
        for role in ROLES
        if (role, results.scores[trial].epoch) in results.scores[trial].probabilities
    ]
    owners = pd.DataFrame([part[:2] for part in parts], columns=["trial", "role"])
    table = _joined(
        owners, [own.rows for *_, own in parts], results.cohort[["path", "subject", "visit", "label"]]
    )
    probabilities, start = np.full((len(table), len(classes)), np.nan, np.float32), 0
    for trial, _, own in parts:
        columns = [classes.index(name) for name in results.record(trial).setting.classes]
        probabilities[start : start + len(own.rows), columns] = own.probabilities
        start += len(own.rows)
    table = table[["trial", "path", "subject", "visit", "role", "label"]]
    if results.kind.has_classes:
        return table.join(pd.DataFrame(probabilities, columns=[f"p_{name}" for name in classes]))
    truth = np.concatenate([np.zeros(0), *(own.labels for *_, own in parts)])
    return table.assign(true=truth, predicted=np.nansum(probabilities, axis=1))


def _joined(owners: pd.DataFrame, rows: list[np.ndarray], scans: pd.DataFrame) -> pd.DataFrame:
    """Each owner's row beside each of its scans. Text is kept as categories, as it repeats so often."""
    left = np.repeat(np.arange(len(owners)), [len(own) for own in rows])
    right = np.concatenate([np.zeros(0, int), *rows])
    sides = [
        table.astype("category").take(at).reset_index(drop=True)
        for table, at in ((owners, left), (scans, right))
    ]
    return pd.concat(sides, axis=1)
