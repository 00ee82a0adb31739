"""How often the 95% intervals hold the truth, and how often equal variants are called different.

    python -m benchmarks.coverage [--repeats 2000]

Each repeat draws new people, with one to five scans each, and new seeds for four variants that are equally
good. A score is normal, so the true metrics are known exactly.
"""

import argparse
import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from ad2a.evaluation.metrics import METRICS
from ad2a.evaluation.statistics import LEVEL, Estimate, Uncertainty, estimate, holm

VARIANTS = 4


class Scenario(NamedTuple):
    cases: int
    controls: int
    seeds: int
    seed_noise: float  # the sd of the classes' separation; 0.2 moves an AUC of 0.8 by 0.04
    auc: float = 0.8


def _draw(rng: np.random.Generator, scenario: Scenario, separation: float) -> Estimate:
    count, runs = scenario.cases + scenario.controls, (VARIANTS, scenario.seeds)
    people = np.repeat(np.arange(count), rng.integers(1, 6, count))
    labels = (people >= scenario.cases).astype(int)
    # Unit variance: the person, the variant's view of them, the seed's view of them, and the scan.
    of_person = 0.7 * rng.normal(size=count) + 0.3 * rng.normal(size=(VARIANTS, 1, count))
    of_person = of_person + 0.5 * rng.normal(size=(*runs, count))
    noise = of_person[..., people] + np.sqrt(0.17) * rng.normal(size=len(people))
    apart, offset = rng.normal(0, scenario.seed_noise, (2, *runs, 1))
    scores = (separation + apart) * (0.5 - labels) + offset + noise
    return estimate(labels, people, count, ndtr(np.stack([scores, -scores], -1)), (scores < 0).astype(int))


def simulate(scenario: Scenario, repeats: int) -> dict[str, float]:
    """The coverage of each metric, and the share of false findings in one pair and among all six."""
    rng = np.random.default_rng(0)
    separation = ndtri(scenario.auc) * np.sqrt(2 + scenario.seed_noise**2)
    rate = ndtr(separation / 2 / np.sqrt(1 + 1.25 * scenario.seed_noise**2))
    truth = np.array([scenario.auc if metric == "auc" else rate for metric in METRICS])
    first, second = np.triu_indices(VARIANTS, 1)
    arms, pairs = [], []
    for _ in range(repeats):
        values, influence, people = found = _draw(rng, scenario, separation)
        arms.append(Uncertainty.of(found))
        gaps = Estimate(values[first] - values[second], influence[first] - influence[second], people)
        pairs.append(Uncertainty.of(gaps))
    low, high = Uncertainty.joined(arms).interval()
    p = Uncertainty.joined(pairs)[:, METRICS.index("auc")].p_value().reshape(repeats, -1)
    return {
        **dict(zip(METRICS, ((low <= truth) & (truth <= high)).mean(0).tolist(), strict=True)),
        "one pair": float((p < LEVEL).mean()),
        "any pair, Holm": float(np.mean([holm(row).min() < LEVEL for row in p])),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=2000)
    repeats = parser.parse_args().repeats
    grid = itertools.product([(30, 30), (20, 120), (71, 447)], (3, 5), (0, 0.1, 0.3))
    scenarios = [Scenario(*size, seeds, noise) for size, seeds, noise in grid]
    scenarios += [Scenario(6, 24, 3, 0.2), Scenario(20, 120, 3, 0.2, 0.95), Scenario(20, 120, 2, 0.2)]
    scenarios += [Scenario(20, 120, 1, 0), Scenario(20, 120, 1, 0.3)]
    rows = [
        scenario._asdict() | {f"{name} %": 100 * share for name, share in simulate(scenario, repeats).items()}
        for scenario in scenarios
    ]
    print(pd.DataFrame(rows).round({name: 1 for name in rows[0] if "%" in name}).to_string(index=False))


if __name__ == "__main__":
    main()
