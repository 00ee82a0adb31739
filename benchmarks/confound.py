"""A planted confound: two synthetic sources whose scanner foretells the label, and what each method recovers.

python -m benchmarks.confound FOLDER [--seeds 5] [--epochs 48]

The target has new people from both scanners, with the classes in equal shares on each, so that the scanner
foretells nothing there. No weight is tuned: every method runs at its default.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import typer

from ablations.grid import ablation
from ad2a.data.synth import synthesise
from ad2a.evaluation import metrics
from ad2a.evaluation.statistics import Estimate, estimate
from ad2a.runs.ensembles import trials_of
from ad2a.runs.results import Results
from ad2a.study import Study
from benchmarks.methods import AUC, difference
from search.driver import run
from search.running.in_process import InProcess

SOURCE, TESTED = 50, 25  # people of each source, and of each scanner and class in the target
CASES = {"balanced": 25, "confounded": 45}  # with AD in site-A. Site-B has as many with CN.
SEPARATE = {"losses": {"beta": "adversary"}, "train": {"sources": "separate"}}
VARIANTS = {
    "balanced": ["ADN"],
    "confounded": ["ADN", "DG-DANN", "DG-CORAL", "DG-MMD", "GroupDRO", "AD2A-S", "AD2A-S separate"],
}


def _manifest(cohort: Path, name: str) -> Path:
    table = pd.read_csv(cohort)
    place = table.groupby(["domain", "label"]).cumcount() - TESTED
    common = (table["domain"] == "site-A") == (table["label"] == "AD")
    table.loc[place < 0, "domain"] = "both"
    table[place < np.where(common, CASES[name], SOURCE - CASES[name])].to_csv(
        path := cohort.with_name(f"{name}.csv"), index=False
    )
    return path


def _study(manifest: Path, variants: list[str], seeds: int, epochs: int) -> Study:
    keys = {"manifest": manifest, "tasks": ["AD vs CN"], "transfers": ["site-A + site-B -> both"]}
    keys |= {"variants": variants, "variant": {"AD2A-S separate": SEPARATE}, "seeds": list(range(seeds))}
    model, train = {"channels": [8, 16], "crop": False}, {"recipe": "tuned", "epochs": epochs}
    return Study.model_validate(keys | {"model": model, "train": train})


class Measured(NamedTuple):
    source: float  # the AUC on `val`
    target: Estimate
    against: Estimate  # on the target's people whose scanner foretells the other class
    scanner: float  # the AUC of the same scores for telling the target's scanners apart


def _measured(results: Results, variant: str) -> Measured:
    trials = trials_of(results, results.chosen[results.study.all_settings()[0], variant])
    seeds = [results.predictions(trial) for trial in trials]
    labels, probabilities = seeds[0].labels, np.stack([own.probabilities for own in seeds])[None]
    scanners = results.cohort["subject"].iloc[seeds[0].rows].str.startswith("B").to_numpy(dtype=int)

    def on(people: np.ndarray) -> Estimate:
        own = probabilities[:, :, people]
        return estimate(labels[people], people, len(labels), own, own.argmax(-1))

    return Measured(
        results.trials.set_index("trial")["source_auc"][trials].mean(),
        on(np.arange(len(labels))),
        on(np.flatnonzero(scanners != labels)),
        float(np.mean([metrics.auc(scanners, own.probabilities) for own in seeds])),
    )


def _beside(own: Estimate, plain: Estimate) -> str:
    gain = difference(own, plain)[0, AUC]
    low, high = gain.difference_interval()
    change = f"{gain.value:+.2f} [{low:+.2f}, {high:+.2f}]" * (own is not plain)
    return f"{own.values[0, AUC].mean():.2f} | {change}"


def main(folder: Path, seeds: int = 5, epochs: int = 48) -> None:
    people = 2 * (TESTED + max(CASES.values()))
    cohort = synthesise(
        folder.resolve() / "cohort",
        subjects=people,
        domains=2,
        resolution=12,
        classes=("CN", "AD"),
        shares=(1, 1),
    )
    found: dict[tuple[str, str], Measured] = {}
    for name, variants in VARIANTS.items():
        experiment = ablation(_study(_manifest(cohort, name), variants, seeds, epochs))
        results = run(experiment, folder / name, executor=InProcess(), report=False).results
        found |= {(name, variant): _measured(results, variant) for variant in variants}
    plain = found["confounded", "ADN"]
    print(
        "| sources | variant | source AUC | target AUC | gain | AUC against the confound | gain | AUC for the scanner |"
    )
    print("| --- " * 8 + "|")
    for (name, variant), own in found.items():
        scores = f"{_beside(own.target, plain.target)} | {_beside(own.against, plain.against)}"
        print(f"| {name} | `{variant}` | {own.source:.2f} | {scores} | {own.scanner:.2f} |")


if __name__ == "__main__":
    typer.run(main)
