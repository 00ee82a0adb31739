"""What the trials' records say of each configuration. They outrank Optuna's journal, which they can restore."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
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

    def values(self) -> dict[int, float]:
        """The objective's mean over seeds at each epoch that was scored, in order."""
        values = defaultdict(list)
        for trial in self.trials:
            for epoch, scores in self.folder.read_scores(trial.trial).scores.items():
                values[epoch].append(self.objective(scores))
        return {epoch: fmean(values[epoch]) for epoch in sorted(values)}


def recorded(
    folder: RunFolder, records: Iterable[TrialRecord], objective: Callable[[Scores], float]
) -> defaultdict[tuple[Setting, str], dict[str, Recorded]]:
    """By setting and variant, and then by configuration."""
    lanes: defaultdict[tuple[Setting, str], dict[str, Recorded]] = defaultdict(dict)
    for record in records:
        lane = lanes[record.setting, record.variant]
        lane.setdefault(record.config, Recorded([], folder, objective)).trials.append(record)
    return lanes
