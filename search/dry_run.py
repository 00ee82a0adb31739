"""What a run would take, without starting it."""

import math
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from ad2a.runs.folder import RunFolder
from ad2a.training.stage import Method, Stage
from search.choosing.workload import Workload, estimate
from search.start import Experiment, Inputs, check_inputs, check_run

if TYPE_CHECKING:
    from search.duration import Duration


@dataclass(frozen=True)
class DryRun:
    experiment: Experiment
    workload: Workload
    trained: int  # epochs that the run, or the one that it reuses, has already
    left: int  # epochs, expected
    store_bytes: int
    run_bytes: int
    duration: "Duration | None"  # of the training that is left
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
            "epochs to train": self.left,
            "disk, volume store": decimal(self.store_bytes),
            "disk, run folder": f"about {decimal(self.run_bytes)}",
        }
        if self.duration:
            rows["time on this machine"] = f"{_about(self.duration.seconds)}, on {self.duration.hardware}"
            if self.duration.gpu_seconds is not None:
                rows["time on one GPU"] = f"{_about(self.duration.gpu_seconds)}, at a guess"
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


def _about(seconds: float) -> str:
    if seconds < 90:
        return "about a minute" if seconds > 45 else "under a minute"
    return f"about {seconds / 60:.0f} minutes" if seconds < 90 * 60 else f"about {seconds / 3600:,.1f} hours"


def _costs(
    inputs: Inputs, load: Workload, left: dict[str, float], on_cpus: bool
) -> tuple[float, "Duration | None"]:
    """The bytes of the weights that the run will store, and its time. Both take the networks themselves."""
    from ad2a.training.footprint import forward_cost
    from search.duration import duration

    assert inputs.cohort.store
    with tempfile.TemporaryDirectory(prefix="ad2a-check-") as scratch:
        inputs.gathered.write(copies := RunFolder(Path(scratch)))

        def runnable(stage: Stage) -> Method:
            code = stage.recipe.files.code
            files = replace(stage.recipe.files, code=code and copies.code(code.name))
            return Method(replace(stage.recipe, files=files), stage.adaptation)

        examples = {stage.recipe.architecture: stage for stage in load.stages.values()}
        costs = {plan: forward_cost(plan, runnable(own).recipe.files.code) for plan, own in examples.items()}
        flops = {plan: forward for plan, (forward, _) in costs.items()}
        taken = duration(load, left, flops, runnable, inputs.cohort.store.path, on_cpus)
    kept = load.finishes | dict.fromkeys(load.waiting, 1.0)
    weights = sum(costs[own.recipe.architecture][1] * kept[key] for key, own in load.stages.items())
    return 4 * 3 * weights, taken  # with Adam's state


def _sampled(folder: RunFolder, load: Workload, trained: dict[str, int]) -> tuple[dict[str, int], float]:
    """A search is planned with stand-ins for its points. These are the epochs of the stages that it trained
    in their place, and the share of the stand-ins whose trials have ended."""
    records = folder.read_trials().values()
    ended = {
        key: own.state != "unfinished" for own in records for key in own.stages if key not in load.stages
    }
    stand_ins = sum(not epochs for epochs in trained.values())
    share = min(1, sum(ended.values()) / max(1, stand_ins))
    return {key: len(folder.read_history(key).epochs) for key in ended}, share


def dry_run(experiment: Experiment, out: Path | str, on_cpus: bool = False) -> DryRun:
    """Checks the study and the data as a run would. Builds the volume store, and writes nothing in `out`.

    `on_cpus` times the CPUs of a machine that has a GPU too.
    """
    folder = RunFolder(Path(out).resolve())
    inputs = check_inputs(experiment, folder)
    experiment, cohort, (info, changed) = inputs.experiment, inputs.cohort, check_run(inputs)
    precision = (
        experiment.reused.info.precision if experiment.reused and info.precision == "auto" else info.precision
    )
    load = estimate(inputs.planner(precision), experiment.lanes(folder, False))
    folders = [folder, *([experiment.reused.folder] if experiment.reused else [])]
    trained = {key: max(len(own.read_history(key).epochs) for own in folders) for key in load.stages}
    left = {key: max(0, load.epochs[key] - trained[key]) for key in load.stages}
    if experiment.command == "search" and folder.exists() and not any(changed.notes()):
        sampled, share = _sampled(folder, load, trained)
        left = {key: epochs * (1 if trained[key] else 1 - share) for key, epochs in left.items()}
        trained |= sampled
    weights, taken = _costs(inputs, load, left, on_cpus) if load.stages else (0, None)
    stores = filter(None, [cohort.store, *cohort.other_stores.values()])
    store = 2 * len(cohort.scans) * sum(math.prod(own.frame.shape) for own in stores)
    records = 200 * len(cohort.scans) * load.trials
    return DryRun(
        experiment,
        load,
        sum(trained.values()),
        round(sum(left.values())),
        store,
        int(weights + records),
        taken,
        (*inputs.notes, *changed.notes()),
    )
