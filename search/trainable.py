"""The Tune trainable: it does one job, and is then given the next."""

import pickle
from dataclasses import dataclass, field
from typing import Any

from ray import tune

from ad2a.trials.worker import perform


@dataclass(frozen=True)
class Parcel:
    """A pickled job, which Tune neither looks into nor prints."""

    content: bytes = field(repr=False)


class Worker(tune.Trainable):
    def step(self) -> dict[str, Any]:
        job, site = pickle.loads(self.config["parcel"].content)
        return {"outcome": pickle.dumps(perform(job, site)), "done": True}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True
