"""A search's lanes: one Optuna study for each setting and variant, owned by the driver.

What a lane proposes and prunes depends on the study and on its trials' scores, and never on when they arrive.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import optuna
from optuna.storages import BaseStorage, InMemoryStorage

from ad2a.data.settings import Setting
from ad2a.models.variants import Variant
from ad2a.runs.records import State, Turn
from ad2a.study import Study
from ad2a.study_values import Parameters
from ad2a.trials.plan import Configuration
from search.choosing.journal import StoredStudy, open_journal
from search.choosing.lanes import Lane
from search.choosing.proposals import Proposal, comparable
from search.choosing.pruning import PRUNERS, rung_epochs, survivors
from search.choosing.recorded import Recorded
from search.choosing.rounds import LARGEST_ROUND, Rounds
from search.choosing.sampling import Sampler
from search.choosing.space import as_choice, distributions, size, stand_ins


def budgets(study: Study) -> dict[str, int]:
    """Configurations for each variant in a setting. One whose space runs out leaves the rest to the others."""
    sizes = {name: size(distributions(study.space(study.variant_named(name)))) for name in study.variants}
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


class SampledLane(Lane):
    def __init__(
        self, study: Study, setting: Setting, variant: Variant, budget: int, storage: BaseStorage
    ) -> None:
        self.study, self.variant, self.budget, search = study, variant, budget, study.search
        space, self._name = study.space(variant), _study_name(setting, variant.name)
        self.space = distributions(space)
        self._lists = {
            (name, as_choice(value)): value
            for name, values in space.items()
            for value in (values if isinstance(values, tuple) else ())
        }
        super().__init__(setting, variant, [self._parameters(own) for own in stand_ins(self.space, budget)])
        self._pruner = PRUNERS[search.pruner]
        # A source-only model serves all its targets, so no one of them may stop it.
        prunable = variant.is_network and variant.adapts and not study.target.finetune
        self.prunable = prunable and self._pruner.passing < 1 and size(self.space) > 1
        self.together = min(budget, LARGEST_ROUND) if self.prunable else 0
        self._sampler = Sampler(search.sampler, (search.seed, self._name), self.space, self._point({}))
        self._stored = StoredStudy(storage, self._name, self.space)
        self._rounds = Rounds(budget, self._survivors)
        self._by_key: dict[str, Proposal] = {}
        self._proposed = self._valued = (
            0  # all below these numbers have been proposed, and have a first value
        )

    def _parameters(self, point: Parameters) -> Parameters:
        return self.study.point(
            self.variant, {key: self._lists.get((key, own), own) for key, own in point.items()}
        )

    def _point(self, parameters: Parameters) -> Parameters:
        """As Optuna holds it."""
        values = self.study.values(self.variant, parameters)
        return {name: as_choice(values[name]) for name in self.space}

    def _proposal(self, point: Parameters) -> Proposal:
        configuration = Configuration(self.setting, self.variant, self._parameters(point))
        return Proposal(configuration, point, self._steps(configuration))

    def _steps(self, configuration: Configuration) -> dict[int, int]:
        if not self.prunable:
            return {}
        epochs = self.study.adaptation_epochs(self.variant, configuration.parameters)
        return {epochs.start + step: step for step in rung_epochs(self.study.search.first_rung, len(epochs))}

    def _survivors(self, step: int, ranked: Sequence[int]) -> set[int]:
        tried = self.study.tried(self.variant)
        lengths = [{name: value} for name in tried if "epochs" in name for value in tried[name]]
        longest = max(len(self.study.adaptation_epochs(self.variant, own)) for own in [{}, *lengths])
        return survivors(self._pruner.build(self.study.search.first_rung, longest), self._name, step, ranked)

    def rungs(self, configuration: Configuration) -> tuple[int, ...]:
        proposal = self._by_key.get(configuration.key)
        return tuple(proposal.steps if proposal else self._steps(configuration))

    def earlier(self, recorded: Mapping[str, Recorded]) -> Iterable[tuple[Configuration, State]]:
        known = self._by_key = self._stored.read(self._proposal)
        first = Configuration(self.setting, self.variant, self.study.point(self.variant)).key
        # Where no turn was recorded, a pruned configuration must not be taken for the first one.
        for key in sorted(recorded, key=lambda key: (key != first, recorded[key].state == "pruned")):
            if key not in known:
                known[key] = self._proposal(self._point(recorded[key].trials[0].parameters))
                known[key].turn = recorded[key].trials[0].turn
                self.restored += 1
        self._rounds.restore(list(known.values()))
        proposals = sorted(self._rounds.proposals.items())
        for number, proposal in proposals:
            proposal.resume(recorded.get(proposal.configuration.key))
            self._sampler.add(number, proposal.point)
            self._stored.write(proposal)
        return [(proposal.configuration, proposal.state) for _, proposal in proposals]

    def propose(self) -> Configuration | None:
        rounds = self._rounds
        while self._proposed in rounds.proposals:
            self._proposed += 1
        while self._valued < self._proposed and rounds.proposals[self._valued].first_value is not None:
            self._valued += 1
        number = self._proposed
        if number < rounds.total and self._valued >= self._sampler.needs(number):
            turn = rounds.turn_of(number)
        elif number == self.budget < size(self.space) and self._has_lost_its_survivors():
            turn = Turn(number=number, round=(number, number + 1))  # alone in its round, it is never pruned
        else:
            return None
        proposal = self._proposal(self._sampler.draw(number, self._first_value))
        proposal.turn, self._by_key[proposal.configuration.key] = turn, proposal
        rounds.add(proposal, turn)
        self._sampler.add(number, proposal.point)
        self._stored.write(proposal)
        return proposal.configuration

    def _first_value(self, number: int) -> float:
        value = self._rounds.proposals[number].first_value
        assert value is not None
        return value

    def _has_lost_its_survivors(self) -> bool:
        """Whether all that escaped pruning has failed."""
        proposals = self._by_key.values()
        return all(own.state in ("pruned", "failed") for own in proposals) and any(
            own.state == "pruned" for own in proposals
        )

    def turn(self, configuration: Configuration) -> Turn | None:
        return self._by_key[configuration.key].turn

    def learns_from_end(self, configuration: Configuration) -> bool:
        proposal, last = self._by_key[configuration.key], self._rounds.total - 1
        return not proposal.steps and self._rounds.turns[proposal].number < self._sampler.needs(last)

    def report(self, configuration: Configuration, epoch: int, value: float) -> None:
        proposal = self._by_key[configuration.key]
        step = proposal.steps[epoch]
        if step <= proposal.passed:  # an earlier start has decided
            proposal.values.setdefault(step, comparable(value))
            self.verdicts.append((configuration, True))
        else:
            proposal.values[step] = comparable(value)
            self._rounds.wait(proposal, step)
        self._stored.write(proposal)
        self._decide()

    def close(self, configuration: Configuration, state: State, value: float | None) -> None:
        proposal = self._by_key[configuration.key]
        if proposal.state == "unfinished":
            proposal.state, proposal.final = state, None if value is None else comparable(value)
            self._stored.write(proposal)
            self._decide()

    def _decide(self) -> None:
        for proposal, step, passes in self._rounds.decide():
            if passes:
                proposal.passed = step
                self._stored.write(proposal)
            self.verdicts.append((proposal.configuration, passes))

    def survival(self, position: int, rung: int) -> float:
        if position == 0 or rung == 0:
            return 1.0
        # The first takes one of the places. Where there is no other, the best may have to go on beside it.
        others = max(math.floor(self.budget * self._pruner.passing**rung + 1e-9) - 1, 0.5)
        return others / (self.budget - 1)
