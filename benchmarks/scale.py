"""Everything but training, at the paper's size and at ten times that. Nothing should grow faster than its job.

python -m benchmarks.scale FOLDER
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import pandas as pd
import typer

from ablations.grid import ablation
from ad2a.cohort.loading import load_cohort
from ad2a.cohort.splitting import make_splits
from ad2a.data.audit import audit
from ad2a.data.frame import Crop
from ad2a.data.manifest import read_manifest
from ad2a.data.store import open_store
from ad2a.data.synth import synthesise
from ad2a.report.export import write_tables
from ad2a.report.page import write_page
from ad2a.report.summary import summarise
from ad2a.runs import tables
from ad2a.runs.results import Results
from ad2a.study import Study
from search.driver import run
from search.running.in_process import InProcess

T = TypeVar("T")


def measure(folder: Path, count: int, resolution: float) -> dict[str, float]:
    seconds = {}

    def timed(name: str, work: Callable[[], T]) -> T:
        started = time.perf_counter()
        result = work()
        seconds[name] = time.perf_counter() - started
        print(f"{count} scans, {name}: {seconds[name]:.2f} s", file=sys.stderr)
        return result

    whole = synthesise(
        folder / f"cohort-{count}", subjects=count // 6, domains=3, visits=4, resolution=resolution
    )
    pd.read_csv(whole).sample(count, random_state=0).to_csv(
        manifest := whole.with_name("part.csv"), index=False
    )
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        work = Path(scratch)
        study = Study.model_validate(
            {
                "manifest": manifest,
                "atlas": whole.with_name("atlas.nii.gz"),
                "tasks": ["AD vs CN"],
                "transfers": ["site-A -> site-B", "pooled"],
                "splits": ["patient", "scan"],
                "variants": ["LR", "TCA", "SA", "GFK", "CORAL", "ComBat"],
                "model": {"channels": [8]},
                "store": work / "store",
            }
        )
        scans = timed("read the manifest", lambda: read_manifest([manifest]))
        paths, origins = list(map(Path, scans["path"])), list(scans["origin"])
        timed("build the store", lambda: open_store(work / "store", paths, origins, Crop(16, 2)))
        timed("open the warm store", lambda: open_store(work / "store", paths, origins, Crop(16, 2)))
        cohort = timed("atlas features", lambda: load_cohort(study, work))
        splits = timed("12 splits", lambda: make_splits(study, cohort.scans))
        timed("their audit", lambda: audit(cohort.scans, splits, {}))
        timed(
            "72 ROI baselines",
            lambda: run(ablation(study), work / "run", cohort=cohort, executor=InProcess(), report=False),
        )
        results = Results(work / "run")
        timed("trials.csv and predictions.csv", lambda: tables.write_trials(results))
        summary = timed("statistics", lambda: summarise(results))
        timed("tables", lambda: write_tables(results, summary))
        timed("the page", lambda: write_page(results, summary))
    return seconds


def main(
    folder: Path, scans: Annotated[list[int] | None, typer.Option()] = None, resolution: float = 12
) -> None:
    measure(folder.resolve(), 180, resolution)  # pays for the imports
    table = pd.DataFrame(
        {count: measure(folder.resolve(), count, resolution) for count in scans or [2731, 27310]}
    )
    print(table.assign(growth=table.iloc[:, -1] / table.iloc[:, 0]).round(2).to_string())


if __name__ == "__main__":
    typer.run(main)
