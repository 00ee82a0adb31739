"""The trials that the queue is working on, grouped by configuration."""

from collections import deque
from dataclasses import dataclass, field

from ad2a.trials.job import END
from ad2a.trials.plan import Configuration, Trial
from search.choosing.lanes import Lane


@dataclass(eq=False)
class SeedGroup:
    """The seeds of one configuration, which pass each rung together."""

    configuration: Configuration
    lane: Lane
    goals: deque[int]  # the epochs of the rungs ahead, and END unless it is known to be pruned
    members: list["ActiveTrial"] = field(default_factory=list)
    # Set while its lane has no complete configuration: such groups run before all others, in this order.
    place: int | None = None
    passed: int = 0  # the epoch of the last rung that it has passed
    reported: bool = False  # it is at its next rung, and waits for the lane's verdict
    closed: bool = False


@dataclass(eq=False)
class ActiveTrial:
    trial: Trial
    group: SeedGroup
    values: dict[int, float]  # the objective at each goal reached
    moving: bool = False  # it has a job queued or running, or waits for another trial's

    @property
    def name(self) -> str:
        return self.trial.record.trial

    def reached(self, goal: int) -> bool:
        return goal in self.values or END in self.values
