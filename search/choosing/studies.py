"""The bridge to Optuna: one study for each setting and variant, owned by the driver.

Tune's own OptunaSearch never prunes. Here a configuration is one Optuna trial, which is told the mean of
its seeds at each rung.
"""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import optuna
from optuna import pruners
from optuna.samplers import BaseSampler, TPESampler
from optuna.storages import BaseStorage, InMemoryStorage
from optuna.trial import FrozenTrial, TrialState

from ad2a.data.settings import Setting
from ad2a.models.variants import Variant
from ad2a.runs import draws
from ad2a.runs.records import State
from ad2a.study import Study
from ad2a.study_values import Parameters
from ad2a.trials.plan import Configuration
from search.choosing import sampling
from search.choosing.journal import open_journal
from search.choosing.lanes import Lane
from search.choosing.recorded import Recorded

FACTOR = 3
# Each is built from the first rung and the number of adaptation epochs. Beside it stands the share of
# configurations that pass a rung, for estimates.
PRUNERS: dict[str, tuple[Callable[[int, int], pruners.BasePruner], float]] = {
    "halving": (lambda first, _: pruners.SuccessiveHalvingPruner(first, FACTOR), 1 / FACTOR),
    "hyperband": (lambda first, last: pruners.HyperbandPruner(first, max(first, last), FACTOR), 0.6),
    "median": (lambda *_: pruners.MedianPruner(n_startup_trials=2), 0.6),
    "none": (lambda *_: pruners.NopPruner(), 1.0),
}
ENDINGS: dict[State, TrialState] = {
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


def rung_epochs(first: int, last: int) -> list[int]:
    return list(
        itertools.takewhile(lambda epoch: epoch < last, (first * FACTOR**n for n in itertools.count()))
    )


def budgets(study: Study) -> dict[str, int]:
    """Configurations for each variant in a setting. One whose space runs out leaves the rest to the others."""
    sizes = {
        name: sampling.size(sampling.distributions(study.space(study.variant_named(name))))
        for name in study.variants
    }
    searched = sorted((name for name in sizes if sizes[name] > 1), key=sizes.__getitem__)
    shares, left = dict.fromkeys(sizes, 1), study.search.trials
    for position, name in enumerate(searched):
        shares[name] = int(max(1, min(sizes[name], left // (len(searched) - position))))
        left -= shares[name]
    return shares


def search_lanes(study: Study, journal: Path | None) -> list[Lane]:
    """Without a journal, the lanes serve only to estimate the work."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage, shares = open_journal(journal) if journal else InMemoryStorage(), budgets(study)
    return [
        SampledLane(study, setting, study.variant_named(name), shares[name], storage)
        for setting in study.all_settings()
        for name in study.variants
    ]


def _study_name(setting: Setting, variant: str) -> str:
    return f"{setting}, {variant}"


def forget(journal: Path, study: Study, variants: Collection[str]) -> None:
    """Drop what Optuna knows of these variants. Whatever trials of theirs remain are restored from their records."""
    if journal.exists():
        storage = open_journal(journal)
        names = {_study_name(setting, name) for setting in study.all_settings() for name in variants}
        for name in names.intersection(optuna.get_all_study_names(storage)):
            optuna.delete_study(study_name=name, storage=storage)


class _WatchedSampler(sampling.FreshSampler):
    proposed: Parameters | None = None  # TPE's point, if the last draw was TPE's

    def _draw(self, sampler: BaseSampler, *arguments: Any) -> Parameters:  # type: ignore[override]
        point = super()._draw(sampler, *arguments)
        self.proposed = point if isinstance(sampler, TPESampler) else None
        return point


class SampledLane(Lane):
    adaptive = True

    def __init__(
        self, study: Study, setting: Setting, variant: Variant, budget: int, storage: BaseStorage
    ) -> None:
        self.study, self.variant, self.budget, search = study, variant, budget, study.search
        space = study.space(variant)
        self.space = sampling.distributions(space)
        self._lists = {
            (name, sampling.as_choice(value)): value
            for name, values in space.items()
            for value in (values if isinstance(values, tuple) else ())
        }
        super().__init__(setting, variant, [self._point(p) for p in sampling.stand_ins(self.space, budget)])
        build, self.passing = PRUNERS[search.pruner]
        # A source-only model serves all its targets, so no one of them may stop it.
        prunable = variant.is_network and variant.adapts and not study.target.finetune
        self.prunable = prunable and self.passing < 1 and sampling.size(self.space) > 1
        lengths = [
            {name: value}
            for name, values in study.tried(variant).items()
            for value in values
            if "epochs" in name
        ]
        adapting = max(len(study.adaptation_epochs(variant, point)) for point in [{}, *lengths])
        self.sampler = _WatchedSampler(search.sampler, search.seed, self.space, self._sampled({}))
        self.optuna = optuna.create_study(
            storage=storage,
            sampler=self.sampler,
            pruner=build(search.first_rung, adapting),
            study_name=_study_name(setting, variant.name),
            direction="maximize",
            load_if_exists=True,
        )
        self.running: dict[str, optuna.Trial] = {}
        self.states: dict[str, State] = {}

    def _point(self, sampled: Parameters) -> Parameters:
        return self.study.point(
            self.variant, {key: self._lists.get((key, own), own) for key, own in sampled.items()}
        )

    def _sampled(self, point: Parameters) -> Parameters:
        """A point as Optuna holds it."""
        values = self.study.values(self.variant, point)
        return {name: sampling.as_choice(values[name]) for name in self.space}

    def rungs(self, configuration: Configuration) -> tuple[int, ...]:
        if not self.prunable:
            return ()
        epochs = self.study.adaptation_epochs(self.variant, configuration.parameters)
        return tuple(epochs.start + step for step in rung_epochs(self.study.search.first_rung, len(epochs)))

    def _configuration(self, sampled: Parameters) -> Configuration:
        return Configuration(self.setting, self.variant, self._point(sampled))

    def _latest(self) -> dict[str, FrozenTrial]:
        """Each configuration's last trial in the journal."""
        latest = {}
        for frozen in self.optuna.get_trials(deepcopy=False):
            if len(frozen.params) == len(self.space):
                latest[self._configuration(frozen.params).key] = frozen
            elif frozen.state == TrialState.RUNNING:  # killed while its parameters were being written
                self.optuna.tell(frozen.number, state=TrialState.FAIL)
        return latest

    def _restore(self, recorded: Mapping[str, Recorded]) -> None:
        """Tell Optuna again what the trials' records hold and the journal has lost."""
        latest, first = self._latest(), self._configuration(self.sampler.first).key
        # A pruned configuration must not be taken for the first one, which is never pruned.
        for key in sorted(recorded, key=lambda key: (key != first, recorded[key].state == "pruned")):
            frozen, past = latest.get(key), recorded[key]
            decided = past.state in ("complete", "pruned") or past.diverged
            if frozen and (frozen.state == ENDINGS.get(past.state) or not decided):
                continue
            if frozen and frozen.state == TrialState.RUNNING:
                trial = optuna.Trial(self.optuna, frozen._trial_id)
            elif frozen and frozen.state != TrialState.FAIL:
                continue  # complete, and since extended by a seed that failed
            else:
                self.optuna.enqueue_trial(self._sampled(past.trials[0].parameters))
                trial = self._ask()
                self.restored += 1
            values = past.values()
            # The decision at its last rung may still be open.
            for epoch in list(values)[: None if decided else -1]:
                if epoch in self.rungs(self._configuration(trial.params)):
                    self._report(trial, epoch, values[epoch])
            if decided and (values or past.state != "complete"):
                value = values[max(values)] if past.state == "complete" else None
                self.optuna.tell(trial, value, ENDINGS[past.state])

    def earlier(self, recorded: Mapping[str, Recorded]) -> Iterable[tuple[Configuration, State]]:
        self._restore(recorded)
        latest, diverged = self._latest(), {key for key in recorded if recorded[key].diverged}
        for key, frozen in latest.items():
            state: State = next(
                (name for name, ending in ENDINGS.items() if ending == frozen.state), "unfinished"
            )
            if state == "failed" and key not in diverged:
                self.sampler.again.insert(0, frozen.params)
                continue
            if state == "unfinished":
                self.running[key] = optuna.Trial(self.optuna, frozen._trial_id)
            self.states[key] = state
            yield self._configuration(frozen.params), state

    def propose(self) -> Configuration | None:
        # If all that escaped pruning has failed, one more is trained to the end.
        states = set(self.states.values())
        orphaned = states == {"pruned", "failed"} and len(self.states) == self.budget < sampling.size(
            self.space
        )
        if len(self.states) >= self.budget and not (self.sampler.again or orphaned):
            return None
        if self.sampler.again and sampling.size(self.space) == 1:
            self.sampler.again.clear()  # Optuna asks no sampler about a space of one point
        retried, trial = bool(self.sampler.again), self._ask()
        configuration = self._configuration(trial.params)
        if self.sampler.kind == "tpe" and not retried:
            trial.set_user_attr("draw", draws.note(configuration.key, self._draw_of(trial)))
        self.running[configuration.key], self.states[configuration.key] = trial, "unfinished"
        return configuration

    def _draw_of(self, trial: optuna.Trial) -> draws.Draw:
        ended = self.optuna.get_trials(deepcopy=False, states=(TrialState.COMPLETE, TrialState.PRUNED))
        if len(ended) < draws.STARTUP_DRAWS:
            return "startup"
        return (
            "tpe"
            if self.sampler.proposed and self.sampler.proposed.items() <= trial.params.items()
            else "repeat"
        )

    def _ask(self) -> optuna.Trial:
        trial = self.optuna.ask(self.space)
        trial.set_user_attr("config", self._configuration(trial.params).key)
        return trial

    def _report(self, trial: optuna.Trial, epoch: int, value: float) -> bool:
        """Whether the pruner would stop the trial here. False where an earlier start has decided."""
        step = epoch - self.study.adaptation_epochs(self.variant, self._point(trial.params)).start
        if step in trial.storage.get_trial(trial._trial_id).intermediate_values:
            return False
        trial.report(value if math.isfinite(value) else -math.inf, step)
        return trial.should_prune()  # asked of all, as halving records its rungs here

    def prunes(self, configuration: Configuration, epoch: int, value: float) -> bool:
        if not (trial := self.running.get(configuration.key)):
            return False
        worse = self._report(trial, epoch, value)
        # The first configuration that has not failed, which has the study's own values, is trained to the end.
        alive = (key for key, state in self.states.items() if state in ("unfinished", "complete"))
        return worse and configuration.key != next(alive)

    def close(self, configuration: Configuration, state: State, value: float | None) -> None:
        if trial := self.running.pop(configuration.key, None):
            self.optuna.tell(trial, value if state == "complete" else None, ENDINGS[state])
            self.states[configuration.key] = state

    def survival(self, position: int, rung: int) -> float:
        return 1.0 if position == 0 else self.passing**rung
