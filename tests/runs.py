"""Small studies, and ways to run them: in this process one job at a time, or through the command line."""

import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import tomlkit

from ad2a.data.cohort import load_cohort
from ad2a.runs.continuation import begin, continued, describe_run
from ad2a.runs.folder import RunFolder
from ad2a.runs.records import Progress
from ad2a.runs.results import Results
from ad2a.study import Study
from ad2a.trials.job import Site
from ad2a.trials.plan import Planner
from ad2a.trials.worker import perform
from search.queue import Queue

ROOT = Path(__file__).resolve().parents[1]
CLI = [sys.executable, str(ROOT / "cli.py")]
TINY = {
    "tasks": ["AD vs CN"],
    "transfers": ["site-A -> site-B"],
    "seeds": [0],
    "model": {"channels": [4, 8]},
    "train": {
        "epochs": 5,
        "pretrain_epochs": 1,
        "batch_size": 4,
        "learning_rate": 0.003,
        "precision": "float32",
    },
    "search": {"trials": 8},
}


def keys(manifest, **changes):
    merged = TINY | {"manifest": str(manifest)}
    for key, value in changes.items():
        merged[key] = merged.get(key, {}) | value if isinstance(value, dict) else value
    return merged


def study(manifest, **changes):
    return Study.model_validate(keys(manifest, **changes))


def study_file(folder, manifest, **changes):
    path = Path(folder) / "study.toml"
    path.write_text(tomlkit.dumps(keys(manifest, **changes)))
    return path


def edited(manifest, out, change):
    """A copy of a manifest that `change` has altered, with its scans left where they are."""
    table = pd.read_csv(manifest, dtype=str, keep_default_na=False)
    table["path"] = [str(manifest.parent / path) for path in table["path"]]
    changed = change(table)
    (table if changed is None else changed).to_csv(out, index=False)
    return out


def open_queue(experiment, out, cohort=None):
    folder = RunFolder(Path(out))
    cohort = cohort or load_cohort(experiment.study, folder.path.parent)
    info = continued(folder, describe_run(experiment.command, experiment.study, cohort), cohort)
    begin(folder, info, cohort)
    planner = Planner(experiment.study, cohort, "float32")
    site = Site(folder.path, cohort.store and cohort.store.path, weights=cohort.imagenet)
    return Queue(planner, folder, experiment.lanes(folder.journal), experiment.donor), site


def serially(experiment, out, cohort=None, work=perform):
    """The product's queue, workers' code and files, with a plain loop in the place of Ray."""
    queue, site = open_queue(experiment, out, cohort)
    while job := queue.next_job():
        queue.finish(job, work(job, site))
    empty = {"elapsed": 0, "planned": 0, "counts": {}, "running": 0, "slots": 1, "epochs": 0, "best": {}}
    queue.folder.write_progress(
        Progress(state="finished", host="", updated=time.time(), seconds_left=None, **empty)
    )
    return Results(out)


def cli(*arguments, **options):
    return subprocess.run(
        [*CLI, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options
    )


def all_probabilities(results):
    return {
        (trial, *key): array.tobytes()
        for trial, scores in results.scores.items()
        for key, array in scores.probabilities.items()
    }
