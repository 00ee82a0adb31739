"""Comparing runs that tested the same people."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from ad2a.errors import InputError
from ad2a.report.compare.measure import Comparison, measure
from ad2a.report.compare.show import print_comparison, write_files
from ad2a.report.destination import claim
from ad2a.runs.results import Results


def _named(runs: Sequence[Path | str]) -> dict[str, Results]:
    """By their folders' names, with a number where those are alike."""
    if isinstance(runs, str | os.PathLike) or len(runs) < 2:
        raise InputError("compare takes two or more runs. The others are set against the first.")
    paths = [Path(run).resolve() for run in runs]
    if twice := [path for path, count in Counter(paths).items() if count > 1]:
        raise InputError(f"{twice[0]} is given twice.")
    names = [path.name for path in paths]
    if len(set(names)) < len(names):
        names = [f"{number}: {name}" for number, name in enumerate(names, 1)]
    return {name: Results(run) for name, run in zip(names, runs, strict=True)}


def compare(
    runs: Sequence[Path | str], out: Path | str | None = None, console: Console | None = None
) -> Comparison:
    """Set each later run against the first. `out` gets tables/ and report.html. No run is changed."""
    found = measure(_named(runs))
    if out is not None:
        write_files(found, claim(out, "compare"))
    if console:
        print_comparison(found, console)
    return found
