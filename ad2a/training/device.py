"""Where a worker computes, and in which precision."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Literal

import torch

Precision = Literal["float32", "bfloat16"]


def prepare(threads: int) -> torch.device:
    """Set this process up for training, and return its device: the visible GPU, or else the CPU."""
    _keep_freed_memory()
    # Denormal numbers, which Adam's moments decay into, are many times slower to compute with.
    torch.set_flush_denormal(True)
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = True
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def best_precision(device: torch.device) -> Precision:
    """bfloat16 on a GPU that computes in it (Ampere or later).

    A CPU gets float32 even if it has bfloat16: the encoder's float32 kernels do a quarter of the
    multiplications and move less memory, which gains more than bfloat16 does.
    """
    native = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
    return "bfloat16" if native else "float32"


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """The context for a training step's forward pass."""
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16")


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """The context for scoring: true float32, where a GPU would otherwise round convolutions to TF32."""
    backends: tuple[Any, ...] = (torch.backends.cudnn, torch.backends.cuda.matmul)
    before = [backend.allow_tf32 for backend in backends]
    try:
        for backend in backends:
            backend.allow_tf32 = False
        with autocast(device, "float32"):
            yield
    finally:
        for backend, allowed in zip(backends, before, strict=True):
            backend.allow_tf32 = allowed


@cache
def _keep_freed_memory() -> None:
    """Stop glibc from handing each large tensor back to the kernel, only to fault it in again next step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, -1)
