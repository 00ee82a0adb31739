"""Running the queue's jobs as Ray Tune trials, on workers that are reused."""

import contextlib
import functools
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol
from unittest import mock

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from ad2a.trials.job import AnyJob, Outcome, WarmUp, WorkerContext
from search.running.slots import Allocation, require_usable_gpus
from search.running.trainable import Parcel, Worker

LOST = Outcome("lost", "its worker died three times in one epoch, most likely for lack of memory")
# The run folder is the record, so Tune needs no loggers or snapshots. The driver handles signals.
TUNE = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",
}


class Jobs(Protocol):
    """What is needed here of the queue."""

    def next_job(self) -> AnyJob | None: ...

    def finish(self, job: AnyJob, outcome: Outcome) -> None: ...


class Halt(BaseException):
    """Leaves Tune at once. On an Exception it would first wait for running jobs."""


@contextlib.contextmanager
def _escaping() -> Iterator[None]:
    """Tune would take an error in one of its hooks for a fault of the trial."""
    try:
        yield
    except Exception as error:
        raise Halt(error) from None


class _Feed(Searcher):
    def __init__(
        self, queue: Jobs, context: WorkerContext, slots: Callable[[], int], warm_ups: Sequence[WarmUp]
    ) -> None:
        super().__init__()
        self.queue, self.context, self.slots = queue, context, slots
        self.jobs: dict[str, AnyJob] = {}
        self.warm_ups, self.warming = list(warm_ups), set[str]()
        self.unstarted: list[
            AnyJob
        ] = []  # given to an idle worker that had died, which is no fault of theirs

    def __getstate__(self) -> dict[str, Any]:
        return {}  # the Tuner pickles its searcher, for a restore that is never used

    @_escaping()
    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        # A job is chosen only for a free slot, so that the sampler has seen all that it can.
        if len(self.jobs) + len(self.warming) >= self.slots():
            return None
        warm_up = self.warm_ups.pop() if self.warm_ups else None
        if job := self.unstarted.pop() if self.unstarted else self.queue.next_job():
            self.jobs[trial_id] = job
            return {"parcel": Parcel(pickle.dumps((job, self.context)))}
        if not self.jobs:
            raise Halt  # ending by FINISHED would stop each worker politely, and snapshot all trials
        if warm_up:
            self.warming.add(trial_id)
            return {"parcel": Parcel(pickle.dumps((warm_up, self.context)))}
        return None

    @_escaping()
    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if result and "gpu_fault" in result:  # which ends the run, and is no fault of the job
            require_usable_gpus(dict([result["gpu_fault"]]))
        self.warming.discard(trial_id)
        if job := self.jobs.pop(trial_id, None):  # completion can arrive twice
            self.queue.finish(job, LOST if error or not result else pickle.loads(result["outcome"]))


class _Keeper(FIFOScheduler):
    """Called on each turn of Tune's loop. It alone touches the controller's private state."""

    def __init__(self, tick: Callable[[], None], feed: _Feed) -> None:
        super().__init__()
        self.tick, self.feed, self.keeping = tick, feed, False

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        # Tune ends a worker that no queued job needs, as happens while jobs wait for pretraining.
        if not self.keeping:
            controller = tune_controller._tune_controller
            controller._actor_cache.increase_max(trial.placement_group_factory, 1 << 20)
            controller.checkpoint = lambda *_, **__: None
            # Tune's runtime environment needs an agent, which a local Ray goes without, and slows each start.
            controller._class_cache.get = functools.cache(ray.remote)
            _let_workers_start(controller)
            self.keeping = True

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        # A lost node's idle workers are found dead one by one, and could all be held against one job.
        if trial in tune_controller._resetting_trials:  # this hook gets the controller unwrapped
            tune_controller._resetting_trials.remove(trial)
            if job := self.feed.jobs.pop(trial.trial_id, None):
                self.feed.unstarted.append(job)

    @_escaping()
    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        self.tick()
        # Tune keeps every finished trial, and walks through them all on each turn.
        controller = tune_controller._tune_controller
        if controller._stopped_trials:
            controller._trials[:] = [
                trial for trial in controller._trials if trial not in controller._stopped_trials
            ]
            controller._live_trials -= controller._stopped_trials
            controller._stopped_trials.clear()
            controller._trials_to_cache.clear()
        return super().choose_trial_to_run(tune_controller)


def _let_workers_start(controller: Any) -> None:
    """Tune gives a job whose worker is starting to one that falls idle, and ends the first.

    With jobs shorter than a worker's start, a second worker would be started and ended for ever.
    """
    reuse = controller._maybe_reuse_cached_actor

    def unless_starting(trial: Any) -> bool:
        own = None if trial in controller._resetting_trials else controller._trial_to_actor.get(trial)
        return not (own and controller._actor_manager.is_actor_started(own)) and reuse(trial)

    controller._maybe_reuse_cached_actor = unless_starting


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
    resources = {"CPU": allocation.cpus, "GPU": allocation.gpus}
    feed = _Feed(queue, context, slots, warm_ups)
    tuner = tune.Tuner(
        tune.with_resources(Worker, tune.PlacementGroupFactory([resources])),
        tune_config=tune.TuneConfig(
            search_alg=feed,
            scheduler=_Keeper(tick, feed),
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda _: "job",
        ),
        run_config=tune.RunConfig(
            name="jobs",
            storage_path=str(scratch),
            verbose=0,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    )
    try:
        with mock.patch.dict(os.environ, TUNE):
            tuner.fit()
    except Halt as halt:
        if halt.args:
            raise halt.args[0] from None
