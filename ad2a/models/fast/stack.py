"""Finding the stack that a module begins with: convolutions, each with batch norm, ReLU and perhaps pooling.

The kernels compute that stack, and the module's traced graph computes the rest.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch.nn import functional as F

from ad2a.models.fast import Layer, gains_by_kernels
from ad2a.models.norm import EPS, MOMENTUM

RELUS = (nn.ReLU, F.relu, F.relu_, torch.relu, "relu", "relu_")
POOLING = {"kernel_size": 2, "stride": 2, "padding": 0, "dilation": 1, "ceil_mode": 0, "return_indices": 0}


class _Block(NamedTuple):
    convolution: nn.Conv3d
    norm: nn.BatchNorm3d
    pooled: bool
    nodes: list[fx.Node]


class _Norm(NamedTuple):
    """A batch norm as the kernels read it."""

    weight: Tensor
    bias: Tensor
    training: bool
    running: tuple[Tensor, Tensor]

    def statistics(self, side: int) -> tuple[Tensor, Tensor]:
        return self.running


class Stack:
    def __init__(self, module: nn.Module, graph: fx.Graph, shape: Sequence[int]) -> None:
        self.blocks = list(_blocks(module, graph, shape))
        self.rest = fx.Interpreter(module, graph=graph)

    def __call__(self, x: Tensor) -> Any:
        from ad2a.models.fast import cpu  # loads numba, which a GPU worker never needs

        layers = [Layer(block.convolution, _with_bias(block), block.pooled) for block in self.blocks]
        # A copy in the usual layout, which the rest may view or change in place.
        maps = cpu.encode(x, layers, (0,)).clone(memory_format=torch.contiguous_format)
        with torch.no_grad():
            for convolution, norm, *_ in self.blocks:
                if norm.training:
                    norm.get_buffer("num_batches_tracked").add_(1)
                    if convolution.bias is not None:
                        norm.get_buffer("running_mean").add_(convolution.bias, alpha=MOMENTUM)
        return self.rest.run(x, initial_env={node: maps for block in self.blocks for node in block.nodes})


def has_layers(module: nn.Module) -> bool:
    """Whether it may have a stack, which is quicker to tell than to trace it."""
    layers = list(module.modules())
    return any(_is_convolution(own) and own.in_channels == 1 for own in layers) and any(map(_is_norm, layers))


def _with_bias(block: _Block) -> _Norm:
    """The kernels' convolutions have no bias. A batch's mean cancels it, and a running mean leaves a shift."""
    convolution, norm, *_ = block
    shift, running = norm.bias, (norm.get_buffer("running_mean"), norm.get_buffer("running_var"))
    if convolution.bias is not None:
        scale = 0 if norm.training else norm.weight * (running[1] + EPS).rsqrt()
        shift = shift + scale * convolution.bias  # type: ignore[assignment]
    return _Norm(norm.weight, shift, norm.training, running)


def _blocks(module: nn.Module, graph: fx.Graph, shape: Sequence[int]) -> Iterator[_Block]:
    def called(node: fx.Node) -> Any:
        return module.get_submodule(str(node.target)) if node.op == "call_module" else node.target

    def is_relu(node: fx.Node) -> bool:
        return called(node) in RELUS or type(called(node)) in RELUS

    line = list(_straight_line(next(iter(graph.nodes))))
    while (
        len(line) >= 3
        and _is_convolution(convolution := called(line[0]))
        and _is_norm(norm := called(line[1]))
    ):
        # Pooling and ReLU give the same in either order.
        pooled = len(line) > 3 and any(
            is_relu(relu) and _is_pooling(pool, called(pool)) for relu, pool in (line[2:4], line[3:1:-1])
        )
        if not ((pooled or is_relu(line[2])) and gains_by_kernels(shape, convolution.out_channels)):
            return
        yield _Block(convolution, norm, pooled, line[: 3 + pooled])
        line, shape = line[3 + pooled :], [side >> pooled for side in shape]


def _straight_line(node: fx.Node) -> Iterator[fx.Node]:
    """The steps after `node`, for as long as each is the only reader of the last."""
    while len(node.users) == 1 and (node := next(iter(node.users))).op != "output":
        if len(node.all_input_nodes) > 1 or not node.args:
            return
        yield node


def _is_convolution(layer: Any) -> bool:
    return (
        type(layer) is nn.Conv3d
        and (layer.kernel_size, layer.stride, layer.dilation) == ((3, 3, 3), (1, 1, 1), (1, 1, 1))
        and layer.padding in ((1, 1, 1), "same")
        and (layer.padding_mode, layer.groups, layer.weight.dtype) == ("zeros", 1, torch.float32)
    )


def _is_norm(layer: Any) -> bool:
    return (
        type(layer) is nn.BatchNorm3d
        and (layer.eps, layer.momentum, layer.track_running_stats) == (EPS, MOMENTUM, True)
        and layer.bias is not None
    )


def _is_pooling(node: fx.Node, called: Any) -> bool:
    if type(called) is nn.MaxPool3d:
        given = {name: getattr(called, name) for name in POOLING}
    elif called is F.max_pool3d:
        given = dict(zip(POOLING, node.args[1:], strict=False)) | dict(node.kwargs)
    else:
        return False
    return all(given.get(name) in (None, value, (value,) * 3, [value] * 3) for name, value in POOLING.items())
