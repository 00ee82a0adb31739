"""What a search knows of each configuration that it has proposed."""

import math
from dataclasses import dataclass, field

from ad2a.runs.records import State, Turn
from ad2a.study_values import Parameters
from ad2a.trials.plan import Configuration
from search.choosing.recorded import Recorded


def comparable(value: float) -> float:
    """An undefined score is the worst."""
    return value if math.isfinite(value) else -math.inf


@dataclass(eq=False)
class Proposal:
    """A step is a rung, in epochs from the start of adaptation. A value is the objective's mean over seeds."""

    configuration: Configuration
    point: Parameters  # as Optuna holds it
    steps: dict[int, int]  # by the rung's epoch
    turn: Turn | None = None  # releases up to 0.3.0 recorded none
    state: State = "unfinished"
    values: dict[int, float] = field(default_factory=dict)  # by step
    passed: int = 0  # the last step at which it was told to go on
    final: float | None = None  # its value, once it is complete

    def may_reach(self, step: int) -> bool:
        """Whether its value at that step is still to come."""
        return self.state == "unfinished" and step not in self.values and step in self.steps.values()

    @property
    def first_value(self) -> float | None:
        """What TPE learns from: its value at the first rung, or at the end if it has none. None until then."""
        value = self.values.get(min(self.steps.values())) if self.steps else self.final
        return -math.inf if value is None and self.state != "unfinished" else value

    def resume(self, past: Recorded | None) -> None:
        """Complete what the journal held with the trials' records, which may be ahead of it."""
        if self.state in ("complete", "pruned"):
            return
        # A failure other than divergence may have been the machine's, so that configuration is tried again.
        told_failed, self.state = self.state == "failed", "unfinished"
        if past:
            values = {epoch: comparable(value) for epoch, value in past.values().items()}
            self.values = {step: values[at] for at, step in self.steps.items() if at in values} | self.values
            last = past.last_epoch()
            self.passed = max([self.passed, *(step for at, step in self.steps.items() if at < last)])
            if past.diverged and (told_failed or all(trial.state != "unfinished" for trial in past.trials)):
                self.state = "failed"
            elif past.state == "pruned":
                self.state = "pruned"
            elif past.state == "complete" and values:
                self.state, self.final = "complete", values[max(values)]
        if self.state == "unfinished":  # seeds may have been added, so an open rung is reported again
            self.values = {step: value for step, value in self.values.items() if step <= self.passed}
