"""Experiments whose answer is known in advance: leakage, a scanner shift, and mixed precision.

python -m benchmarks.controls leakage|shift FOLDER
python -m benchmarks.controls precision FOLDER BRAINS_MANIFEST
"""

from pathlib import Path
from typing import Any

import typer
from rich.console import Console

from ablations.grid import ablation
from ad2a.data.synth import synthesise
from ad2a.report.publish import publish
from ad2a.study import Study
from benchmarks.shifts import coarse_copy
from search.driver import run
from search.running.in_process import InProcess

app = typer.Typer(add_completion=False)
SMALL: dict[str, Any] = {
    "seeds": [0, 1, 2, 3, 4],
    "model": {"channels": [8, 16, 32], "crop": "tight"},
    "train": {"recipe": "paper", "epochs": 20, "pretrain_epochs": 6, "learning_rate": 5e-4},
}


def _show(out: Path, manifest: Path, **keys: Any) -> None:
    run(
        ablation(Study.model_validate(SMALL | {"manifest": manifest, **keys})),
        out,
        executor=InProcess(),
        report=False,
    )
    publish(out, Console(width=110))


@app.command()
def leakage(folder: Path, variant: str = "ADN") -> None:
    """Labels that are constant for each person and independent of anatomy. Only a leak can beat chance."""
    manifest = synthesise(folder / "cohort", subjects=90, domains=1, resolution=8, visits=5, effect=0)
    keys = {"tasks": ["AD vs MCI vs CN"], "transfers": ["pooled"], "splits": ["patient", "scan", "visit"]}
    # Only a network that can memorise its training scans can leak. In batches of two, this one does not.
    train = {"recipe": "paper", "epochs": 20, "batch_size": 16, "learning_rate": 1e-3, "dropout": 0.0}
    _show(folder / variant, manifest, variants=[variant], train=train, **keys)


@app.command()
def shift(folder: Path, strength: float = 2) -> None:
    """The same target people on the source's scanner, and then on another."""
    runs = {
        "same": (0.0, ["ADN", "ADN-T"]),
        "shifted": (strength, ["ADN", "ADN-T", "AdaBN", "AD2A-S", "AD2A"]),
    }
    for name, (distance, variants) in runs.items():
        cohort = folder / f"{name}-cohort"
        manifest = synthesise(
            cohort, subjects=120, domains=2, resolution=8, classes=("CN", "AD"), shift=distance
        )
        _show(folder / name, manifest, tasks=["AD vs CN"], transfers=["site-A -> site-B"], variants=variants)


@app.command()
def precision(folder: Path, brains: Path) -> None:
    """AD2A on real brains in both precisions, seed by seed."""
    keys = SMALL | {"manifest": coarse_copy(brains, folder / "cohort"), "variants": ["AD2A"]}
    for name in ("float32", "bfloat16"):
        train = {
            "recipe": "paper",
            "epochs": 6,
            "pretrain_epochs": 4,
            "learning_rate": 5e-4,
            "precision": name,
        }
        study = Study.model_validate(
            keys | {"tasks": ["older vs younger"], "transfers": ["IXI -> OASIS"], "train": train}
        )
        table = run(ablation(study), folder / name, executor=InProcess(), report=False).results.trials[
            ["source_auc", "target_auc"]
        ]
        print(name, table.T.assign(mean=table.mean(), sd=table.std()).round(3), sep="\n", flush=True)


if __name__ == "__main__":
    app()
