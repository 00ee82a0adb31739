"""How much training a set of lanes will take: exact for a grid, and expected for a search."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from ad2a.training.stage import Stage
from ad2a.trials.plan import Planner
from search.choosing.lanes import Lane


def passes(stage: Stage) -> int:
    """Scans that one epoch takes forward and back."""
    return len(stage.epoch_scans.rows) * stage.method.scans // stage.recipe.batch_size_in(stage.adaptation)


@dataclass
class Workload:
    configurations: int = 0
    trials: int = 0
    fits: int = 0
    alone: int = 0  # epochs, if every trial were trained from scratch to the end
    epochs: dict[str, float] = field(default_factory=dict)  # expected, for each stage
    finishes: dict[str, float] = field(default_factory=dict)  # the chance that it reaches its end
    waiting: set[str] = field(
        default_factory=set
    )  # the stages of the largest round, all on disk at its first rung
    stages: dict[str, Stage] = field(default_factory=dict)

    @property
    def shared(self) -> int:
        """Epochs with each stage run once, and no pruning."""
        return sum(stage.end - stage.start for stage in self.stages.values())

    @property
    def cost(self) -> float:
        return sum(epochs * passes(self.stages[key]) for key, epochs in self.epochs.items())


def estimate(planner: Planner, lanes: Sequence[Lane]) -> Workload:
    load = Workload()
    largest = max(lanes, key=lambda lane: lane.together, default=None)
    for lane in lanes:
        load.configurations += len(lane.planned)
        for (position, configuration), seed in itertools.product(
            enumerate(lane.planned), planner.study.seeds
        ):
            stages = planner.trial(configuration, seed).stages
            load.trials += 1
            load.fits += not stages
            if lane is largest and position < lane.together:
                load.waiting.add(stages[-1].key)
            for stage in stages:
                stops = [stage.start, *(lane.rungs(configuration) if stage is stages[-1] else ()), stage.end]
                chances = [lane.survival(position, rung) for rung in range(len(stops) - 1)]
                load.alone += stage.end - stage.start
                load.stages[stage.key], load.finishes[stage.key] = stage, chances[-1]
                load.epochs[stage.key] = sum(
                    chance * (end - start)
                    for chance, (start, end) in zip(chances, itertools.pairwise(stops), strict=True)
                )
    return load
