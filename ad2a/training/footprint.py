"""What a network costs: operations, weights, and memory on a GPU."""

import math
from dataclasses import replace

import torch

from ad2a.models.architecture import Architecture
from ad2a.models.fast import gpu_obstacle
from ad2a.models.networks import SOURCE, TARGET, Network
from ad2a.training.device import best_precision
from ad2a.training.loop import Learner
from ad2a.training.scoring import batch_size, outputs
from ad2a.training.stage import Recipe

CONTEXT = 800 << 20  # what CUDA itself takes in each process, outside torch's allocator
MARGIN = 1.15


def forward_cost(architecture: Architecture) -> tuple[int, int]:
    """Floating-point operations to pass one scan forward, and the number of weights."""
    from torch.utils.flop_counter import FlopCounterMode

    with torch.device("meta"):
        network = Network(architecture).eval()
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            network.classifier(network(torch.empty(1, 1, *architecture.shape), (SOURCE,))[0])
    return counter.get_total_flops(), sum(parameter.numel() for parameter in network.parameters())


def exercise(recipe: Recipe, adapts: bool, device: torch.device) -> None:
    """All that a trial does on its device, once: training steps and a scoring batch, on noise."""
    if recipe.precision == "auto":
        recipe = replace(recipe, precision=best_precision(device))
    learner, shape = Learner(recipe, device, adapts, alpha=0.5, beta=0.1), recipe.architecture.shape
    labels = torch.zeros(recipe.batch_size, dtype=torch.long, device=device)
    for _ in range(2):
        learner.step(torch.randn(recipe.batch_size * (1 + adapts), 1, *shape, device=device), labels)
    outputs(learner.network, [torch.randn(batch_size(shape, device), 1, *shape, device=device)], TARGET)


def ceiling(recipe: Recipe, adapts: bool, device: torch.device) -> float:
    """Bytes that a trial of the paper's network stays well below on a GPU. cuDNN's needs have no formula."""
    plan = recipe.architecture
    if plan.model != "ADN" or (device.type == "cuda" and gpu_obstacle()):
        return math.inf
    voxels = math.prod(plan.shape)
    scans = max(recipe.batch_size * (1 + adapts), batch_size(plan.shape, device))
    widths = [max(8, 1 << (width - 1).bit_length()) for width in plan.channels]  # as the kernels pad them
    values = scans * sum(4 * width * voxels / 8**stage for stage, width in enumerate(widths))
    weights = sum(54 * width**2 for width in widths)
    weights += 256 * plan.channels[-1] * voxels / 8 ** len(plan.channels)
    # Four float32 tensors a stage, for the recorded step and again for scoring. Weights have their tables.
    return 2 * 4 * values + 200 * weights


def trials_per_gpu(recipe: Recipe, adapts: bool, device: torch.device, most: int) -> int:
    total = torch.cuda.get_device_properties(device).total_memory
    if most * (MARGIN * ceiling(recipe, adapts, device) + CONTEXT) < total:
        return most  # measuring would hold up the first trial by seconds
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats(device)
    try:
        exercise(recipe, adapts, device)
    except torch.OutOfMemoryError:
        return 1  # its trials fail with that reason, and the other variants go on
    need = MARGIN * torch.cuda.max_memory_reserved(device) + CONTEXT
    return max(1, min(most, int(total // need)))
