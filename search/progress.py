"""Measuring a run's progress, and showing it: live in a terminal, or as plain lines in a log."""

import contextlib
import socket
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.live import Live

from ad2a.runs.records import Progress
from ad2a.runs.status import headline, panel
from ad2a.study_parameters import written_values
from ad2a.training.stage import Stage
from ad2a.trials.plan import Configuration
from search.choosing.queue import Queue
from search.choosing.workload import Workload, passes

REFRESH, HEARTBEAT, LINE = 1, 5, 30  # seconds between displays, writes of progress.json, and plain lines


class Monitor:
    def __init__(self, queue: Queue, workload: Workload, console: Console) -> None:
        self.queue, self.workload, self.console = queue, workload, console
        self.live = Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        self.started, self.slots = time.time(), 0
        self.earlier_seconds = before.elapsed if (before := queue.folder.read_progress()) else 0.0
        self._due = dict.fromkeys((REFRESH, HEARTBEAT, LINE), 0.0)
        self._epochs: dict[str, int] = {}
        self._cost = 0.0
        self._expected = workload.cost + workload.fits
        self._curves = None
        self._count()
        if queue.planner.study.track:
            from ad2a.runs.tracking import Curves  # tensorboardX is slow to import

            self._curves = Curves(queue.folder, queue.planner.study)
        self._inherited = self._done()

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        with self.live if self.console.is_terminal else contextlib.nullcontext():
            yield

    def tick(self) -> None:
        if not self._is_due(REFRESH):
            return
        progress = self.measure("running")
        if self._is_due(HEARTBEAT):
            self.queue.folder.write_progress(progress)
        if self.console.is_terminal:
            self.live.update(panel(progress), refresh=True)
        elif self._is_due(LINE):
            self.console.print(headline(progress), soft_wrap=True)

    def _is_due(self, period: int) -> bool:
        if due := time.time() >= self._due[period]:
            self._due[period] = time.time() + period
        return due

    def _count(self, goes_on: bool = True) -> None:
        """Read again the history of each stage that has been worked on."""
        running = {job.work.key: job.work for job in self.queue.running if isinstance(job.work, Stage)}
        touched, self.queue.touched = self.queue.touched | running, {}
        advanced = []
        for key, stage in touched.items():
            epochs = len(self.queue.folder.read_history(key).epochs)
            if gained := epochs - self._epochs.get(key, 0):
                self._cost += gained * passes(stage)
                advanced.append(key)
            self._epochs[key] = epochs
        if self._curves:
            self._curves.update(self.queue.states, advanced, running if goes_on else ())

    def _done(self) -> float:
        return self._cost + self.queue.fits

    def measure(self, state: Any, message: str = "") -> Progress:
        self._count(state == "running")
        elapsed, gained = time.time() - self.started, self._done() - self._inherited
        # Pruning may spare more than was expected, so what is running sets a floor.
        owed = sum(
            (min(job.until, job.work.end) - job.work.start - self._epochs[job.work.key]) * passes(job.work)
            for job in self.queue.running
            if isinstance(job.work, Stage)
        )
        left = max(self._expected - self._done(), owed) * elapsed / gained if gained > 0 else None
        return Progress(
            state=state,
            host=socket.gethostname(),
            updated=time.time(),
            elapsed=self.earlier_seconds + elapsed,
            planned=self.workload.trials,
            counts=Counter(self.queue.states.values()),
            running=len(self.queue.running) + len(self.queue.closing.running) if state == "running" else 0,
            slots=self.slots,
            epochs=sum(self._epochs.values()),
            seconds_left=left if state == "running" else None,
            best={str(setting): self._describe(*best) for setting, best in self.queue.best.items()},
            message=message,
        )

    def _describe(self, value: float, configuration: Configuration) -> str:
        study, variant = self.queue.planner.study, configuration.variant
        own = study.values(variant, configuration.parameters)
        values = written_values({name: own[name] for name in study.space(variant)}, 3)
        if study.search.objective in (study.kind.source_score, study.kind.labelled_selector):
            value *= study.kind.sign  # an objective is higher where an error is lower
        return f"{study.search.objective} {value:.3f}: {variant.name} {values}".rstrip()
