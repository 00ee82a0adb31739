"""How well the fitted surface predicts the points that a pruned search leaves out, on full grids.

python -m benchmarks.selection train FOLDER DATA
python -m benchmarks.surface train FOLDER
python -m benchmarks.surface compare FOLDER/GRID...
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import typer

from ablations.grid import ablation
from ad2a.evaluation.surface_model import BAND, SurfaceModel
from ad2a.report.page.axes import Axis
from ad2a.runs.results import Results
from ad2a.study import Study
from benchmarks.replay import replay
from benchmarks.selection import ORDERS
from benchmarks.shifts import SHIFTS
from search.driver import run
from search.running.in_process import InProcess

app = typer.Typer(add_completion=False)
# Under the usual weights a surface is nearly flat. These reach far enough to do harm.
WIDE = {
    "variants": ["AD2A"],
    "model": {"channels": [8, 16, 32], "crop": "tight"},
    "train": {"recipe": "tuned", "epochs": 14, "pretrain_epochs": 8, "score_every": 1},
    "search": {"alpha": [0.1, 1, 10, 100], "beta": [0.03, 0.3, 3, 30]},
}
WEIGHTS = ["alpha", "beta"]
PRUNERS = [("halving", 1), ("median", 2)]  # with the first rung: the default, and a gentle one
UNTRIED = 0.25  # of a grid's points, which the search never reaches


@app.command()
def train(folder: Path) -> None:
    for name in ("synthetic-B", "synthetic-E"):
        shift, manifest = SHIFTS[name], folder / "cohorts" / name / "manifest.csv"
        if not manifest.exists():
            shift.build(manifest.parent, folder)
        keys = WIDE | {"manifest": manifest, "tasks": [shift.task], "transfers": [shift.transfer]}
        run(ablation(Study.model_validate(keys)), folder / f"wide-{name}", executor=InProcess(), report=False)


def inverse_distance(places: np.ndarray, known: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Interpolation between complete points, with weights that fall as the fourth power of the distance."""
    weights = np.maximum(np.linalg.norm(places[:, None] - known, axis=-1), 1e-9) ** -4.0
    return weights @ values / weights.sum(-1)


def withheld(path: Path, metric: str) -> Iterator[pd.DataFrame]:
    """For each replayed search, the errors at the points that it pruned or never tried."""
    results = Results(path)
    grid = results.configurations.query("variant == 'AD2A'").set_index("config")
    places = np.column_stack([Axis.of(name, grid[name], None).share(grid[name]) for name in WEIGHTS])
    study, last = results.study, results.study.train.epochs

    def score(trial: str, epoch: int) -> float:
        return results.measured(trial, results.predictions(trial, epoch=epoch))[metric]

    curves = {
        epoch: np.array([[score(f"{config}-{seed}", epoch) for seed in study.seeds] for config in grid.index])
        for epoch in range(study.train.pretrain_epochs + 1, last + 1)
    }
    truth = curves[last].mean(1)
    for pruner, rung in PRUNERS:
        for order in range(ORDERS):
            tried = round(len(grid) * (1 - UNTRIED))
            ends = pd.Series(replay(results, pruner, rung, "source_auc", order, tried)).reindex(grid.index)
            stages, on = sorted({*ends.dropna().astype(int)}), ends.notna().to_numpy()
            scores = np.stack(
                [np.where((ends >= at).to_numpy()[:, None], curves[at], np.nan) for at in stages]
            )
            fitted = SurfaceModel(places[on], places, [False, False], tiles=True).predict(scores[:, on])
            complete = (ends == last).to_numpy()
            found = {
                "pruner": pruner,
                "point": np.where(on, "pruned", "untried"),
                "fitted": fitted.mean.clip(0, 1) - truth,
                "interpolated": inverse_distance(places, places[complete], truth[complete]) - truth,
                "flat": truth[complete].mean() - truth,
                "band": BAND * fitted.deviation,
                "complete": complete.sum(),
                "range": np.ptp(truth),
            }
            yield pd.DataFrame(found)[~complete]


def _summary(errors: pd.DataFrame) -> pd.Series:
    return pd.concat(
        [
            errors[["range", "complete"]].mean(),
            (errors[["flat", "interpolated", "fitted"]] ** 2).mean() ** 0.5,
            pd.Series(
                {"band": errors["band"].mean(), "covered": (errors["fitted"].abs() <= errors["band"]).mean()}
            ),
        ]
    )


@app.command()
def compare(grids: list[Path], metric: str = "auc") -> None:
    """Root mean square errors, the 95% band's mean half width, and the share of points inside it."""
    errors = pd.concat(own.assign(grid=path.name) for path in grids for own in withheld(path, metric))
    for keys in (["pruner", "grid"], ["pruner", "point"]):
        print(errors.groupby(keys, sort=False).apply(_summary).round(4).to_string(), end="\n\n")


if __name__ == "__main__":
    app()
