"""The Tune trainable. It lives as long as its slot, and does at most one job in each step."""

import contextlib
import gc
import pickle
import socket
import time
from typing import Any

import ray
from ray import tune

from ad2a import imports
from ad2a.trials.job import TRAINING, AnyJob, Outcome, WarmUp, WorkerContext
from ad2a.trials.worker import perform


class Worker(tune.Trainable):
    """Tune's `step` has no arguments, so the executor calls `take` between two steps."""

    def setup(self, config: dict[str, Any]) -> None:
        self.job: bytes | None = None

    def take(self, job: bytes) -> None:
        self.job = job

    def step(self) -> dict[str, Any]:
        if not self.iteration:
            return {"started": self._start()}
        if not self.job:
            time.sleep(self.config["pause"])
            return {}
        job, self.job = self.job, None
        return {"outcome": pickle.dumps(self.perform(*pickle.loads(job)))}

    def perform(self, job: AnyJob | WarmUp, context: WorkerContext) -> Outcome:
        return perform(job, context)

    def _start(self) -> tuple[Any, str, str]:
        """This worker's actor, its host, and why torch cannot use its GPU, if so."""
        if self.config["networks"]:
            with contextlib.suppress(ImportError, OSError):  # which the GPU's check or the first job reports
                imports.load(TRAINING)
        gc.freeze()  # or each search for garbage would go through those libraries
        # A node that joined late was not checked, and the last process on an exclusive GPU may still hold it.
        fault = _gpu_fault() if ray.get_gpu_ids() else ""
        return ray.get_runtime_context().current_actor, socket.gethostname(), fault


def _gpu_fault() -> str:
    try:
        imports.load(TRAINING)
        from ad2a.training.gpu_check import fault
    except (ImportError, OSError) as error:
        return f"torch cannot be imported: {error}."
    return fault()
