"""A lane is where one setting and variant gets its configurations: from Optuna, or from a grid."""

from collections.abc import Iterable, Mapping, Sequence

from ad2a.data.settings import Setting
from ad2a.models.variants import Variant
from ad2a.runs.records import State
from ad2a.study_values import Parameters
from ad2a.trials.plan import Configuration
from search.choosing.recorded import Recorded


class Lane:
    """A fixed list of points, none of them pruned. search.choosing.studies.SampledLane is the other kind."""

    # Whether a proposal depends on earlier results, and so should wait until a slot can run it.
    adaptive = False

    def __init__(self, setting: Setting, variant: Variant, points: Sequence[Parameters]) -> None:
        self.setting, self.variant = setting, variant
        # All of them, or in a search a stand-in for each, from which the work is estimated.
        self.planned = [Configuration(setting, variant, point) for point in points]
        self._remaining = iter(self.planned)
        self.restored = 0  # configurations that the journal had lost

    def rungs(self, configuration: Configuration) -> tuple[int, ...]:
        """The epochs, from the start of its trials, at which a configuration may be pruned."""
        return ()

    def earlier(self, recorded: Mapping[str, Recorded]) -> Iterable[tuple[Configuration, State]]:
        """What earlier starts proposed and decided, where the trials' records do not hold all of that."""
        return ()

    def propose(self) -> Configuration | None:
        return next(self._remaining, None)

    def prunes(self, configuration: Configuration, epoch: int, value: float) -> bool:
        """Told the objective's mean over seeds at a rung."""
        return False

    def close(self, configuration: Configuration, state: State, value: float | None) -> None:
        """Told how a configuration ended."""

    def survival(self, position: int, rung: int) -> float:
        """The chance that a planned configuration passes that many rungs."""
        return 1.0
