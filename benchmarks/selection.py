"""Regret of each selector, and the cost and gain of each pruner, from full grids on six shifts.

python -m benchmarks.selection train FOLDER DATA [SHIFT]... [--seeds 8]
python -m benchmarks.selection compare FOLDER
"""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer

from ablations.grid import ablation
from ad2a.evaluation.combinations import COMBINATIONS, selector_of
from ad2a.evaluation.selectors import OBJECTIVES, ranking
from ad2a.runs.results import Results
from ad2a.study import Study
from ad2a.tasks import CLASSIFICATION
from benchmarks.replay import replay
from benchmarks.shifts import SHIFTS
from search.driver import run
from search.running.in_process import InProcess

app = typer.Typer(add_completion=False)
STUDY = {
    "variants": ["ADN-T", "AD2A"],
    "model": {"channels": [8, 16, 32], "crop": "tight"},
    "train": {"recipe": "tuned", "epochs": 24, "pretrain_epochs": 10, "score_every": 1},
    "search": {"alpha": [0, 0.5, 1], "beta": [0.02, 0.1, 1], "select": "average"},
}
LABEL_FREE = [name for name in CLASSIFICATION.selectors if name != "target_val_auc"]
PRUNING = [("halving", 1), ("halving", 2), ("halving", 3), ("hyperband", 1), ("median", 1)]
ORDERS = 10  # in which a grid's points are proposed, the paper's always first


@app.command()
def train(
    folder: Path, data: Path, names: Annotated[list[str] | None, typer.Argument()] = None, seeds: int = 8
) -> None:
    """One core for each call. Name different shifts in calls side by side to use more."""
    for name in names or SHIFTS:
        shift, manifest = SHIFTS[name], folder / "cohorts" / name / "manifest.csv"
        if not manifest.exists():
            shift.build(manifest.parent, data)
        keys = STUDY | {"manifest": manifest, "tasks": [shift.task], "transfers": [shift.transfer]}
        keys["seeds"] = list(range(seeds))
        run(ablation(Study.model_validate(keys)), folder / name, executor=InProcess(), report=False)
        print(name, flush=True)


class FullGrid:
    def __init__(self, path: Path) -> None:
        self.results = Results(path)
        table = self.results.configurations.set_index("config")
        self.auc = table.query("variant == 'AD2A'")["target_auc"]
        self.source_only = table.query("variant == 'ADN-T'")["target_auc"].item()
        self.fixed = table.query("alpha == 0.5 and beta == 0.1").index.item()
        (self.candidates,) = self.results.candidates.values()

    def regret(self, selector: str, configs: list[str]) -> float:
        chosen = configs[ranking(selector, [self.candidates[config] for config in configs])[0]]
        return self.auc.max() - self.auc[chosen]

    def replay(self, pruner: str, first_rung: int, objective: str, seed: int) -> tuple[list[str], float]:
        """The configurations that the product's own lane lets finish, and its saving in adaptation epochs."""
        ends = replay(self.results, pruner, first_rung, objective, seed, len(self.auc))
        first, last = self.results.study.train.pretrain_epochs, self.results.study.train.epochs
        complete = [config for config, end in ends.items() if end == last]
        return complete, len(ends) * (last - first) / sum(end - first for end in ends.values())


def _selector_rows(grid: FullGrid) -> dict[str, float]:
    best, picks = grid.auc.max(), grid.results.picks.query("variant == 'AD2A'").set_index("selector")
    return {
        "(oracle's AUC)": best,
        "(no adaptation)": best - grid.source_only,
        "(random pick)": best - grid.auc.mean(),
        "(fixed 0.5, 0.1)": best - grid.auc[grid.fixed],
        **{selector: grid.regret(selector, list(grid.auc.index)) for selector in LABEL_FREE},
        **{how: picks["regret"].get(how, np.nan) for how in COMBINATIONS},
    }


def _pruner_rows(grids: dict[str, FullGrid], selector: str) -> Iterator[dict[str, object]]:
    objectives = [name for name in OBJECTIVES if name in LABEL_FREE]
    for (name, grid), (pruner, rung), objective in itertools.product(grids.items(), PRUNING, objectives):
        replays = [grid.replay(pruner, rung, objective, seed) for seed in range(ORDERS)]
        regret = np.mean([grid.regret(selector, complete) for complete, _ in replays])
        yield {
            "half": SHIFTS[name].half,
            "pruner": f"{pruner} from {rung}",
            "objective": objective,
            "saving": np.mean([saving for _, saving in replays]),
            "added regret": regret - grid.regret(selector, list(grid.auc.index)),
        }


@app.command()
def compare(folder: Path, selector: str = selector_of(Study.model_fields["search"].default.select)) -> None:
    grids = {name: FullGrid(folder / name) for name in SHIFTS if (folder / name / "progress.json").exists()}
    regrets = pd.DataFrame({name: _selector_rows(grid) for name, grid in grids.items()})
    halves = regrets.T.groupby(lambda name: SHIFTS[name].half).mean().T
    print("Regret in target AUC\n", regrets.join(halves).round(3).to_string())
    print("\nStandard error of a configuration's mean over seeds, after removing each seed's mean:")
    for name, grid in grids.items():
        table = grid.results.trials.query("variant == 'AD2A'").pivot(
            index="config", columns="seed", values="target_auc"
        )
        print(f"  {name}: {np.sqrt((table - table.mean()).var(axis=1).mean() / table.shape[1]):.3f}")
    pruning = pd.DataFrame(_pruner_rows(grids, selector)).groupby(["pruner", "objective", "half"]).mean()
    print(f"\nPruning, then {selector}\n", pruning.unstack().round(3).to_string())


if __name__ == "__main__":
    app()
