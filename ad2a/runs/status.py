"""A run's state in words, for the live display and for `status`."""

import time
from collections import Counter
from datetime import timedelta
from pathlib import Path

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ad2a.runs import repair
from ad2a.runs.folder import RunFolder
from ad2a.runs.records import Progress
from ad2a.runs.selected_values import selected_table
from ad2a.runs.selection import Selection

SILENCE = 90  # seconds without a heartbeat, after which a driver is taken to be gone
MOST_SETTINGS = 12


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def _ended(progress: Progress) -> int:
    return sum(count for state, count in progress.counts.items() if state != "unfinished")


def headline(progress: Progress) -> Text:
    counts = ", ".join(
        f"{progress.counts.get(state, 0)} {state}" for state in ("complete", "pruned", "failed")
    )
    parts = [f"{_ended(progress)}/{progress.planned} trials ({counts})", f"{progress.epochs} epochs"]
    if progress.state == "running":
        parts.append(f"{progress.running}/{progress.slots} slots busy")
    parts.append(f"{duration(progress.elapsed)} elapsed")
    if progress.seconds_left is not None:
        parts.append(f"about {duration(progress.seconds_left)} left")
    return Text(" · ".join(parts))


def panel(progress: Progress, most: int | None = MOST_SETTINGS) -> RenderableType:
    best = Table("setting", "best so far", box=None, pad_edge=False)
    for setting, choice in list(progress.best.items())[:most]:
        best.add_row(Text(setting), Text(choice))
    bar = ProgressBar(progress.planned, _ended(progress), width=60)
    return Group(headline(progress), bar, Text(), best if progress.best else Text())


def status(path: Path | str) -> RenderableType:
    """Reads the run folder and nothing else, so it works from any machine that sees the folder."""
    folder = RunFolder(Path(path))
    info, progress, records = folder.read_info(), folder.read_progress(), folder.read_trials()
    counts = Counter(record.state for record in records.values())
    damage = [Text(text)] if (text := repair.warning(folder, records)) else []
    if not progress:
        known = ", ".join(f"{count} {state}" for state, count in counts.items())
        state = f"its progress is not recorded. Its trials: {known}" if records else "no trial has started"
        return Group(Text(f"{info.command}: {state}."), *damage)
    selected = []
    if not damage:
        run = Selection(path)
        selected = selected_table(run)
        damage = [Text(run.unmade_note)] if progress.state == "finished" and run.unmade_note else []
    progress.counts = counts
    state = f"running on {progress.host}" if progress.state == "running" else progress.state
    if progress.state == "running" and (silence := time.time() - progress.updated) > SILENCE:
        state = f"no sign of the driver for {duration(silence)}. The same command resumes the run"
        progress.state, progress.seconds_left = "interrupted", None
    reasons = Counter(
        f"{record.variant}: {record.reason}" for record in records.values() if record.state == "failed"
    )
    lines = [progress.message] * bool(progress.message) + [
        f"{n} failed, {why}" for why, n in reasons.most_common(10)
    ]
    return Group(
        Text(f"{info.command}: {state}."), panel(progress, None), *selected, *map(Text, lines), *damage
    )
