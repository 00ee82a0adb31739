"""Deriving a run's tables and its page from its records."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.text import Text

from ad2a.errors import InputError
from ad2a.report.destination import claim
from ad2a.report.ensembles import Deciding
from ad2a.report.export import write_tables
from ad2a.report.page import write_page
from ad2a.report.summary import summarise
from ad2a.report.terminal import print_summary
from ad2a.runs.folder import RunFolder
from ad2a.runs.results import Results
from ad2a.runs.status import SILENCE
from ad2a.runs.tables import write_splits, write_trials


def _destination(run: RunFolder, out: Path | str | None) -> RunFolder:
    if out is not None and Path(out).resolve() != run.path.resolve():
        return claim(out, "report")
    if not os.access(run.path, os.W_OK):
        raise InputError(f"{run.path} is read-only. Name another folder for its report with --out.")
    return run


def publish(
    path: Path | str,
    console: Console | None = None,
    deciding: Deciding | None = None,
    out: Path | str | None = None,
) -> Results:
    """Write the CSV files, tables/ and report.html: into the run, or into `out` and nothing into the run."""
    results = Results(path)
    summary = summarise(results, deciding)
    folder = _destination(results.folder, out)
    write_splits(folder, results.cohort, results.splits, results.audit)
    write_trials(results, folder)
    write_tables(results, summary, folder)
    write_page(results, summary, folder)
    if console:
        print_summary(results, summary, console, folder)
        if results.damage:
            console.print(Text(results.damage), soft_wrap=True)
    return results


def watch(
    path: Path | str, every: float = 15, deciding: Deciding | None = None, out: Path | str | None = None
) -> Iterator[Results]:
    """Publish again and again, until the run's driver is gone."""
    while True:
        started, progress = time.time(), RunFolder(Path(path)).read_progress()
        yield publish(path, None, deciding, out)
        if progress and (progress.state != "running" or started - progress.updated > SILENCE):
            return
        time.sleep(max(every, 4 * (time.time() - started)))  # leaves the machine to the run
