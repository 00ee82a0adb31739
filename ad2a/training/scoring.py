"""A network's outputs for scans, in float32 whatever the precision of training."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from ad2a.evaluation.evidence import Outputs
from ad2a.models.networks import Network
from ad2a.training.batches import Volumes
from ad2a.training.device import full_precision

# Voxels in a scoring batch: enough to spread a CPU's cost for each call, or to fill a GPU.
BATCH_VOXELS = {"cpu": 1 << 21, "cuda": 1 << 23}


def batch_size(shape: tuple[int, ...], device: torch.device) -> int:
    return max(1, min(32, BATCH_VOXELS[device.type] // math.prod(shape)))


@torch.no_grad()
def outputs(network: Network, batches: Iterable[Tensor], side: int) -> Outputs:
    """The features are those of the classifier's last hidden layer."""
    network.eval()
    hidden, last = network.classifier[:-1], network.classifier[-1]
    probabilities, features, maps = [], [], []
    with full_precision(next(network.parameters()).device):
        for x in batches:
            encoded, attention = network(x, (side,))
            features.append(hidden(encoded))
            probabilities.append(last(features[-1]).softmax(1))
            if attention is not None:
                maps.append(attention[:, 0])
    return Outputs(_host(probabilities), _host(features), _host(maps) if maps else None)


def score(network: Network, volumes: Volumes, rows: np.ndarray, side: int) -> Outputs:
    size = batch_size(volumes.array.shape[1:], volumes.device)
    return outputs(network, volumes.batches(np.split(rows, range(size, len(rows), size))), side)


def _host(parts: list[Tensor]) -> np.ndarray:
    return torch.cat(parts).cpu().numpy()
