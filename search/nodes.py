"""Checking a cluster's nodes, and dividing them into slots for trials."""

import contextlib
import math
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ad2a.errors import InputError, listing
from ad2a.training.stage import Recipe
from search import probe

MOST_PER_GPU = 4  # processes share a GPU by time slices, so more of them add only memory


@dataclass(frozen=True)
class Node:
    id: str
    name: str
    cpus: float
    gpus: float


@dataclass(frozen=True)
class Allocation:
    """What each trial gets. It is the same for all, or Tune could not reuse a worker."""

    cpus: int
    gpus: float
    precision: str = "float32"
    hardware: str = ""

    def on(self, node: Node) -> int:
        by_gpu = int(node.gpus) * math.floor(1 / self.gpus + 1e-6) if self.gpus else math.inf
        return int(min(node.cpus // self.cpus, by_gpu))

    def slots(self) -> int:
        """How many trials fit on the nodes that are alive now."""
        return sum(map(self.on, alive()))


def alive() -> list[Node]:
    return [
        Node(
            node["NodeID"],
            f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']}, node {node['NodeID'][:6]})",
            node["Resources"].get("CPU", 0),
            node["Resources"].get("GPU", 0),
        )
        for node in ray.nodes()
        if node["Alive"]
    ]


def _send(node: Node, function: Callable[..., Any], *arguments: Any, gpus: float = 0) -> Any:
    strategy = NodeAffinitySchedulingStrategy(node.id, soft=False)
    return (
        ray.remote(function)
        .options(num_cpus=0, num_gpus=gpus, scheduling_strategy=strategy)
        .remote(*arguments)
    )


def check(nodes: Sequence[Node], paths: Sequence[Path], run: Path) -> None:
    """Say which node lacks the product, the run folder or the data."""

    # Nested, so that it travels by value to a node that cannot import this module.
    def version() -> str:
        try:
            from search import probe as theirs

            return theirs.version()
        except (ImportError, AttributeError):
            return "none"

    ours, problems = probe.version(), []
    for node, theirs in zip(nodes, ray.get([_send(node, version) for node in nodes]), strict=True):
        if theirs != ours:
            problems.append(f"{node.name} lacks ad2a {ours}: it has {theirs}")
    if not problems:
        lacks = ray.get([_send(node, probe.lacking, paths, run) for node in nodes])
        problems = [f"{node.name} {lack}" for node, own in zip(nodes, lacks, strict=True) for lack in own]
    if problems:
        raise InputError(
            listing("Each node needs the same ad2a, and the run and the store at the same paths:", problems)
        )


def usable(networks: bool, gpus: float | None) -> list[Node]:
    """The nodes that will train: those with a GPU, if any has one and it is wanted."""
    nodes = [node for node in alive() if node.cpus >= 1]
    return [node for node in nodes if node.gpus >= 1 and networks and gpus != 0] or nodes


def allocate(
    nodes: Sequence[Node],
    recipes: Sequence[tuple[Recipe, bool]],
    host_bytes: int,
    cpus: int | None,
    gpus: float | None,
) -> Allocation:
    """`recipes` has each kind of network, and whether it adapts. `host_bytes` is a trial's need on a CPU."""
    on_gpu = bool(recipes) and gpus != 0 and any(node.gpus >= 1 for node in nodes)
    if not nodes or not any(map(Allocation(cpus or 1, (gpus or 0) if recipes else 0).on, nodes)):
        have = [f"{node.name} has {node.cpus:g} CPUs and {node.gpus:g} GPUs" for node in alive()]
        raise InputError(listing(f"No node fits a trial with {cpus or 1} CPUs and {gpus or 0:g} GPUs:", have))
    measured = recipes if on_gpu and gpus is None else ()
    reports: list[probe.Report] = ray.get(
        [_send(node, probe.survey, bool(recipes), measured, gpus=int(on_gpu)) for node in nodes]
    )
    if on_gpu and gpus is None:
        fits = [
            min(r.trials_per_gpu, node.cpus // (cpus or 1) // node.gpus)
            for node, r in zip(nodes, reports, strict=True)
        ]
        gpus = math.floor(1e4 / max(1, min(MOST_PER_GPU, *fits))) / 1e4  # Ray counts in ten-thousandths
    if cpus is None and not on_gpu:
        # Where memory holds fewer trials than there are cores, each trial gets more cores.
        room = [max(1, int(0.85 * report.memory) // host_bytes) for report in reports]
        wanted = max(math.ceil(node.cpus / count) for node, count in zip(nodes, room, strict=True))
        cpus = min(wanted, int(max(node.cpus for node in nodes)))
    allocation = Allocation(cpus or 1, gpus or 0 if on_gpu else 0)
    return replace(
        allocation,
        precision="bfloat16" if all(report.precision == "bfloat16" for report in reports) else "float32",
        hardware=f"{sum(map(allocation.on, nodes))} slots on {len(nodes)} × "
        + ", ".join(sorted({report.device for report in reports})),
    )


@contextlib.contextmanager
def local_copies(nodes: Sequence[Node], volumes: Path, name: str) -> Iterator[Path]:
    """Have each node read the store from shared storage once, onto its own disk, for as long as the run lasts."""
    copy = probe.LOCAL_DISK / name / volumes.name
    try:
        ray.get([_send(node, probe.stage_in, volumes, copy) for node in nodes])
        yield copy
    finally:
        with contextlib.suppress(Exception):  # the cluster may be gone
            removals = [_send(node, _remove, copy.parent) for node in alive()]
            ray.wait(removals, num_returns=len(removals), timeout=15)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
