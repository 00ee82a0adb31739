"""Intervals and p-values that count both sources of noise: who was tested, and the seed.

People are resampled by the jackknife, which has a closed form for these metrics: no random draw is needed,
and the jackknife of a difference is the difference of the jackknives. Seeds are too few to resample, so
their spread gets Student's t. docs/statistics.md gives the formulas and their measured coverage.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import special

from ad2a.evaluation.metrics import METRICS, scored_classes

# In the shapes below, a row is one thing that is measured: a configuration, or a contrast of several.
LEVEL = 0.05
NOTHING = 1e-20  # a variance below this is rounding error


class Estimate(NamedTuple):
    values: np.ndarray  # [row, metric, seed]
    influence: np.ndarray  # [row, metric, seed, person]: how far the value falls without that person
    people: np.ndarray  # [metric]: how many people the metric rests on; for AUC, those of the rarest class
    classes: int = 2


def _placements(scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """The share of the other class that each scan is rightly ranked against. Its mean is the AUC."""
    flat = scores.reshape(-1, len(positive))
    order = flat.argsort(1)
    ranked, cases = np.take_along_axis(flat, order, 1), positive[order]
    tied = np.zeros((len(flat), len(positive) + 1), bool)
    tied[:, 1:-1] = ranked[:, 1:] == ranked[:, :-1]

    def below(members: np.ndarray) -> np.ndarray:
        """The share of the members below each scan, ties counting half."""
        after = members.cumsum(1, dtype=np.int32)
        start = np.maximum.accumulate(np.where(tied[:, :-1], 0, after - members), 1)
        end = np.minimum.accumulate(np.where(tied[:, 1:], after[:, -1:], after)[:, ::-1], 1)[:, ::-1]
        return (start + end) / (2 * after[:, -1:])

    placements = np.empty(flat.shape)
    np.put_along_axis(placements, order, np.where(cases, below(~cases), 1 - below(cases)), 1)
    return placements.reshape(scores.shape)


def _mean(
    outcomes: np.ndarray, members: np.ndarray, people: np.ndarray, population: int
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of `outcomes` [..., scan] over some scans, and each person's influence on it."""
    rows = np.flatnonzero(members)
    rows = rows[people[rows].argsort(kind="stable")]
    who, starts, scans = np.unique(people[rows], return_index=True, return_counts=True)
    own = outcomes[..., rows].astype(np.float64, copy=False)
    sums = own if len(who) == len(rows) else np.add.reduceat(own, starts, -1)
    mean = own.sum(-1) / len(rows)
    influence = np.zeros((*mean.shape, population))
    # One person alone gives 0 / 0: a metric that rests on them has no interval.
    others = np.where(len(who) > 1, len(rows) - scans, np.nan)
    influence[..., who] = (sums - mean[..., None] * scans) / others * np.sqrt(1 - 1 / max(len(who), 1))
    return mean, influence


def estimate(
    labels: np.ndarray, people: np.ndarray, population: int, probabilities: np.ndarray, predicted: np.ndarray
) -> Estimate:
    """Score one fold's labelled scans. `people` numbers each scan's person, below `population`.

    `probabilities` is [row, seed, scan, class], and `predicted` is [row, seed, scan].
    """
    rows, seeds, _, classes = probabilities.shape
    values = np.zeros((rows, len(METRICS), seeds))
    influence = np.zeros((*values.shape, population))
    counts = np.full(len(METRICS), population)

    def add(metric: str, weight: float, outcomes: np.ndarray, *samples: np.ndarray) -> None:
        """Add a mean over each sample of scans. The AUC has two, whose means are equal."""
        at = METRICS.index(metric)
        for members in samples:
            mean, own = _mean(outcomes, members, people, population)
            values[:, at] += weight * mean / len(samples)
            influence[:, at] += weight * own
            counts[at] = min(counts[at], len(np.unique(people[members])))

    right, scored = predicted == labels, scored_classes(classes)
    with np.errstate(invalid="ignore", divide="ignore"):
        add("acc", 1, right, labels >= 0)
        for index in range(classes):
            own = labels == index
            add("bacc", 1 / classes, right, own)
            if index in scored:
                add("sen", 1 / len(scored), right, own)
                add("spe", 1 / len(scored), predicted != index, ~own)
                ranks = _placements(probabilities[..., index], own) if len(labels) else right
                add("auc", 1 / len(scored), ranks, own, ~own)
    return Estimate(values, influence, counts, classes)


def over_folds(folds: Sequence[Estimate]) -> Estimate:
    """The mean over the folds in which each metric is defined. Different models' scores are not pooled."""
    if len(folds) == 1:
        return folds[0]
    defined = np.array([fold.people > 0 for fold in folds])[:, :, None]
    count = np.where(defined.any(0), defined.sum(0), np.nan)
    pairs = list(zip(defined, folds, strict=True))
    return Estimate(
        np.sum([np.where(has, fold.values, 0) for has, fold in pairs], 0) / count,
        np.sum([np.where(has[..., None], fold.influence, 0) for has, fold in pairs], 0) / count[..., None],
        np.sum([fold.people for fold in folds], 0),
        folds[0].classes,
    )


def over_settings(settings: Iterable[Estimate]) -> Estimate:
    """The mean in which each setting counts once. All number their people alike, and have the same seeds.

    Summing person by person and seed by seed counts what settings share once: a copy of a setting adds nothing.
    """
    parts = iter(settings)  # one at a time, as each can be large
    values, influence, people, classes = next(parts)
    counts = [people]
    for own in parts:
        values, influence, classes = values + own.values, influence + own.influence, min(classes, own.classes)
        counts.append(own.people)
    if len(counts) == 1:
        return Estimate(values, influence, people, classes)
    # The harmonic mean leaves about as much room for unseen people as the settings do on average.
    people = 1 / np.mean(1 / np.maximum(counts, 1), 0)
    return Estimate(values / len(counts), influence / len(counts), people, classes)


def _unseen_share(people: np.ndarray, level: float | np.ndarray) -> np.ndarray:
    """How common a kind of person can be, and still be missing among so many: Wilson's bound for 0 of n."""
    z_squared = special.ndtri(level / 2) ** 2
    return z_squared / (np.maximum(people, 1) + z_squared)


def _class_weights(classes: int) -> np.ndarray:
    """[metric]: the weight of one class in it. For ACC all people are one class."""
    one_of_scored = 1 / len(scored_classes(classes))
    return np.array([{"acc": 1, "bacc": 1 / classes}.get(name, one_of_scored) for name in METRICS])


@dataclass(frozen=True)
class Uncertainty:
    """Means over seeds with their variances. Every field is [row, metric]."""

    value: np.ndarray
    sd: np.ndarray  # over seeds; NaN with one seed
    people_variance: np.ndarray
    people_df: np.ndarray
    seed_variance: np.ndarray  # 0 with one seed, where it is unmeasured
    overlap: np.ndarray  # seeds also disagree person by person: both variances hold that part
    seed_df: np.ndarray
    people: np.ndarray
    class_weight: np.ndarray
    # The effective number of people behind the AUC's variance, and 0 for the other metrics. A rank says more
    # than right or wrong, so the more of them there are, the less room is left for people unlike any tested.
    graded: np.ndarray
    metrics: ClassVar[tuple[str, ...]] = METRICS
    estimate = staticmethod(estimate)

    @classmethod
    def of(cls, found: Estimate) -> "Uncertainty":
        seeds = found.values.shape[-1]
        value, squares = found.values.mean(-1), found.influence.mean(-2) ** 2
        sd, overlap = np.full(value.shape, np.nan), np.zeros(value.shape)
        if seeds > 1:
            sd = found.values.std(-1, ddof=1)
            each_seed = np.einsum("...sp,...sp->...p", found.influence, found.influence) / seeds
            disagreement = np.maximum(each_seed - squares, 0) / (seeds - 1)
            overlap = disagreement.sum(-1)
            # The people's variance holds the overlap. It comes out smaller only where seeds' errors cancel.
            squares = np.where((overlap > squares.sum(-1))[..., None], disagreement, squares)
        people_variance = np.where(np.isnan(value), np.nan, squares.sum(-1))
        seed_variance = np.nan_to_num(sd**2 / seeds)
        # The effective number of people behind the variance. Normally distributed influences make it a third
        # of all people, so three times it is the degrees of freedom.
        carriers = people_variance**2 / np.maximum((squares**2).sum(-1), 1e-300)
        carriers[people_variance < NOTHING] = 0
        people_df = np.clip(3 * carriers, 2, max(squares.shape[-1] - 1, 2))
        # Where whole seeds differ and people do not, the seeds' spread is all the noise.
        carriers[(people_variance < NOTHING) & (seed_variance > NOTHING)] = np.inf
        return cls(
            value=value,
            sd=sd,
            people_variance=people_variance,
            people_df=people_df,
            seed_variance=seed_variance,
            overlap=overlap,
            seed_df=np.full(value.shape, max(seeds - 1, 1)),
            people=np.broadcast_to(found.people, value.shape),
            **cls._by_metric(found, carriers),
        )

    @classmethod
    def _by_metric(cls, found: Estimate, carriers: np.ndarray) -> dict[str, Any]:
        return {
            "class_weight": np.broadcast_to(_class_weights(found.classes), carriers.shape),
            "graded": np.where(np.array(METRICS) == "auc", carriers, 0),
        }

    @classmethod
    def joined(cls, parts: Sequence["Uncertainty"]) -> "Uncertainty":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __getitem__(self, index: Any) -> "Uncertainty":
        return type(self)(*(field[index] for field in vars(self).values()))

    def margin(self, level: float | np.ndarray = LEVEL) -> np.ndarray:
        """Half the interval of a difference. It is never 0: even if all tested people agree, others may not."""
        unseen = _unseen_share(self.people, level) * self.class_weight / (1 + self.graded)
        return np.maximum(self._measured_margin(level), unseen)

    def _measured_margin(self, level: float | np.ndarray) -> np.ndarray:
        """Each variance keeps its own t (Banerjee, 1961). Pooled degrees of freedom cover too little."""
        people, seeds = (special.stdtrit(df, level / 2) ** 2 for df in (self.people_df, self.seed_df))
        # Three seeds often agree by chance. Were the overlap taken off at the seeds' own large t, such runs
        # would keep no seed term at all, and small p-values would come several times too often.
        beyond = seeds * self.seed_variance - np.minimum(2 * people, seeds) * self.overlap
        return np.sqrt(people * self.people_variance + np.maximum(beyond, 0))

    def interval(self) -> tuple[np.ndarray, np.ndarray]:
        """The 95% interval of a metric: Wilson's, for the sample size that would give the same margin."""
        value, margin = np.clip(self.value, 0, 1), self._measured_margin(LEVEL)
        variance = value * (1 - value)
        # z² / n. At 0 or 1 nothing varies, and n is the number of people.
        at_bound = special.ndtri(LEVEL / 2) ** 2 / np.maximum(self.people, 1) + 0 * margin
        pull = np.where(variance > 1e-12, margin**2 / np.maximum(variance, 1e-12), at_bound)
        centre, half = value + pull / 2, np.sqrt(pull * variance + pull**2 / 4)
        # Unseen people could all be scored wrongly, or all rightly.
        unseen, weight = _unseen_share(self.people, LEVEL), self.class_weight / np.sqrt(1 + self.graded)
        below, above = (unseen * np.minimum(weight, room) for room in (value, 1 - value))
        low, high = (centre - half) / (1 + pull), (centre + half) / (1 + pull)
        return np.clip(low, 0, value - below), np.clip(high, value + above, 1)

    def difference_interval(self) -> tuple[np.ndarray, np.ndarray]:
        """The 95% interval of a difference."""
        margin = self.margin()
        limit = np.maximum(np.abs(self.value), 1)  # only an interaction can pass 1
        return np.maximum(self.value - margin, -limit), np.minimum(self.value + margin, limit)

    def p_value(self) -> np.ndarray:
        """Two-sided, of a difference: the level at which its margin just reaches zero. At least 1e-12."""
        low, high = np.full(self.value.shape, -12.0), np.zeros(self.value.shape)
        for _ in range(18):
            middle = (low + high) / 2
            clear = np.abs(self.value) > self.margin(10**middle) + 1e-12
            low, high = np.where(clear, low, middle), np.where(clear, middle, high)
        # A perfect ranking of a few people has no variance, and can still be luck.
        luck = np.minimum(2 / special.comb(2 * self.people, self.people), 1) * (
            self.people_variance < NOTHING
        )
        return np.where(np.isnan(self.people_variance), np.nan, np.maximum(10**high, luck))


def holm(p: np.ndarray) -> np.ndarray:
    """Holm's corrected p-values. A NaN is no test, and stays NaN."""
    p = np.asarray(p, dtype=float)
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    corrected = np.full(len(p), np.nan)
    corrected[order] = np.minimum(np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)), 1)
    return corrected
