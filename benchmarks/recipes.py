"""Training recipes on real scanners: chosen on some shifts, and confirmed on others.

python -m benchmarks.recipes train FOLDER DATA choose|confirm [--workers 10]
python -m benchmarks.recipes compare FOLDER/choose.csv
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import typer
from scipy import stats

from ablations.grid import ablation
from ad2a.cohort.loading import load_cohort
from ad2a.evaluation import metrics
from ad2a.identity import digest
from ad2a.study import Study
from ad2a.study_parameters import PARAMETERS
from benchmarks.sites import AGE, build_cohort, channels, side_by_side
from search.driver import run
from search.running.in_process import InProcess

app = typer.Typer(add_completion=False)
LEAD: dict[str, Any] = {
    "recipe": "paper",
    "batch_size": 8,
    "learning_rate": 2e-3,
    "schedule": "cosine",
    "augment": True,
    "average": 0.5,
    "head": "pooled",
    "remove_shading": 20.0,
}
# Each differs from LEAD in one thing.
CHANGES: list[dict[str, Any]] = [
    {"remove_shading": 0.0},
    {"augment": False},
    {"augment": ["flip", "shift"]},
    {"average": 0.0},
    {"head": "linear"},
    {"dropout": 0.0},
    {"learning_rate": 6e-3},
    {"optimiser": "adamw", "weight_decay": 0.3},
]


class Half(NamedTuple):
    recipes: dict[str, dict[str, Any]]
    variants: list[str]
    transfers: list[str]
    first_seed: int


HALVES = {
    "choose": Half(
        {"paper": {"recipe": "paper"}, "lead": LEAD} | {str(change): LEAD | change for change in CHANGES},
        ["ADN-T"],
        ["Guys -> HH", "Guys -> HH-simulated"],
        0,
    ),
    "confirm": Half(
        {name: {"recipe": name} for name in ("tuned", "paper")},
        ["ADN-T"],
        ["HH -> Guys", "HH -> OASIS"],
        100,
    ),
}


class Task(NamedTuple):
    folder: Path
    half: str
    mm: int
    epochs: int
    seeds: tuple[int, ...]
    recipe: str


def _study(task: Task) -> Study:
    folder, half = task.folder, HALVES[task.half]
    keys = {"epochs": task.epochs, "channels": channels(task.mm)} | half.recipes[task.recipe]
    return Study.model_validate(
        {
            "manifest": folder / "age.csv",
            "store": folder / "store",
            "tasks": [AGE],
            "transfers": half.transfers,
            "variants": half.variants,
            "seeds": task.seeds,
            "distinct": ["HH", "HH-simulated"],
            **{
                home: {key: value for key, value in keys.items() if PARAMETERS[key].home == home}
                for home in ("train", "model")
            },
        }
    )


def _predictions(task: Task) -> pd.DataFrame:
    recipe, study = task.recipe, _study(task)
    out = task.folder / f"{task.half}-{recipe if recipe.isalpha() else digest(recipe)}"
    results, parts = run(ablation(study), out, executor=InProcess(), report=False).results, []
    for trial, record in results.records.items():
        if record.state != "complete":
            print(f"{recipe}, seed {record.seed}: {record.reason}", flush=True)
            continue
        for role in ("test", "val"):
            own = results.predictions(trial, role)
            names = {"shift": record.setting.transfer, "variant": record.variant, "role": role}
            columns = {"label": own.labels, "probability": own.probabilities[:, 0].round(5)}
            parts.append(pd.DataFrame(names | {"recipe": recipe, "seed": record.seed} | columns))
    return pd.concat(parts) if parts else pd.DataFrame()


@app.command()
def train(
    folder: Path,
    data: Path,
    half: str,
    mm: int = 4,
    epochs: int = 50,
    seeds: int = 8,
    workers: int = 2,
    minutes: float = 1e4,
) -> None:
    """Writes every prediction to FOLDER/HALF.csv."""
    build_cohort(folder := folder.resolve(), data, mm)
    own = HALVES[half]
    tasks = [
        Task(folder, half, mm, epochs, tuple(range(own.first_seed, own.first_seed + seeds)), recipe)
        for recipe in own.recipes
    ]
    load_cohort(_study(tasks[0]), folder)  # builds the store once
    (out := folder / f"{half}.csv").unlink(missing_ok=True)
    for done, part in enumerate(side_by_side(_predictions, tasks, workers, minutes), 1):
        if len(part):
            part.to_csv(out, mode="a", header=not out.exists(), index=False)
        print(f"{done} of {len(tasks)} runs", end="\r", flush=True)


def _scores(labels: np.ndarray, first: np.ndarray) -> dict[str, float]:
    return metrics.score(labels, np.stack([first, 1 - first], axis=1))


def _summary(rows: pd.DataFrame) -> pd.Series:
    seeds = [own for _, own in rows.groupby("seed")]
    labels, each = seeds[0]["label"].to_numpy(), np.stack([own["probability"] for own in seeds])
    single = pd.DataFrame([_scores(labels, own) for own in each])
    return pd.Series(
        {
            "seeds": len(seeds),
            "auc": single["auc"].mean(),
            "auc sd": single["auc"].std(),
            "ensemble": _scores(labels, each.mean(0))["auc"],
            "balanced": single["bacc"].mean(),
            "balanced sd": single["bacc"].std(),
        }
    )


def _gain(rows: pd.DataFrame, recipe: str) -> str:
    """The mean AUC over the paper's, with a 95% interval that draws people and seeds again."""
    ours, theirs = (
        np.stack([own["probability"] for _, own in rows[rows["recipe"] == name].groupby("seed")])
        for name in (recipe, "paper")
    )
    labels, rng, gains = rows["label"].to_numpy()[: ours.shape[1]], np.random.default_rng(0), []
    for _ in range(1000):
        people = rng.integers(len(labels), size=len(labels))
        first = labels[people] == 0
        ranks = [stats.rankdata(rng.choice(own, len(own))[:, people], axis=1) for own in (ours, theirs)]
        if first.any():
            gains.append((ranks[0][:, first].mean() - ranks[1][:, first].mean()) / (~first).sum())
    return "{:+.3f} to {:+.3f}".format(*np.percentile(gains, [2.5, 97.5]))


@app.command()
def compare(predictions: Path) -> None:
    for name, rows in pd.read_csv(predictions).query("role == 'test'").groupby(["shift", "variant"]):
        table = rows.groupby("recipe", sort=False).apply(_summary).sort_values("auc").round(3)
        table["gain over paper"] = [
            _gain(rows, recipe) if recipe != "paper" else "" for recipe in table.index
        ]
        print(*name, table.to_string(), sep="\n")


if __name__ == "__main__":
    app()
