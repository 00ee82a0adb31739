"""Running any torch module as an encoder, with the statistics of its batch norms kept apart by side."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch
from torch import Tensor, nn

from ad2a.errors import Mistake
from ad2a.models.fast import suits_cpu_kernels
from ad2a.models.fast.stack import Stack, has_layers
from ad2a.models.fast.tracing import faithful_graph
from ad2a.models.norm import statistics_of


class PlainModule:
    """Its layers stay as they are, and each with running statistics gains a second set for the target."""

    def __init__(self, module: nn.Module, shape: tuple[int, ...]) -> None:
        self.module, self.shape = module, shape
        self._stacks: dict[tuple[bool, ...], Stack | None] = {}  # by which layers are training
        # A whole module in evaluation mode is how some libraries hand one over, and does not mean frozen.
        self.frozen = [layer for layer in module.modules() if module.training and not layer.training]
        if any(map(nn.parameter.is_lazy, [*module.parameters(), *module.buffers()])):
            self.try_out()
        self.norms = [layer for layer in module.modules() if statistics_of(layer)]
        for norm in self.norms:
            for source, target in statistics_of(norm).items():
                norm.register_buffer(target, getattr(norm, source).clone())
            if (own := list(norm.parameters())) and not any(parameter.requires_grad for parameter in own):
                self.frozen.append(norm)

    def keep_frozen(self) -> None:
        """A frozen batch norm keeps its statistics, as well as its scale and shift."""
        for layer in self.frozen:
            layer.eval()

    @torch.no_grad()
    def try_out(self) -> torch.Size:
        """The shape of its output for one scan."""
        return self._checked(self.module.eval()(torch.zeros(1, 1, *self.shape)), 1).shape[1:]

    def __call__(self, x: Tensor, sides: tuple[int, ...]) -> Tensor:
        outputs = []
        for scans, side in zip(x.chunk(len(sides)), sides, strict=True):
            with self._statistics_of(side):
                outputs.append(self._checked(self._forward(scans), len(scans)))
        return torch.cat(outputs)

    def _forward(self, scans: Tensor) -> object:
        if suits_cpu_kernels(scans) and (stack := self.stack_for(scans)):
            with suppress(Exception):  # the module itself then raises it, from the line at fault
                return stack(scans)
        return self.module(scans.clone())  # a copy, as a module may change its input in place

    def stack_for(self, scans: Tensor) -> Stack | None:
        """The quicker way to run the module in its present mode, if it begins with layers that the kernels have."""
        mode = tuple(layer.training for layer in self.module.modules())
        if mode not in self._stacks:
            graph = faithful_graph(self.module, scans) if has_layers(self.module) else None
            stack = graph and Stack(self.module, graph, self.shape)
            self._stacks[mode] = stack if stack and stack.blocks else None
        return self._stacks[mode]

    def _checked(self, output: object, count: int) -> Tensor:
        if isinstance(output, Tensor) and output.ndim in (2, 5) and len(output) == count:
            return output
        given = list(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise Mistake(
            "forward must return a map [N, C, d, h, w] or features [N, F]. "
            f"For an input of {[count, 1, *self.shape]} it returned {given}.",
            self.module.forward,
        )

    @contextmanager
    def _statistics_of(self, side: int) -> Iterator[None]:
        def swap() -> None:
            for norm in self.norms if side else ():
                for source, target in statistics_of(norm).items():
                    first, second = getattr(norm, source), getattr(norm, target)
                    setattr(norm, source, second)
                    setattr(norm, target, first)

        swap()
        try:
            yield
        finally:
            swap()
