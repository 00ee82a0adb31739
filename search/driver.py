"""A whole run, from a study to its report. A search and an ablation differ only in their lanes."""

import contextlib
import math
import signal
import socket
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import Console
from rich.text import Text

from ad2a.cohort.loading import Cohort
from ad2a.errors import InputError, Stopped
from ad2a.identity import digest
from ad2a.runs.folder import RunFolder
from ad2a.runs.records import Progress, RunInfo
from ad2a.runs.results import Results
from ad2a.study import Study
from ad2a.study_file import as_study
from ad2a.trials.job import WarmUp, WorkerContext
from ad2a.trials.plan import Planner
from search.choosing.lanes import Lane
from search.choosing.queue import Queue
from search.choosing.studies import budgets, search_lanes
from search.choosing.workload import estimate
from search.progress import Monitor
from search.running import dispatch
from search.running.in_process import InProcess
from search.running.slots import Allocation
from search.start import Experiment, Inputs, begin_run, check_inputs

WORKER_BYTES = 700 << 20  # Python, torch and Ray
RESUME = "The same command resumes the run."
Executor = dispatch.Dispatcher | InProcess


@dataclass(frozen=True)
class Resources:
    address: str | None = None  # of an existing cluster's head; otherwise Ray starts on this machine
    gpus_per_trial: float | None = None  # by default, from the largest model's measured memory
    cpus_per_trial: int | None = None
    time_limit: str | float | None = None  # seconds, or text such as 2h30m or 1:30:00

    def __post_init__(self) -> None:
        if self.gpus_per_trial is not None and not (
            self.gpus_per_trial == 0 or 0.01 <= self.gpus_per_trial <= 1
        ):
            raise InputError(f"--gpus-per-trial is 0, or from 0.01 to 1, but got {self.gpus_per_trial}.")
        if self.cpus_per_trial is not None and self.cpus_per_trial < 1:
            raise InputError(f"--cpus-per-trial is at least 1, but got {self.cpus_per_trial}.")
        if not self.seconds > 0:
            raise InputError(
                f"--time-limit is a time such as 90m, 2h30m or 1:30:00, but got {self.time_limit!r}."
            )

    @property
    def seconds(self) -> float:
        if self.time_limit is None:
            return math.inf
        try:
            return float(self.time_limit)
        except ValueError:
            return pd.to_timedelta(self.time_limit, errors="coerce").total_seconds()


@dataclass(frozen=True)
class Finished:
    results: Results
    exit_code: int  # 0 done or out of time, 1 trials failed, 130 or 143 interrupted

    @property
    def report(self) -> Path:
        return self.results.folder.report


def search(study: Study | Path | str) -> Experiment:
    study = as_study(study)
    study.require_feasible(sum(budgets(study).values()) * len(study.all_settings()))
    return Experiment(
        "search", study, lambda begun, folder, writes: search_lanes(begun, folder.journal if writes else None)
    )


def run(
    experiment: Experiment,
    out: Path | str,
    resources: Resources | None = None,
    console: Console | None = None,
    cohort: Cohort | None = None,
    executor: Executor | None = None,
    report: bool = True,
) -> Finished:
    """Start, resume or extend the run in `out`. `cohort` replaces the one that the study would load.

    `executor` is a dispatcher that the caller has started already, or an `InProcess` in the place of Ray.
    Without `report`, only the records are written.
    """
    started, folder = time.time(), RunFolder(Path(out).resolve())
    resources, console = resources or Resources(), console or Console(quiet=True)
    deadline = started + resources.seconds

    def tell(note: str) -> None:
        console.print(Text(note), soft_wrap=True)

    with contextlib.ExitStack() as stack:
        executor = executor or stack.enter_context(dispatch.dispatcher(resources.address))
        inputs = check_inputs(experiment, folder, cohort)
        for note in inputs.notes:
            tell(note)
        stack.enter_context(folder.locked())
        info, lanes = begin_run(inputs, tell)
        with _signals() as received:
            driver = _Driver(inputs, info, resources, console, deadline, received, report)
            try:
                progress = driver.train(lanes, executor)
            except BaseException as error:
                _record_stop(folder, error, console, report)
                raise
        folder.write_progress(progress)
        results = _publish(folder, console) if report else Results(folder.path)
    if progress.message:
        tell(progress.message)
    failed = progress.counts.get("failed") or progress.state == "stopped"
    return Finished(results, 128 + received[0] if received else int(bool(failed)))


def _publish(folder: RunFolder, console: Console) -> Results:
    from ad2a.report.publish import publish  # slow to import, and not needed before the end

    return publish(folder.path, console)


def _record_stop(folder: RunFolder, error: BaseException, console: Console, report: bool) -> None:
    """Whatever ends a run, `status` must not say that it goes on, and what has finished gets its report."""
    with contextlib.suppress(OSError):  # the disk may be the cause
        if (progress := folder.read_progress()) and progress.state == "running":
            state = "stopped" if isinstance(error, Exception) else "interrupted"
            reason = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
            folder.write_progress(progress.ended(state, f"{reason or 'Interrupted'}."))
            if report and isinstance(error, Exception):
                _publish(folder, console)


@contextlib.contextmanager
def _signals() -> Iterator[list[int]]:
    """Note Ctrl-C and SIGTERM, for the driver to act on wherever it waits. A second Ctrl-C acts at once."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, note))
        yield received


class _Ended(Exception):
    """Ends a run before its queue is empty. The arguments are its state, and a message for the user."""


@dataclass
class _Driver:
    inputs: Inputs
    info: RunInfo
    resources: Resources
    console: Console
    deadline: float
    signals: list[int]
    report: bool
    monitor: Monitor | None = None  # once the nodes are ready

    @property
    def folder(self) -> RunFolder:
        return self.inputs.folder

    def train(self, lanes: Sequence[Lane], executor: Executor) -> Progress:
        planner = self.inputs.planner(self.info.precision)
        # Ray's noise is about to take over sys.stdout, which a console looks up each time.
        self.console.file = self.console.file
        try:
            with executor.serving(self.folder.log, self._tick):
                state, message = self._train(executor, planner, lanes)
        except _Ended as ended:
            state, message = ended.args
        except Stopped as error:
            state, message = "stopped", str(error)
        except dispatch.RayLost as lost:
            stopped = ("stopped", f"{lost}. See {self.folder.log}. {RESUME}")
            state, message = self._ending() if self.signals else stopped  # SLURM signals Ray too
        if self.monitor:
            return self.monitor.measure(state, message)
        return self._before_training(estimate(planner, lanes).trials, state, message)

    def _ending(self) -> tuple[str, str]:
        if self.signals:
            return "interrupted", f"Interrupted. {RESUME}"
        return "out of time", f"The time limit was reached. {RESUME}"

    def _tick(self) -> None:
        if self.signals or time.time() > self.deadline:
            raise _Ended(*self._ending())

    def _train(self, dispatcher: Executor, planner: Planner, lanes: Sequence[Lane]) -> tuple[str, str]:
        resources, cohort, reused = self.resources, self.inputs.cohort, self.inputs.experiment.reused
        methods, host_bytes = planner.demands()
        volumes = cohort.store.path if cohort.store else None
        allocation = dispatcher.allocate(
            methods,
            WORKER_BYTES + host_bytes,
            resources.cpus_per_trial,
            resources.gpus_per_trial,
            list(cohort.sizes),
            self.folder.path,
        )
        if self.info.precision == "auto":
            planner.precision = (
                reused.info.precision if reused and reused.info.precision != "auto" else allocation.precision
            )
        self.folder.write_info(self.info.model_copy(update={"precision": planner.precision}))
        copy = None
        if volumes and resources.address:
            copy = dispatcher.copy_store(volumes, f"ad2a-store-{digest(str(self.folder.path), str(volumes))}")
        context = WorkerContext(self.folder.path, volumes, copy, allocation.cpus)
        queue = Queue(planner, self.folder, lanes, reused, allocation.hardware, self.report)
        if restored := sum(lane.restored for lane in lanes):
            self.console.print(
                Text(f"{restored} configurations were restored to optuna.journal from their records.")
            )
        monitor = self.monitor = Monitor(queue, estimate(planner, lanes), self.console)
        self.console.print(
            Text(f"{monitor.workload.trials} trials, {allocation.hardware}, {planner.precision}.")
        )
        warm_up = WarmUp(planner.demands()[0][-1] if methods else None)  # now with the precision
        return self._loop(dispatcher, queue, monitor, context, allocation, warm_up)

    def _loop(
        self,
        dispatcher: Executor,
        queue: Queue,
        monitor: Monitor,
        context: WorkerContext,
        allocation: Allocation,
        warm_up: WarmUp,
    ) -> tuple[str, str]:
        def tick() -> None:
            self._tick()
            monitor.slots = allocation.slots(dispatcher.nodes)
            if not monitor.slots:
                raise _Ended("stopped", f"No node that fits a trial is left. {RESUME}")
            monitor.tick()

        dispatcher.tick = tick
        warm_ups = [warm_up] * min(allocation.slots(dispatcher.nodes), monitor.workload.trials)
        with monitor.shown():
            dispatcher.execute(queue, context, allocation, warm_ups)
        if queue.faults.abandoned:
            reasons = "; ".join(f"{name} ({reason})" for name, reason in queue.faults.abandoned.items())
            return "stopped", f"Gave up, as every trial failed: {reasons}. See {self.folder.log}."
        return "finished", queue.closing.message

    def _before_training(self, planned: int, state: Any, message: str) -> Progress:
        """The progress of a command that trained nothing, which is that of any earlier one."""
        earlier = self.folder.read_progress()
        return Progress(
            state=state,
            host=socket.gethostname(),
            updated=time.time(),
            elapsed=earlier.elapsed if earlier else 0,
            planned=planned,
            counts=Counter(record.state for record in self.folder.read_trials().values()),
            running=0,
            slots=earlier.slots if earlier else 0,
            epochs=earlier.epochs if earlier else 0,
            seconds_left=None,
            best=earlier.best if earlier else {},
            message=message,
        )
