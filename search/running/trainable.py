"""The Tune trainable: it does one job, and is then given the next."""

import pickle
import socket
from dataclasses import dataclass, field
from typing import Any

import ray
from ray import tune

from ad2a import imports
from ad2a.trials.job import TRAINING
from ad2a.trials.worker import perform


@dataclass(frozen=True)
class Parcel:
    """A pickled job, which Tune neither looks into nor prints."""

    content: bytes = field(repr=False)


class Worker(tune.Trainable):
    def step(self) -> dict[str, Any]:
        # A node that joined late was not checked, and the last process on an exclusive GPU may still hold it.
        if ray.get_gpu_ids() and (fault := _gpu_fault()):
            return {"gpu_fault": (socket.gethostname(), fault), "done": True}
        job, context = pickle.loads(self.config["parcel"].content)
        return {"outcome": pickle.dumps(perform(job, context)), "done": True}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True


def _gpu_fault() -> str:
    try:
        imports.load(TRAINING)
        from ad2a.training.gpu_check import fault
    except (ImportError, OSError) as error:
        return f"torch cannot be imported: {error}."
    return fault()
