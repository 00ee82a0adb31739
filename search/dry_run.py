"""What a run would take, without starting it."""

import math
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from rich.console import Group, RenderableType
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from ad2a.models.architecture import Architecture
from ad2a.runs.folder import RunFolder
from ad2a.training.stage import Stage
from search.choosing.workload import Workload, estimate, passes
from search.start import Experiment, Inputs, check_inputs, check_run

# An assumption and not a measurement. Narrow 3D convolutions reach a small part of a GPU's peak.
GPU_FLOPS = 10e12


@dataclass(frozen=True)
class DryRun:
    experiment: Experiment
    workload: Workload
    trained: int  # epochs that the run, or the one that it reuses, has already
    store_bytes: int
    run_bytes: int
    gpu_hours: float
    notes: tuple[str, ...] = ()

    def __rich__(self) -> RenderableType:
        study, load = self.experiment.study, self.workload
        expected = round(sum(load.epochs.values()))
        rows = {
            "settings": len(study.all_settings()),
            "variants": ", ".join(study.variants),
            "configurations": load.configurations,
            "seeds": len(study.seeds),
            "trials": load.trials,
            "epochs, each trial from scratch": load.alone,
            "epochs saved by sharing": load.alone - load.shared,
            "epochs saved by pruning, expected": load.shared - expected,
            "epochs already trained": self.trained,
            "epochs to train": max(0, expected - self.trained),
            "disk, volume store": decimal(self.store_bytes),
            "disk, run folder": f"about {decimal(self.run_bytes)}",
            "GPU hours": f"about {self.gpu_hours:.2g}, if a GPU sustains {GPU_FLOPS / 1e12:g} TFLOP/s",
        }
        table = Table(box=None, show_header=False, pad_edge=False)
        for name, value in rows.items():
            table.add_row(name, Text(str(value)))
        settings = [Text(f"  {setting}") for setting in study.all_settings()]
        return Group(
            *map(Text, self.notes),
            Text("Dry run, for these settings:"),
            *settings,
            table,
        )


def _forward_costs(inputs: Inputs, stages: Iterable[Stage]) -> dict[Architecture, tuple[int, int]]:
    from ad2a.training.footprint import forward_cost

    with tempfile.TemporaryDirectory(prefix="ad2a-check-") as scratch:
        inputs.gathered.write(copies := RunFolder(Path(scratch)))
        codes = {stage.recipe.architecture: stage.recipe.files.code for stage in stages}
        return {plan: forward_cost(plan, code and copies.code(code.name)) for plan, code in codes.items()}


def dry_run(experiment: Experiment, out: Path | str) -> DryRun:
    """Checks the study and the data as a run would. Builds the volume store, and writes nothing in `out`."""
    folder = RunFolder(Path(out).resolve())
    inputs = check_inputs(experiment, folder)
    experiment, cohort, (info, changed) = inputs.experiment, inputs.cohort, check_run(inputs)
    precision = (
        experiment.reused.info.precision if experiment.reused and info.precision == "auto" else info.precision
    )
    load = estimate(inputs.planner(precision), experiment.lanes(folder, False))
    folders = [folder, *([experiment.reused.folder] if experiment.reused else [])]
    trained = {key: max(len(own.read_history(key).epochs) for own in folders) for key in load.stages}
    flops = weights = 0.0
    if load.stages:
        costs = _forward_costs(inputs, load.stages.values())
        for key, stage in load.stages.items():
            forward, parameters = costs[stage.recipe.architecture]
            flops += (
                max(0, load.epochs[key] - trained[key]) * forward * (3 * passes(stage) + len(stage.val.rows))
            )
            weights += 4 * parameters * 3 * load.finishes[key]  # with Adam's state
    stores = filter(None, [cohort.store, *cohort.other_stores.values()])
    store = 2 * len(cohort.scans) * sum(math.prod(own.frame.shape) for own in stores)
    records = 200 * len(cohort.scans) * load.trials
    return DryRun(
        experiment,
        load,
        sum(trained.values()),
        store,
        int(weights + records),
        flops / GPU_FLOPS / 3600,
        (*inputs.notes, *changed.notes()),
    )
