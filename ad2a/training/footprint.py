"""What a network costs: operations, weights, and memory on a GPU."""

from dataclasses import replace

import torch

from ad2a.models.architecture import Architecture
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


def trials_per_gpu(recipe: Recipe, adapts: bool, device: torch.device) -> int:
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats(device)
    try:
        exercise(recipe, adapts, device)
    except torch.OutOfMemoryError:
        return 1  # its trials fail with that reason, and the other variants go on
    need = MARGIN * torch.cuda.max_memory_reserved(device) + CONTEXT
    return max(1, int(torch.cuda.get_device_properties(device).total_memory // need))
