"""The whole encoder as one autograd function over Triton kernels, for NVIDIA GPUs from Ampere on.

No sum uses atomics, so a step repeats bit for bit. Nothing here waits for the device.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ad2a.models.fast import Layer
from ad2a.models.fast.gpu import convolution, norm
from ad2a.models.fast.gpu.convolution import as_matrix, padded


def takes(x: Tensor, layers: Sequence[Layer]) -> bool:
    """Whether each layer's values, for one scan, can be numbered with 32 bits."""
    voxels = x.shape[2:].numel()
    for _, own, pooled in layers:
        if voxels * padded(len(own.weight)) >= 1 << 31:
            return False
        voxels >>= 3 * pooled
    return True


def encode(x: Tensor, layers: Sequence[Layer], sides: tuple[int, ...]) -> Tensor:
    dtype = torch.bfloat16 if torch.is_autocast_enabled(x.device.type) else torch.float32
    parameters = [
        p for layer in layers for p in (layer.convolution.weight, layer.norm.weight, layer.norm.bias)
    ]
    features = _Encode.apply(x, layers, sides, dtype, torch.is_grad_enabled(), *parameters)
    return features.permute(0, 4, 1, 2, 3)[:, : len(layers[-1].norm.weight)]


class _Layout(NamedTuple):
    """How all the filters become matrices in one gather, and how gradients find their way back."""

    sources: Tensor  # of each entry of the matrices: its place among a zero and then all the weights
    shapes: list[tuple[int, ...]]  # each layer's matrix, and then the one that takes its gradient back
    copies: list[Tensor]  # for each layer, [copy, *filter]: where its matrix holds each weight


@cache
def _layout(filters: tuple[torch.Size, ...], device: torch.device) -> _Layout:
    matrices: list[np.ndarray] = []
    copies, first = [], 1
    for shape in filters:
        numbers = np.arange(first, first + shape.numel(), dtype=np.int32).reshape(shape)
        inputs, outputs = padded(shape[1]) if matrices else 1, padded(shape[0])
        matrix = as_matrix(numbers, inputs, outputs)
        matrices += [matrix, as_matrix(numbers.swapaxes(0, 1)[..., ::-1, ::-1, ::-1], outputs, inputs)]
        places = np.argsort(matrix, axis=None, kind="stable")[np.sum(matrix == 0) :]
        copies.append(
            torch.from_numpy(np.moveaxis(places.reshape(*shape, -1), -1, 0).copy()).to(
                device, non_blocking=True
            )
        )
        first += shape.numel()
    sources = torch.from_numpy(np.concatenate([matrix.ravel() for matrix in matrices])).to(device)
    return _Layout(sources, [matrix.shape for matrix in matrices], copies)


def _matrices(weights: Sequence[Tensor], layout: _Layout, dtype: torch.dtype) -> list[Tensor]:
    flat = torch.cat([weights[0].new_zeros(1), *(weight.flatten() for weight in weights)]).to(dtype)
    parts = flat.index_select(0, layout.sources).split([rows * columns for rows, columns in layout.shapes])
    return [part.view(shape) for part, shape in zip(parts, layout.shapes, strict=True)]


class _Encode(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        layers: Sequence[Layer],
        sides: tuple[int, ...],
        dtype: torch.dtype,
        record: bool,
        *parameters: Tensor,
    ) -> Tensor:
        weights = parameters[::3]
        layout = _layout(tuple(weight.shape for weight in weights), x.device)
        matrices = _matrices(weights, layout, dtype)
        ctx.records, volume = [], x[:, 0, ..., None].contiguous()
        for (_, own, pooled), matrix, back, copies in zip(
            layers, matrices[::2], matrices[1::2], layout.copies, strict=True
        ):
            y, sums = convolution.convolve(volume, matrix, padded(len(own.weight)), own.training)
            read = volume if record else None
            del volume  # scoring holds only what the next kernel reads
            volume, normalised = norm.forward(y, sums, own, sides, pooled)
            if record:
                ctx.records.append((read, normalised, matrix.shape, back, copies))
            del y, normalised
        return volume

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if not ctx.records:
            raise RuntimeError(
                "The encoder's backward pass reuses its memory, so it runs once: sum the losses."
            )
        g, gradients = gradient.contiguous(), list[Tensor]()
        while ctx.records:
            read, normalised, shape, back, copies = ctx.records.pop()
            g, d_gamma, d_beta = norm.backward(g, normalised)
            d_weight = convolution.matrix_gradient(read, g, shape).take(copies)
            d_weight = d_weight.sum(0) if len(copies) > 1 else d_weight[0]
            gradients[:0] = d_weight, d_gamma[: len(d_weight)], d_beta[: len(d_weight)]
            inputs = read.shape[4]
            del read, normalised  # the next gradient can then take the place of this layer's input
            if ctx.records:
                g, _ = convolution.convolve(g, back, inputs, measure=False)
        return None, None, None, None, None, *gradients
