"""Setting runs side by side: the same settings, test people and seeds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from ad2a.errors import InputError, first_few, listing
from ad2a.evaluation.comparisons import Configs, Evaluator, Fold
from ad2a.evaluation.metrics import is_labelled
from ad2a.evaluation.statistics import Uncertainty
from ad2a.report.compare.keys import differing_keys
from ad2a.report.groups import FoldGroup, groups_of
from ad2a.runs.results import Results

Scan = tuple[str, float]  # its subject and its label, which is all that pairing needs
CHOOSE_THE_TEST_SET = (
    "manifest",
    "visits",
    "splits",
    "names.",
    "target.",
    "ablate.finetune",
    "search.finetune",
)


def label(variant: str, run: str) -> str:
    return f"{variant} ({run})"


def _tested(group: FoldGroup, fold: int) -> tuple[list[Scan], np.ndarray]:
    """Its labelled test scans in order, and their places among the fold's predictions."""
    rows = group.test[fold]
    scans = list(
        zip(group.results.cohort["subject"].to_numpy()[rows], group.labels[rows].tolist(), strict=True)
    )
    places = sorted(np.flatnonzero(is_labelled(group.labels[rows])), key=scans.__getitem__)
    return [scans[at] for at in places], np.array(places, int)


def _why_unpaired(first: FoldGroup, second: FoldGroup) -> str:
    if len(first.test) != len(second.test):
        return f"they have {len(first.test)} and {len(second.test)} folds"
    for fold in first.test:
        ours, theirs = (_tested(group, fold)[0] for group in (first, second))
        scans = [Counter(subject for subject, _ in own) for own in (ours, theirs)]
        where = f" in fold {fold}" * (len(first.test) > 1)
        if alone := sorted(scans[0].keys() ^ scans[1].keys()):
            sizes = f"{len(scans[0])} and {len(scans[1])} people{where}"
            return f"they test {sizes}, and only one tests {first_few(alone, 3)}"
        if uneven := [subject for subject in scans[0] if scans[0][subject] != scans[1][subject]]:
            return f"they test different numbers of scans{where} of {first_few(uneven, 3)}"
        if changed := sorted({own[0] for own, other in zip(ours, theirs, strict=True) if own != other}):
            return f"their labels differ for {first_few(changed, 3)}"
    return ""


def _counterpart(
    group: FoldGroup, firsts: Sequence[FoldGroup], others: Sequence[FoldGroup]
) -> FoldGroup | None:
    """The setting of the same name, or else the only one that tests the same scans after another source."""
    if named := [other for other in others if other.key == group.key]:
        return named[0]
    alike = [
        other
        for other in others
        if other.key | {"transfer": group.key["transfer"]} == group.key
        and all(other.key != own.key for own in firsts)
        and not _why_unpaired(group, other)
    ]
    return alike[0] if len(alike) == 1 else None


def name_of(group: FoldGroup) -> str:
    return ", ".join(group.key.values())


class Paired:
    """One setting of every run, as if all their variants were one run's."""

    def __init__(self, groups: Mapping[str, FoldGroup], seeds: Sequence[int]) -> None:
        self.groups, self.seeds = groups, seeds
        first = next(iter(groups.values()))
        self.key, self.leaky, self.kind, self.worthwhile = (
            first.key,
            first.leaky,
            first.kind,
            first.worthwhile,
        )
        self._places = {
            (run, fold): _tested(own, fold)[1] for run, own in groups.items() for fold in own.test
        }
        self._sources: dict[str, tuple[str, int, str]] = {}
        self.selected: dict[str, Configs] = {}
        for run, group in groups.items():
            for variant, configs in group.selected.items():
                self.selected[label(variant, run)] = {fold: label(own, run) for fold, own in configs.items()}
                self._sources |= {label(own, run): (run, fold, own) for fold, own in configs.items()}
        rows = {fold: own[self._places[next(iter(groups)), fold]] for fold, own in first.test.items()}
        folds = {fold: Fold(first.labels[own], first.people[own]) for fold, own in rows.items()}
        self.evaluator = Evaluator(folds, len(seeds), self._predictions, self.kind.uncertainty)

    def _predictions(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        run, fold, config = self._sources[name]
        group = self.groups[run]
        kept = np.ix_(np.isin(sorted(group.study.seeds), self.seeds), self._places[run, fold])
        probabilities, predicted = group.evaluator.predictions(config)
        return probabilities[kept], predicted[kept]

    @cached_property
    def measured(self) -> Uncertainty:
        return self.evaluator.measure([[(1, configs)] for configs in self.selected.values()])


def _shared_seeds(runs: Mapping[str, Results]) -> list[int]:
    if seeds := sorted(set.intersection(*(set(run.study.seeds) for run in runs.values()))):
        return seeds
    each = [f"{name} has the seeds {list(run.study.seeds)}" for name, run in runs.items()]
    raise InputError(
        listing("The runs cannot be paired, as they share no seed. Add the same seeds to each:", each)
    )


def pair(runs: Mapping[str, Results]) -> tuple[list[Paired], list[str]]:
    """The settings that all runs have, and notes on what was left out. Refuses runs that test other people."""
    groups = {name: groups_of(run) for name, run in runs.items()}
    (first, firsts), *others = groups.items()
    matched = [
        {first: own}
        | {name: found for name, theirs in others if (found := _counterpart(own, firsts, theirs))}
        for own in firsts
    ]
    if not (matched := [own for own in matched if len(own) == len(runs)]):
        each = [
            f"{name} has {first_few([f'({name_of(group)})' for group in own])}"
            for name, own in groups.items()
        ]
        heading = "The runs cannot be paired, as they have no task and split with the same test people:"
        raise InputError(listing(heading, each))
    problems = [
        f"{first} and {name}, in {name_of(own[first])}: {why}"
        for own in matched
        for name, _ in others
        if (why := _why_unpaired(own[first], own[name]))
    ]
    if problems:
        keys = [key for key in differing_keys(runs)["key"] if key.startswith(CHOOSE_THE_TEST_SET)]
        problems += [f"These keys differ, and may be the cause: {', '.join(keys)}"] * bool(keys)
        raise InputError(listing("The runs cannot be paired, as they do not test the same people:", problems))
    seeds, notes = _shared_seeds(runs), []
    for name, own in groups.items():
        if unused := [
            f"({name_of(group)})" for group in own if all(group is not each[name] for each in matched)
        ]:
            notes.append(f"Left out of {name}, as not all runs have it: {first_few(unused)}.")
        notes += [
            f"In {name}, {each[name].key['transfer']} is set against {each[first].key['transfer']}."
            for each in matched
            if each[name].key != each[first].key
        ]
    if any(len(run.study.seeds) > len(seeds) for run in runs.values()):
        notes.append(f"Only the seeds that all runs have are scored: {', '.join(map(str, seeds))}.")
    return [Paired(own, seeds) for own in matched], list(dict.fromkeys(notes))
