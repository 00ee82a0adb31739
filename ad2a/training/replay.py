"""A training step as a CUDA graph. Launching its kernels one by one would take longer than running them."""

from collections.abc import Callable

import torch
from torch import Tensor

from ad2a.training.objective import Terms


class Replay:
    """Runs a step once as it is, which compiles and loads its kernels, and from then on replays a recording.

    Each call must give the same step, on tensors of the same shapes. The results are those of plain calls.
    """

    def __init__(self) -> None:
        self.names: list[str] = []
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, step: Callable[..., Terms], *inputs: Tensor) -> Terms:
        if not self.names:
            terms = step(*inputs)
            self.names = list(terms)
            return terms
        if self.graph is None:
            self.inputs, graph = [torch.empty_like(each) for each in inputs], torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                self.terms = torch.stack(list(step(*self.inputs).values()))
            self.graph = graph
        for recorded, given in zip(self.inputs, inputs, strict=True):
            recorded.copy_(given)
        self.graph.replay()
        return dict(zip(self.names, self.terms.clone(), strict=True))
