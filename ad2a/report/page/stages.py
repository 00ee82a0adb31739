"""A lane's scores at each epoch of pruning and at the end, seed by seed: what a surface is fitted to."""

import numpy as np
import pandas as pd

from ad2a.runs.results import Results


def score_names(results: Results) -> list[str]:
    return [*results.kind.metrics, results.kind.source_score]


def stage_scores(results: Results, lane: pd.DataFrame) -> np.ndarray:
    """[name of `score_names`, stage, configuration, seed], and NaN at a stage that a trial did not reach.

    `lane` has each configuration's `config` and `state`. Epochs count from the start of adaptation, which can be
    searched too. A configuration that is complete before a stage stands there with its final scores.
    """
    seeds, names = results.study.seeds, score_names(results)
    states = dict(zip(lane["config"], lane["state"], strict=True))
    starts = {config: _start(results, config) for config in states}
    pruned = [config for config, state in states.items() if state == "pruned"]
    steps = sorted({min(_epochs(results, config), default=0) - starts[config] for config in pruned})
    found = np.full((len(names), len(steps) + 1, len(states), len(seeds)), np.nan)
    for place, (config, state) in enumerate(states.items()):
        for column, seed in enumerate(seeds):
            if (trial := f"{config}-{seed}") not in results.scores or state == "failed":
                continue
            scored = sorted(results.scores[trial].scores)
            final = scored[-1] if state == "complete" else None
            epochs = [next((own for own in scored if own >= starts[config] + step), final) for step in steps]
            for stage, epoch in enumerate([*epochs, final]):
                if epoch is not None:
                    own = results.measured(trial, results.predictions(trial, epoch=epoch))
                    own |= results.scores[trial].scores[epoch]
                    found[:, stage, place, column] = [own[name] for name in names]
    return found


def _start(results: Results, config: str) -> int:
    record = results.record_of[config]
    return results.study.adaptation_epochs(results.variants[record.variant], record.parameters).start


def _epochs(results: Results, config: str) -> list[int]:
    """The last scored epoch of each seed."""
    trials = (f"{config}-{seed}" for seed in results.study.seeds)
    return [results.scores[trial].epoch for trial in trials if trial in results.scores]
