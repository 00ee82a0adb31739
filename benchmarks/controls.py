"""Two experiments whose answer is known in advance, on synthetic cohorts: leakage, and a scanner shift.

python -m benchmarks.controls leakage|shift FOLDER
"""

from pathlib import Path
from typing import Any

import typer
from rich.console import Console

from ablations.grid import ablation
from ad2a.data.synth import synthesise
from ad2a.report.publish import publish
from ad2a.study import Study
from benchmarks.serial import serially

app = typer.Typer(add_completion=False)
SMALL = {
    "seeds": [0, 1, 2, 3, 4],
    "model": {"channels": [8, 16, 32], "crop": "tight"},
    "train": {"epochs": 20, "pretrain_epochs": 6, "learning_rate": 5e-4},
}


def _show(out: Path, manifest: Path, **keys: Any) -> None:
    serially(ablation(Study.model_validate(SMALL | {"manifest": manifest, **keys})), out)
    publish(out, Console(width=110))


@app.command()
def leakage(folder: Path, variant: str = "ADN") -> None:
    """Labels that are constant for each person and independent of anatomy. Only a leak can beat chance."""
    manifest = synthesise(folder / "cohort", subjects=90, domains=1, resolution=8, visits=5, effect=0)
    keys = {"tasks": ["AD vs MCI vs CN"], "transfers": ["pooled"], "splits": ["patient", "scan", "visit"]}
    _show(folder / variant, manifest, variants=[variant], **keys)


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


if __name__ == "__main__":
    app()
