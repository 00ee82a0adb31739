"""Small studies, and ways to run them: in this process one job at a time, or through the command line."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import tomlkit

from ad2a.runs.folder import RunFolder
from ad2a.study import Study
from ad2a.trials.job import WorkerContext
from ad2a.trials.worker import perform
from search import driver
from search.choosing.queue import Queue
from search.running.in_process import InProcess
from search.start import begin_run, check_inputs

ROOT = Path(__file__).resolve().parents[2]
CLI = [sys.executable, str(ROOT / "cli.py")]
TINY = {
    "tasks": ["AD vs CN"],
    "transfers": ["site-A -> site-B"],
    "seeds": [0],
    "model": {"channels": [4, 8]},
    "train": {
        "recipe": "paper",
        "epochs": 5,
        "pretrain_epochs": 1,
        "batch_size": 4,
        "learning_rate": 0.003,
        "precision": "float32",
    },
    "search": {"trials": 8},
}


def serially(experiment, out, cohort=None, work=perform, console=None):
    """The real driver, without Ray and without the report."""
    return driver.run(experiment, out, None, console, cohort, executor=InProcess(work), report=False).results


def open_queue(experiment, out, cohort=None):
    """For tests that take and finish the jobs themselves."""
    inputs = check_inputs(experiment, RunFolder(out), cohort)
    info, lanes = begin_run(inputs, lambda _: None)
    inputs.folder.write_info(info.model_copy(update={"precision": "float32"}))
    context = WorkerContext(out, inputs.cohort.store and inputs.cohort.store.path)
    return Queue(inputs.planner("float32"), inputs.folder, lanes, experiment.reused), context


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
