"""Age regression on Guys ↔ HH, as each method's MAE on the other scanner over that of a constant guess.

python -m benchmarks.age FOLDER DATA [--mm 4] [--epochs 100] [--seeds 8] [--workers 2]

It goes on where it stopped. Only the row that is given the site's mean age uses anything of the target's labels.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import typer

from ad2a.evaluation.regression import METRICS, RegressionUncertainty
from ad2a.inference.adapt import adapt
from ad2a.inference.model import Choice, load_model
from ad2a.inference.predict import predict
from ad2a.runs.ensembles import ensemble_of, trials_of
from ad2a.runs.results import Results
from ad2a.study import Study
from benchmarks.sites import channels, side_by_side
from search.driver import run, search
from search.running.in_process import InProcess

TRANSFERS = ("Guys -> HH", "HH -> Guys")
NAMES = {"ADN": "ADN", "Voxels": "ridge on the voxels"}


class Direction(NamedTuple):
    study: Study
    folder: Path


def _study(data: Path, transfer: str, mm: int, epochs: int, seeds: int, precision: str) -> Study:
    keys = {
        "manifest": data.resolve() / "sites/manifest.csv",
        "tasks": ["regress age"],
        "transfers": [transfer],
        "variants": list(NAMES),
        "seeds": list(range(seeds)),
        "model": {"channels": channels(mm), "resolution": mm * (mm > 4)},
        "train": {"recipe": "tuned", "epochs": epochs, "precision": precision},
        "search": {"C": [1e-5, 1e-4, 1e-2], "trials": 3, "sampler": "grid", "pruner": "none"},
    }
    return Study.model_validate(keys)


def _predictions(results: Results) -> dict[str, np.ndarray]:
    """By method, [seed, test scan]. An ensemble counts as one seed."""
    (setting,), found = results.study.all_settings(), {}
    for variant, name in NAMES.items():
        trials = trials_of(results, results.chosen[setting, variant])
        found[name] = np.stack([results.predictions(trial).probabilities[:, 0] for trial in trials])
        found[f"{name}, ensemble"] = ensemble_of(results, trials).predictions().probabilities.T
    splits = [results.splits[setting, seed] for seed in results.study.seeds]
    test, model = (
        results.cohort.iloc[splits[0].rows("test")],
        load_model(results.folder.path, Choice(variant="ADN")),
    )
    unlabelled = test[["path", "subject"]]
    for name, mean in (
        ("after `adapt`", None),
        ("after `adapt --mean` with the true mean", test["age"].mean()),
    ):
        table = predict(adapt(model, unlabelled, mean=mean), unlabelled).set_index("path")
        found[f"ADN, ensemble {name}"] = table["predicted"][test["path"]].to_numpy()[None]
    medians = [results.cohort["age"].iloc[split.rows("train")].median() for split in splits]
    return found | {"constant guess": np.repeat(np.array(medians)[:, None], len(test), axis=1)}


def measure(direction: Direction) -> pd.DataFrame:
    results = run(search(direction.study), direction.folder, executor=InProcess(), report=False).results
    (setting,), rows = results.study.all_settings(), []
    ages = results.cohort["age"].iloc[results.splits[setting, 0].rows("test")].to_numpy()
    for name, values in _predictions(results).items():
        each = RegressionUncertainty.estimate(ages, np.arange(len(ages)), len(ages), values[None, :, :, None])
        found = RegressionUncertainty.of(each)[0]
        low, high = (end[0] for end in found.interval())
        scores = dict(zip(METRICS, found.value, strict=True))
        rows.append({"transfer": setting.transfer, "method": name, **scores, "low": low, "high": high})
    table = pd.DataFrame(rows)
    return table.assign(ratio=table["mae"] / table["mae"].iloc[-1])


def main(
    folder: Path,
    data: Path,
    mm: int = 4,
    epochs: int = 100,
    seeds: int = 8,
    precision: str = "auto",
    workers: int = 2,
    minutes: float = 600,
) -> None:
    directions = [
        Direction(
            _study(data, own, mm, epochs, seeds, precision), folder.resolve() / own.replace(" -> ", "-to-")
        )
        for own in TRANSFERS
    ]
    print(
        "| transfer | method | MAE in years [95%] | of the constant's | r | error slope |\n"
        + "| --- " * 6
        + "|"
    )
    for table in side_by_side(measure, directions, workers, minutes):
        table.to_csv(folder / f"{table['transfer'][0].replace(' -> ', '-to-')}.csv", index=False)
        for own in table.itertuples():
            error = f"{own.mae:.2f} [{own.low:.2f}, {own.high:.2f}]"
            print(
                f"| {own.transfer} | {own.method} | {error} | {own.ratio:.2f} | {own.r:.2f} | {own.slope:+.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    typer.run(main)
