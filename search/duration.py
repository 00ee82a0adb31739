"""How long a run's training would take: timed on this machine, or guessed for a GPU that is elsewhere."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

from ad2a import machine
from ad2a.models.architecture import Architecture
from ad2a.training.batches import Volumes
from ad2a.training.device import prepare
from ad2a.training.pace import pace
from ad2a.training.stage import Method, Stage
from search.choosing.workload import Workload, passes

MOST_TIMED = 4  # kinds of step. The others are taken to run at the same rate of operations.
# Assumptions and not measurements. Narrow 3D convolutions reach a small part of a GPU's peak.
GPU_FLOPS, GPU_STEP = 10e12, 2e-3  # operations a second, and the seconds of the smallest step


@dataclass(frozen=True)
class Duration:
    seconds: float
    hardware: str
    gpu_seconds: float | None  # on one GPU, where none was timed


@dataclass
class _Work:
    """What is left of the stages that have one kind of step."""

    stage: Stage
    flops: int  # to pass one scan forward
    trained: float = 0.0  # scans
    scored: float = 0.0

    @property
    def operations(self) -> float:
        return self.flops * (3 * self.trained + self.scored)


def _work(load: Workload, left: dict[str, float], flops: Mapping[Architecture, int]) -> list[_Work]:
    """The largest first."""
    kinds: dict[tuple[object, ...], _Work] = {}
    for key, stage in load.stages.items():
        if left[key]:
            forward = flops[stage.recipe.architecture]
            kind = (forward, stage.method.scans, stage.recipe.value("augment"))
            work = kinds.setdefault(kind, _Work(stage, forward))
            target = len(stage.target.rows) if stage.target else 0
            work.trained += left[key] * passes(stage)
            work.scored += left[key] * len(stage.val.rows) + target  # each epoch, and at a first rung
            # At its end, batch statistics are measured and all scans are scored.
            work.scored += 2 * load.finishes[key] * (len(stage.train.rows) + target)
    return sorted(kinds.values(), key=lambda work: -work.operations)


def duration(
    load: Workload,
    left: dict[str, float],
    flops: Mapping[Architecture, int],
    runnable: Callable[[Stage], Method],
    store: Path,
    on_cpus: bool,
) -> Duration | None:
    """`left` has each stage's epochs to train. `runnable` gives its step, with a user's code in reach."""
    if not (works := _work(load, left, flops)):
        return None
    threads, timed = torch.get_num_threads(), works[:MOST_TIMED]
    device = prepare(1)
    device, seconds = torch.device("cpu") if on_cpus else device, 0.0
    try:
        for work in timed:
            stage = work.stage
            own = pace(
                runnable(stage), Volumes(stage.recipe.files.volumes or store, device), stage.train.rows
            )
            seconds += work.trained * own.trained + work.scored * own.scored
    finally:
        torch.set_num_threads(threads)
    seconds *= sum(work.operations for work in works) / sum(work.operations for work in timed)
    if device.type == "cuda":
        count = min(torch.cuda.device_count(), load.trials)
        return Duration(seconds / count, f"{count} × {torch.cuda.get_device_name(device)}", None)
    guess = sum(
        max(work.operations / GPU_FLOPS, work.trained / work.stage.method.scans * GPU_STEP) for work in works
    )
    count = min(machine.cpus(), load.trials)
    return Duration(seconds / count, f"{count} CPU core{'s' * (count > 1)}", guess)
