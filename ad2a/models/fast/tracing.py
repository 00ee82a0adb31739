"""A module's forward pass as a graph, where the graph is sure to do what the module does.

A graph holds what the Python code decided once. So a module gets none if its code draws random numbers, keeps
anything from one pass to the next, or has hooks.
"""

import copy
import pickle
import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn

_TORCHS_OWN = set(vars(nn.Module()))
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
_agrees: dict[tuple[Any, ...], bool] = {}  # by class, graph and shape of a scan


def faithful_graph(module: nn.Module, scans: Tensor) -> fx.Graph | None:
    """For the module in its present mode. It is traced and tried on copies, and no random stream moves."""
    if any(map(_has_hooks, module.modules())):
        return None
    with _streams_kept(), warnings.catch_warnings(action="ignore"):
        try:
            spare = copy.deepcopy(module)
            before, tracer = _state(spare), fx.Tracer()
            tracer.proxy_buffer_attributes = True
            graph = tracer.trace(spare)
            if _state(spare) != before:
                return None
            if (key := (type(module), str(graph), scans.shape[1:])) not in _agrees:
                _agrees[key] = _same_output(module, graph, scans[:2])
        except Exception:  # code that branches on a tensor's values, or that torch.fx cannot follow
            return None
    return graph if _agrees[key] else None


def _has_hooks(layer: nn.Module) -> bool:
    """torch has no public way to ask."""
    return any(own for name, own in vars(layer).items() if name.endswith("_hooks") and "ward" in name)


def _state(module: nn.Module) -> tuple[bytes, str]:
    """The random streams, and all that the layers hold beside their weights and buffers."""
    streams = torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()
    held = [
        {name: own for name, own in vars(layer).items() if name not in _TORCHS_OWN}
        for layer in module.modules()
    ]
    generators = [own for values in held for own in values.values() if isinstance(own, _GENERATORS)]
    return pickle.dumps((streams, generators)), repr(held)


@torch.no_grad()
def _same_output(module: nn.Module, graph: fx.Graph, scans: Tensor) -> bool:
    """Code can tell a traced value from a tensor, and go another way."""
    with _streams_kept():
        expected = copy.deepcopy(module)(scans.clone())
    return torch.equal(fx.Interpreter(copy.deepcopy(module), graph=graph).run(scans.clone()), expected)


@contextmanager
def _streams_kept() -> Iterator[None]:
    states = np.random.get_state(), random.getstate()
    with torch.random.fork_rng(devices=[]):
        yield
    np.random.set_state(states[0])
    random.setstate(states[1])
