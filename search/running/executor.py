"""Running the queue's jobs on Ray Tune. Each slot is one Tune trial, whose worker takes job after job."""

import contextlib
import os
import pickle
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import ray
from ray import tune
from ray.tune.search import Searcher

from ad2a.trials.job import AnyJob, Outcome, WarmUp, WorkerContext
from search.running.slots import Allocation, require_usable_gpus
from search.running.trainable import Worker

LOST = Outcome("lost", "its worker died three times in one epoch, most likely for lack of memory")
STARTS = 3  # failed starts in a row, for each slot, that end the run
# An idle worker asks for a job again after a pause, which grows with the slots so that Tune keeps up.
PAUSE_PER_SLOT, SHORTEST_PAUSE, LONGEST_PAUSE = 0.01, 0.05, 1.0
# The run folder is the record, so Tune needs no loggers or snapshots. The driver handles signals.
TUNE = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",
    "TUNE_RESULT_BUFFER_LENGTH": "1",
}


class Jobs(Protocol):
    """What is needed here of the queue."""

    def next_job(self) -> AnyJob | None: ...

    def finish(self, job: AnyJob, outcome: Outcome) -> None: ...


class Halt(BaseException):
    """Leaves Tune at once. On an Exception, or at a Stopper's word, it would first wait for running jobs."""


@contextlib.contextmanager
def _escaping() -> Iterator[None]:
    """Tune would take an error in one of its hooks for a fault of the trial."""
    try:
        yield
    except Exception as error:
        raise Halt(error) from None


@dataclass
class _Slot:
    worker: Any = None  # its actor, once that has started
    job: AnyJob | None = None
    receipt: Any = None  # ready when the worker has taken its last job or warm-up

    def received(self) -> bool:
        with contextlib.suppress(ray.exceptions.RayError):
            ray.get(self.receipt, timeout=10)
            return True
        return False


class _Pool(tune.Callback):
    """Gives a job to each worker that reports with none, and tells the queue how jobs end."""

    def __init__(
        self,
        queue: Jobs,
        context: WorkerContext,
        room: Callable[[], int],
        tick: Callable[[], None],
        warm_ups: Sequence[WarmUp],
    ) -> None:
        self.queue, self.context, self.room, self.tick = queue, context, room, tick
        self.warm_ups, self.fewest = list(warm_ups), len(warm_ups)
        self.slots: dict[str, _Slot] = {}  # by Tune's name for the trial
        self.waiting = deque[AnyJob]()  # taken from the queue, for the next worker that is free
        self.failed_starts = 0

    def __getstate__(self) -> dict[str, Any]:
        return {}  # the Tuner pickles its callbacks, for a restore that is never used

    def wants_slot(self) -> bool:
        if len(self.slots) >= self.room():
            return False
        free = sum(slot.job is None for slot in self.slots.values())
        if len(self.waiting) == free:
            self._fetch()
        return len(self.waiting) > free or len(self.slots) < self.fewest

    def _fetch(self) -> None:
        if job := self.queue.next_job():
            self.waiting.append(job)
        elif not (self.waiting or any(slot.job for slot in self.slots.values())):
            raise Halt

    def _give(self, slot: _Slot, job: AnyJob | WarmUp) -> None:
        slot.receipt = slot.worker.take.remote(pickle.dumps((job, self.context)))

    @_escaping()
    def on_step_begin(self, iteration: int, trials: Any, **info: Any) -> None:
        self.tick()

    @_escaping()
    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        slot = self.slots[trial.trial_id]
        if "started" in result:
            slot.worker, host, fault = result["started"]
            require_usable_gpus({host: fault})  # which ends the run, and is no fault of a job
            self.failed_starts = 0
        if slot.job and "outcome" in result:
            job, slot.job = slot.job, None
            self.queue.finish(job, pickle.loads(result["outcome"]))
        if slot.job:
            return
        if not self.waiting:
            self._fetch()
        if self.waiting:
            slot.job = self.waiting.popleft()
            self._give(slot, slot.job)
        elif "started" in result and self.warm_ups:
            self._give(slot, self.warm_ups.pop())

    @_escaping()
    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        if not (slot := self.slots.pop(trial.trial_id, None)):
            return
        if not slot.worker:
            self.failed_starts += 1
            if self.failed_starts >= STARTS * self.room():
                raise RuntimeError(f"{self.failed_starts} workers in a row ended as they started")
        elif slot.job and slot.received():
            self.queue.finish(slot.job, LOST)
        elif slot.job:  # its worker had died before, which is no fault of the job
            self.waiting.appendleft(slot.job)


class _Opener(Searcher):
    """Has Tune start a trial whenever the pool wants another slot."""

    def __init__(self, pool: _Pool, networks: bool) -> None:
        super().__init__()
        self.pool, self.networks = pool, networks

    @_escaping()
    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        if not self.pool.wants_slot():
            return None
        self.pool.slots[trial_id] = _Slot()
        pause = min(max(PAUSE_PER_SLOT * self.pool.room(), SHORTEST_PAUSE), LONGEST_PAUSE)
        return {"pause": pause, "networks": self.networks}

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        """Only an error ends a slot, and the pool hears of it."""

    def save(self, checkpoint_path: str) -> None:
        """A run resumes from its own folder."""


def execute(
    queue: Jobs,
    context: WorkerContext,
    allocation: Allocation,
    scratch: Path,
    slots: Callable[[], int],
    tick: Callable[[], None],
    warm_ups: Sequence[WarmUp] = (),
) -> None:
    """Return when the queue is empty. `tick` is called often, and what it raises is raised at once.

    Each of `warm_ups` starts a worker at once, even with no job for it yet.
    """
    os.environ.update(TUNE)  # until `cluster.private_ray` puts the environment back
    resources = {"CPU": allocation.cpus, "GPU": allocation.gpus}
    pool = _Pool(queue, context, slots, tick, warm_ups)
    tuner = tune.Tuner(
        tune.with_resources(Worker, tune.PlacementGroupFactory([resources])),
        tune_config=tune.TuneConfig(
            search_alg=_Opener(pool, any(one.method for one in warm_ups)), num_samples=-1
        ),
        run_config=tune.RunConfig(
            name="slots",
            storage_path=str(scratch),
            verbose=0,
            callbacks=[pool],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    )
    try:
        tuner.fit()
    except Halt as halt:
        if halt.args:
            raise halt.args[0] from None
    else:
        raise RuntimeError("Tune was stopped with jobs left")  # as it is by SIGUSR1
