"""What the trials' records say of each configuration. They outrank Optuna's journal, which they can restore."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from ad2a.data.settings import Setting
from ad2a.evaluation.selectors import Scores
from ad2a.runs.folder import RunFolder
from ad2a.runs.records import State, TrialRecord


@dataclass(frozen=True)
class Recorded:
    """The seeds of one configuration."""

    trials: list[TrialRecord]
    folder: RunFolder
    objective: Callable[[Scores], float]

    @property
    def diverged(self) -> bool:
        return any(trial.diverged for trial in self.trials)

    @property
    def state(self) -> State:
        states = {trial.state for trial in self.trials}
        ranked: tuple[State, ...] = ("failed", "pruned", "unfinished", "complete")
        return next(state for state in ranked if state in states)

    @cached_property
    def _scores(self) -> list[dict[int, dict[str, float]]]:
        return [self.folder.read_scores(trial.trial).scores for trial in self.trials]

    def last_epoch(self) -> int:
        """At which any seed was scored."""
        return max((epoch for scores in self._scores for epoch in scores), default=0)

    def values(self) -> dict[int, float]:
        """The objective's mean over seeds at each epoch that was scored, up to where a seed diverged."""
        values = defaultdict(list)
        for scores in self._scores:
            for epoch, own in scores.items():
                values[epoch].append(self.objective(own))
        needed = len(self.trials) if self.diverged else 1
        return {epoch: fmean(own) for epoch, own in values.items() if len(own) >= needed}


def recorded(
    folder: RunFolder, records: Iterable[TrialRecord], objective: Callable[[Scores], float]
) -> defaultdict[tuple[Setting, str], dict[str, Recorded]]:
    """By setting and variant, and then by configuration."""
    lanes: defaultdict[tuple[Setting, str], dict[str, Recorded]] = defaultdict(dict)
    for record in records:
        lane = lanes[record.setting, record.variant]
        lane.setdefault(record.config, Recorded([], folder, objective)).trials.append(record)
    return lanes
