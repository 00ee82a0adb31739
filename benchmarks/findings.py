"""How often a primary variant that is no better is called different, and whether `plan` keeps its promise.

    python -m benchmarks.findings [--repeats 2000] [--pilots 500]

Each repeat draws new people, with one to three scans each, and new seeds. In the first table a run has four equal
variants and four settings: the models of two sources, each tested at two targets. So every setting shares its
people with one other and its models with another. In the second, a pilot is followed by a new study of the size
that it advises.
"""

import argparse
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from ad2a.evaluation.power import Pilot
from ad2a.evaluation.statistics import LEVEL, Estimate, Uncertainty, holm, over_settings
from ad2a.tasks import CLASSIFICATION, REGRESSION, TaskKind

VARIANTS, SOURCES, TARGETS = 4, 2, 2
AUC, POWER = 0.8, 0.8


class Scenario(NamedTuple):
    cases: int
    controls: int  # a regression has only cases
    seeds: int
    seed_noise: float  # the sd of a seed's AUC, roughly, or of the logarithm of its MAE
    gain: float = 0.0  # of the first variant: in AUC, or as a share of the others' MAE
    tests: int = 1  # in Holm's family, for a plan

    @property
    def kind(self) -> TaskKind:
        return CLASSIFICATION if self.controls else REGRESSION

    @property
    def difference(self) -> float:
        """The true gain in AUC or MAE."""
        return self.gain * (1 if self.controls else np.sqrt(2 / np.pi) * np.exp(self.seed_noise**2 / 2))


EQUAL = [
    Scenario(*size, seeds, noise) for size in ((30, 30), (60, 240)) for seeds in (3, 5) for noise in (0, 0.02)
]
EQUAL += [
    Scenario(30, 30, 5, 0.06),
    Scenario(60, 240, 10, 0.01),
    Scenario(100, 0, 3, 0.05),
    Scenario(100, 0, 5, 0.05),
]
PILOTS = [
    Scenario(30, 30, 3, 0, 0.05),
    Scenario(30, 30, 3, 0.02, 0.05),
    Scenario(30, 30, 3, 0.06, 0.08),
    Scenario(30, 30, 2, 0.02, 0.08),
    Scenario(30, 30, 5, 0.02, 0.05, tests=6),
    Scenario(10, 40, 10, 0.02, 0.05),
    Scenario(60, 0, 3, 0.05, 0.15),
]


def _draw(
    rng: np.random.Generator, scenario: Scenario, variants: int, sources: int, targets: int
) -> list[Estimate]:
    """For each setting, the first variant minus each other one."""
    count, runs = scenario.cases + scenario.controls, (sources, variants, scenario.seeds)
    of_model, ahead = rng.normal(size=(*runs, 1)), scenario.gain * (np.arange(variants) == 0)[:, None, None]
    found = []
    for target in range(targets):
        people = np.repeat(np.arange(count), rng.integers(1, 4, count))
        # Unit variance: the person, the variant's view of them, the model's view of them, and the scan.
        noise = 0.7 * rng.normal(size=count) + 0.3 * rng.normal(size=(variants, 1, count))
        noise = (noise + 0.5 * rng.normal(size=(*runs, count)))[..., people]
        noise = noise + np.sqrt(0.17) * rng.normal(size=len(people))
        if scenario.controls:
            labels, spread = (people >= scenario.cases).astype(int), 5 * scenario.seed_noise
            scores = (ndtri(AUC + ahead) * np.sqrt(2 + spread**2) + spread * of_model) * (
                0.5 - labels
            ) + noise
            outputs = ndtr(np.stack([scores, -scores], -1))
        else:
            labels = 3 * rng.normal(size=count)[people]
            outputs = (labels + noise * (1 - ahead) * np.exp(scenario.seed_noise * of_model))[..., None]
        outputs = outputs.reshape(-1, *outputs.shape[2:])
        scored = scenario.kind.uncertainty.estimate(
            labels, people + target * count, targets * count, outputs, outputs.argmax(-1)
        )
        for values, influence in zip(
            np.split(scored.values, sources), np.split(scored.influence, sources), strict=True
        ):
            found.append(
                scored._replace(values=values[:1] - values[1:], influence=influence[:1] - influence[1:])
            )
    return found


def _headline(scenario: Scenario, found: Estimate) -> Uncertainty:
    kind = scenario.kind
    return kind.uncertainty.of(found)[:, kind.uncertainty.metrics.index(kind.headline)]


def false_findings(scenario: Scenario, repeats: int) -> dict[str, float]:
    """Shares of runs. `if independent` is what taking the settings for independent would give."""
    rng, each, means = np.random.default_rng(0), [], []
    for _ in range(repeats):
        settings = _draw(rng, scenario, VARIANTS, SOURCES, TARGETS)
        each += [_headline(scenario, own) for own in settings]
        means.append(_headline(scenario, over_settings(settings)))
    single, mean = map(scenario.kind.uncertainty.joined, (each, means))
    apart = {
        name: getattr(single, name).reshape(repeats, -1, VARIANTS - 1).mean(1).ravel() / (SOURCES * TARGETS)
        for name in ("people_variance", "seed_variance", "overlap")
    }

    def any_after_holm(found: Uncertainty) -> float:
        return float(np.mean([holm(row).min() < LEVEL for row in found.p_value().reshape(repeats, -1)]))

    return {
        "any of 12, Holm": any_after_holm(single),
        "a mean over settings": float((mean.p_value() < LEVEL).mean()),
        "any of 3 means, Holm": any_after_holm(mean),
        "a mean, if independent": float((replace(mean, **apart).p_value() < LEVEL).mean()),
    }


def achieved_power(scenario: Scenario, pilots: int) -> dict[str, float]:
    """The share of pilots that give advice, its median, and the share of the advised studies that find the gain."""
    rng, level, rows = np.random.default_rng(0), LEVEL / scenario.tests, []
    for _ in range(pilots):
        pilot = Pilot(_headline(scenario, _draw(rng, scenario, 2, 1, 1)[0])[0])
        seeds, growth = pilot.advice(scenario.difference, level, POWER)
        if np.isfinite(seeds):
            cases, controls = (int(np.ceil(growth * own)) for own in (scenario.cases, scenario.controls))
            study = scenario._replace(cases=cases, controls=controls, seeds=int(seeds))
            found = _headline(study, _draw(rng, study, 2, 1, 1)[0])[0]
            rows.append((seeds, cases + controls, scenario.kind.sign * found.value > found.margin(level)))
    seeds, people, _ = np.median(rows, 0)
    power = float(np.mean([found for *_, found in rows]))
    return {"advised": len(rows) / pilots, "its seeds": seeds, "its people": people, "power": power}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=2000)
    parser.add_argument("--pilots", type=int, default=500)
    options = parser.parse_args()
    for simulate, scenarios, count in (
        (false_findings, EQUAL, options.repeats),
        (achieved_power, PILOTS, options.pilots),
    ):
        if count:
            found = pd.DataFrame([simulate(scenario, count) for scenario in scenarios])
            print(pd.DataFrame(scenarios).join(found.round(3)).to_string(index=False), flush=True)


if __name__ == "__main__":
    main()
