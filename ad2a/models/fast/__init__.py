"""Fast ways to compute the encoder: kernels for a `cpu` and for a `gpu`, and `portable` for all else."""

import contextlib
import math
import os
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ad2a.models.norm import Norm


class Layer(NamedTuple):
    """A convolution, its batch norm and a ReLU; then 2³ max pooling, if it ends a stage."""

    convolution: nn.Conv3d
    norm: Norm
    pooled: bool


def suits_cpu_kernels(x: Tensor) -> bool:
    """They compute in float32, and give no gradient for the scans."""
    return x.is_cpu and x.dtype == torch.float32 and not (x.requires_grad or torch.is_autocast_enabled("cpu"))


def gains_by_kernels(shape: Sequence[int], channels: int) -> bool:
    """On a map with fewer cells than channels, preparing the filters costs more than the CPU kernels save."""
    return math.prod(shape) > channels and min(shape) > 1


def plain_gpu() -> bool:
    """Whether the user wants plain PyTorch operations on a GPU, with no Triton kernels or CUDA graphs."""
    return os.environ.get("AD2A_PLAIN_GPU", "0") not in ("", "0")


@cache
def gpu_obstacle() -> str:
    """Why this process's GPU cannot run the `gpu` kernels, or nothing if it can."""
    if plain_gpu():
        return "AD2A_PLAIN_GPU is set"
    if torch.version.hip or torch.cuda.get_device_capability() < (8, 0):
        return "the kernels need an NVIDIA GPU from Ampere on"
    os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")  # its default, of which Triton 3.9 would warn
    try:
        import triton

        triton.runtime.driver.active.get_current_target()
        _try_triton_build()
    except Exception as error:
        return f"Triton needs a C compiler, Python's headers and a writable cache: {type(error).__name__}"
    return ""


def _try_triton_build() -> None:
    """Triton builds C modules as it meets new kernels. A cache that other nodes filled hides that it cannot."""
    from triton import knobs
    from triton.runtime.build import compile_module_from_src

    Path(knobs.cache.dir).mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=knobs.cache.dir).close()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as empty, knobs.cache.scope():
        knobs.cache.dir = empty
        with contextlib.suppress(ImportError):  # it was built, and has nothing to import
            compile_module_from_src("#include <Python.h>\n", "check")
