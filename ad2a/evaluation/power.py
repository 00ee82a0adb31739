"""The seeds and test people that a difference needs, judged from a pilot.

A difference's variance has three parts. One falls with more people, one with more seeds, and the overlap with both.
A pilot measures them roughly, so power is averaged over the true values that could have given its figures.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from ad2a.evaluation.statistics import NOTHING, Uncertainty

SEEDS = (3, 5, 8, 10, 15, 20, 30, 50, 100)  # the numbers that are advised
MOST_GROWTH = 100  # times the pilot's people
DRAWS = 1000


class Size(NamedTuple):
    """NaN where nothing within reach is enough."""

    seeds: float = np.nan
    growth: float = np.nan  # times the pilot's test people


def _true_variance(measured: float, df: float, least: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """Draws of what a measured variance may really be, given that it is at least `least`: Jeffreys' posterior."""
    measured = max(measured, 1e-3 * least.max(), NOTHING)  # keeps the quantile below from rounding to 0
    with np.errstate(divide="ignore"):
        possible = special.gammainc(df / 2, df / 2 * measured / least)
    return np.maximum(
        measured * df / 2 / special.gammaincinv(df / 2, np.maximum(chance * possible, 1e-300)), least
    )


class Pilot:
    """Of one difference in one metric, measured with two or more seeds."""

    def __init__(self, found: Uncertainty) -> None:
        self.found, self.seeds = found, int(found.seed_df) + 1
        rng = np.random.default_rng(0)
        evenly = (np.arange(DRAWS) + 0.5) / DRAWS
        *chance, self._of_seeds, of_people = (rng.permutation(evenly) for _ in range(5))
        self._of_people = special.ndtri(of_people)
        people_df, seed_df = float(found.people_df), float(found.seed_df)
        self.overlap = _true_variance(float(found.overlap), people_df * seed_df, np.zeros(DRAWS), chance[0])
        self.of_people = (
            _true_variance(float(found.people_variance), people_df, self.overlap, chance[1]) - self.overlap
        )
        self.of_seeds = (
            _true_variance(float(found.seed_variance), seed_df, self.overlap, chance[2]) - self.overlap
        )

    def _least_growth(self, seeds: np.ndarray, difference: float, level: float, power: float) -> np.ndarray:
        """For each number of seeds, by bisection."""
        seeds = seeds[:, None]
        more_seeds, found = seeds / self.seeds, self.found
        spread_of_seeds = special.chdtri(seeds - 1, self._of_seeds) / (seeds - 1)

        def is_enough(growth: np.ndarray) -> np.ndarray:
            overlap = self.overlap / (growth * more_seeds)
            people, seed = self.of_people / growth + overlap, self.of_seeds / more_seeds + overlap
            df = found.people_df * growth
            # What the study would measure, with the noise of its own variances.
            study = replace(
                found,
                people_variance=people * np.exp(self._of_people * np.sqrt(2 / df) - 1 / df),
                seed_variance=seed * spread_of_seeds,
                overlap=overlap,
                people_df=df,
                seed_df=seeds - 1,
                people=found.people * growth,
                graded=found.graded * growth,
            )
            found_it = special.ndtr((difference - study.margin(level)) / np.sqrt(people + seed - overlap))
            return found_it.mean(1, keepdims=True) >= power

        least, most = np.ones(seeds.shape), np.full(seeds.shape, float(MOST_GROWTH))
        low, high = least, most
        for _ in range(9):
            middle = np.sqrt(low * high)
            enough = is_enough(middle)
            low, high = np.where(enough, low, middle), np.where(enough, middle, high)
        return np.select([is_enough(least), is_enough(most)], [least, high], np.nan)[:, 0]

    def advice(self, difference: float, level: float, power: float) -> Size:
        """The least seeds × people that find a true `difference` with this `power`, two-sided at this `level`."""
        if not self.found.people_variance + self.found.seed_variance > NOTHING:
            return Size()  # the two agree on everyone, which says nothing of two that differ
        seeds = np.array([self.seeds, *(count for count in SEEDS if count > self.seeds)])
        growth = self._least_growth(seeds, difference, level, power)
        sizes = [Size(int(count), float(own)) for count, own in zip(seeds, growth, strict=True) if own >= 1]
        return min(sizes, key=lambda size: size.seeds * size.growth, default=Size())
