"""From rows of the volume store to batches on the device."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor


def to_device(volumes: np.ndarray, device: torch.device) -> Tensor:
    """float16 [N, D, H, W] to float32 [N, 1, D, H, W]. A GPU gets the half-size copy, with no wait."""
    batch = torch.from_numpy(volumes)
    if device.type == "cuda":
        batch = batch.pin_memory().to(device, non_blocking=True)
    return batch.float().unsqueeze(1)


class Volumes:
    """The store, mapped, so that a node's trials share one copy and it need not fit in memory."""

    def __init__(self, path: Path, device: torch.device) -> None:
        self.path, self.device = path, device
        self.array = np.load(path, mmap_mode="r")

    def batches(self, batches: Sequence[np.ndarray]) -> Iterator[Tensor]:
        size = self.array.strides[0]
        with self.path.open("rb") as file:
            for index, rows in enumerate(batches):
                if hasattr(os, "posix_fadvise") and index + 1 < len(batches):
                    for row in batches[index + 1].tolist():  # the disk fetches these during this step
                        os.posix_fadvise(
                            file.fileno(), self.array.offset + row * size, size, os.POSIX_FADV_WILLNEED
                        )
                yield to_device(self.array[rows], self.device)


def shuffled(count: int, steps: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """[steps, size] positions below `count`: one shuffle, and further ones where that runs out."""
    rounds = -(-steps * size // count)
    return np.concatenate([rng.permutation(count) for _ in range(rounds)])[: steps * size].reshape(
        steps, size
    )
