"""From rows of the volume store to batches on the device."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

AHEAD = 3  # batches on their way to a GPU


def to_device(volumes: np.ndarray, device: torch.device) -> Tensor:
    """float16 [N, D, H, W] to float32 [N, 1, D, H, W]."""
    return torch.from_numpy(volumes).to(device).float().unsqueeze(1)


@cache
def _upload_stream() -> torch.cuda.Stream:
    """One for the process, since torch keeps freed memory apart by stream."""
    return torch.cuda.Stream()


class Volumes:
    """The store, mapped, so that a node's trials share one copy and it need not fit in memory."""

    def __init__(self, path: Path, device: torch.device) -> None:
        self.path, self.device = path, device
        self.array = np.load(path, mmap_mode="r")

    def batches(self, batches: Sequence[np.ndarray]) -> Iterator[Tensor]:
        if self.device.type == "cuda":
            return self._streamed(self._read_ahead(batches))
        return (to_device(self.array[rows], self.device) for rows in self._read_ahead(batches))

    def _streamed(self, batches: Iterable[np.ndarray]) -> Iterator[Tensor]:
        """The host fills pinned memory, and a stream of its own uploads that, while the GPU computes."""
        computing, uploading, pending = (
            torch.cuda.current_stream(),
            _upload_stream(),
            deque[torch.cuda.Event](),
        )
        for rows in batches:
            if len(pending) == AHEAD:
                pending.popleft().synchronize()
            pinned = torch.empty(len(rows), *self.array.shape[1:], dtype=torch.float16, pin_memory=True)
            for place, row in zip(pinned.numpy(), rows, strict=True):
                place[...] = self.array[row]
            with torch.cuda.stream(uploading):
                batch = pinned.to(self.device, non_blocking=True)
            computing.wait_stream(uploading)
            batch.record_stream(computing)
            yield batch.float().unsqueeze(1)
            pending.append(computing.record_event(torch.cuda.Event(blocking=True)))

    def _read_ahead(self, batches: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        size = self.array.strides[0]
        with self.path.open("rb") as file:
            for index, rows in enumerate(batches):
                if hasattr(os, "posix_fadvise") and index + 1 < len(batches):
                    for row in batches[index + 1].tolist():  # the disk fetches these during this step
                        os.posix_fadvise(
                            file.fileno(), self.array.offset + row * size, size, os.POSIX_FADV_WILLNEED
                        )
                yield rows


def shuffled(count: int, steps: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """[steps, size] positions below `count`: one shuffle, and further ones where that runs out."""
    rounds = -(-steps * size // count)
    return np.concatenate([rng.permutation(count) for _ in range(rounds)])[: steps * size].reshape(
        steps, size
    )
