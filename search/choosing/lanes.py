"""A lane is where one setting and variant gets its configurations: from Optuna, or from a grid."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence

from ad2a.data.settings import Setting
from ad2a.models.variants import Variant
from ad2a.runs.records import State, Turn
from ad2a.study_values import Parameters
from ad2a.trials.plan import Configuration
from search.choosing.recorded import Recorded


class Lane:
    """A fixed list of points, none of them pruned. search.choosing.studies.SampledLane is the other kind."""

    def __init__(self, setting: Setting, variant: Variant, points: Sequence[Parameters]) -> None:
        self.setting, self.variant = setting, variant
        # All of them, or in a search a stand-in for each, from which the work is estimated.
        self.planned = [Configuration(setting, variant, point) for point in points]
        self._remaining = iter(self.planned)
        self.restored = 0  # configurations that the journal had lost
        self.together = 0  # the most configurations that wait for each other at a rung
        # For the queue to take: whether each configuration that was reported at a rung may go on.
        self.verdicts: deque[tuple[Configuration, bool]] = deque()

    def rungs(self, configuration: Configuration) -> tuple[int, ...]:
        """The epochs, from the start of its trials, at which a configuration may be pruned."""
        return ()

    def earlier(self, recorded: Mapping[str, Recorded]) -> Iterable[tuple[Configuration, State]]:
        """What earlier starts proposed and decided, where the trials' records do not hold all of that."""
        return ()

    def propose(self) -> Configuration | None:
        """None if there is no more, or if the next one depends on results that are still to come."""
        return next(self._remaining, None)

    def turn(self, configuration: Configuration) -> Turn | None:
        """For the records of its trials."""
        return None

    def learns_from_end(self, configuration: Configuration) -> bool:
        """Whether later proposals wait for this configuration to end."""
        return False

    def report(self, configuration: Configuration, epoch: int, value: float) -> None:
        """Told the objective's mean over seeds at a rung. A verdict follows, now or after later results."""

    def close(self, configuration: Configuration, state: State, value: float | None) -> None:
        """Told how a configuration ended."""

    def survival(self, position: int, rung: int) -> float:
        """The chance that a planned configuration passes that many rungs."""
        return 1.0
