"""How long a scan takes on this machine, timed on a few of the study's own."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from ad2a.models.network import TARGET
from ad2a.own_code.loading import importing_from
from ad2a.training.augment import Augmenter
from ad2a.training.batches import Volumes
from ad2a.training.footprint import exercise, noise
from ad2a.training.scoring import score
from ad2a.training.stage import Method

TIMED = 0.2  # seconds, at least
CPU_VOXELS = 1 << 21  # a side's batch of more is cut short, since a CPU then takes as long for each scan


class Pace(NamedTuple):
    """Seconds for one scan."""

    trained: float
    scored: float


def pace(method: Method, volumes: Volumes, rows: np.ndarray) -> Pace:
    """Real scans, since the kernels skip the empty space around a brain."""
    recipe, device = method.recipe, volumes.device
    size = recipe.batch_size_in(method.adaptation)
    if device.type == "cpu":
        size = min(size, max(2, CPU_VOXELS // math.prod(recipe.architecture.shape)))
    learner = exercise(method, device, size)
    batch = noise(learner, size)
    rows = np.resize(rows, len(batch.volumes)).astype(np.int64)
    augment = Augmenter(recipe.value("augment"), recipe.seed, recipe.architecture.shape, device)
    (drawn,) = augment.draw(list(map(str, batch.sides)), 0, 1, size)

    def step() -> None:
        (scans,) = volumes.batches([rows])
        learner.step(batch._replace(volumes=augment(scans, drawn)))

    with importing_from(recipe.files.code):
        learner.begin_training()
        trained = _seconds(step, device)
        scored = _seconds(lambda: score(learner.network, volumes, rows, TARGET), device)
    return Pace(trained / len(rows), scored / len(rows))


def _seconds(work: Callable[[], object], device: torch.device) -> float:
    """The median of as many calls as fit, which a slow first one does not move."""
    times = list[float]()
    while len(times) < 2 or sum(times[1:]) < TIMED:
        started = time.perf_counter()
        work()
        torch.get_device_module(device).synchronize()
        times.append(time.perf_counter() - started)
    return float(np.median(times[1:]))
