"""Running a run's jobs one after another in the driver's own process, where a debugger can reach them."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

from ad2a.training.stage import Method
from ad2a.trials.job import AnyJob, Outcome, WarmUp, WorkerContext
from ad2a.trials.worker import perform
from search.choosing.queue import Queue
from search.running.slots import Allocation, Node


class InProcess:
    """An `executor` for `driver.run`, in the place of Ray. `work` does one job."""

    def __init__(self, work: Callable[[AnyJob, WorkerContext], Outcome] = perform) -> None:
        self.work, self.nodes = work, list[Node]()
        self.tick: Callable[[], None] = lambda: None

    def serving(self, log: Path, tick: Callable[[], None]) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def allocate(
        self,
        methods: Sequence[Method],
        host_bytes: int,
        cpus: int | None,
        gpus: float | None,
        data: Sequence[Path],
        run: Path,
    ) -> Allocation:
        self.nodes, precision, device = [Node("", "this process", cpus or 1, 0)], "float32", "cpu"
        if methods:
            from ad2a.training.device import best_precision, prepare

            precision, device = best_precision(found := prepare(cpus or 1)), found.type
        return Allocation(cpus or 1, 0, precision, f"1 slot in the driver's process, on {device.upper()}")

    def copy_store(self, volumes: Path, name: str) -> Path:
        return volumes

    def execute(
        self, queue: Queue, context: WorkerContext, allocation: Allocation, warm_ups: Sequence[WarmUp]
    ) -> None:
        while job := queue.next_job():
            queue.finish(job, self.work(job, context))
            self.tick()
