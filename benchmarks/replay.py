"""A search replayed on the recorded curves of a full grid, with the product's own sampler and pruner."""

from statistics import fmean

import optuna
from optuna.storages import InMemoryStorage

from ad2a.evaluation.selectors import OBJECTIVES
from ad2a.models.variants import VARIANTS
from ad2a.runs.results import Results
from ad2a.trials.plan import Configuration
from search.choosing.studies import SampledLane


def replay(
    results: Results, pruner: str, first_rung: int, objective: str, seed: int, budget: int
) -> dict[str, int]:
    """The epoch at which each of the `budget` configurations of AD2A that it tries would have ended."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    keys = {"pruner": pruner, "first_rung": first_rung, "sampler": "grid", "seed": seed}
    study = results.study.model_copy(update={"search": results.study.search.model_copy(update=keys)})
    lane = SampledLane(study, study.all_settings()[0], VARIANTS["AD2A"], budget, InMemoryStorage())
    epochs: dict[str, int] = {}

    def train_on(configuration: Configuration) -> None:
        ahead = (rung for rung in lane.rungs(configuration) if rung > epochs.get(configuration.key, 0))
        epoch = epochs[configuration.key] = next(ahead, study.train.epochs)
        seeds = [results.scores[f"{configuration.key}-{seed}"].scores for seed in study.seeds]
        value = fmean(OBJECTIVES[objective](own[epoch]) for own in seeds)
        if epoch < study.train.epochs:
            lane.report(configuration, epoch, value)
        else:
            lane.close(configuration, "complete", value)

    for configuration in iter(lane.propose, None):
        train_on(configuration)
    while lane.verdicts:
        configuration, passes = lane.verdicts.popleft()
        if passes:
            train_on(configuration)
        else:
            lane.close(configuration, "pruned", None)
    return epochs
