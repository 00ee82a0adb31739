"""Checking a cluster's nodes, and dividing them into slots for trials."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ad2a.errors import InputError, listing
from ad2a.training.stage import Recipe
from search import probe

CUDA_WORKER = 2500 << 20  # host memory of a process that has loaded CUDA's libraries
USABLE_MEMORY = 0.85  # the rest is for the driver, Ray and the page cache
PATIENCE = 900  # seconds for a node to import torch from a busy file system, and to measure its GPU

Answer = TypeVar("Answer")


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


def _send(node: Node, function: Callable[..., Any], *arguments: Any, gpus: int = 0) -> Any:
    strategy: Any = NodeAffinitySchedulingStrategy(node.id, soft=False)
    # CUDA gives its memory back only when the process ends, which max_calls=1 sees to.
    task: Any = ray.remote(num_cpus=0, num_gpus=gpus, max_calls=gpus, scheduling_strategy=strategy)(function)
    return task.remote(*arguments)


def _ask(
    nodes: Sequence[Node],
    function: Callable[..., Answer],
    *arguments: Any,
    gpus: int = 0,
    patience: float | None = PATIENCE,
) -> dict[Node, Answer]:
    """Run a function on each node at once. A node that is lost meanwhile is left out."""
    calls = {node: _send(node, function, *arguments, gpus=gpus) for node in nodes}
    ray.wait(list(calls.values()), num_returns=len(calls), timeout=patience)
    answers, problems = {}, {}
    for node, call in calls.items():
        try:
            answers[node] = ray.get(call, timeout=1)
        except ray.exceptions.GetTimeoutError:
            problems[node] = f"gave no answer in {patience:g} s" + ". Do other jobs hold its GPUs?" * gpus
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None) or error
            problems[node] = f"failed with {type(cause).__name__}: {str(cause).strip()[:300]}"
    if problems and answers:
        left = {node.id for node in alive()}
        problems = {node: problem for node, problem in problems.items() if node.id in left}
    _refuse("Some nodes cannot train:", {node: [problem] for node, problem in problems.items()})
    return answers


def _refuse(heading: str, problems: Mapping[Node, Sequence[str]]) -> None:
    if lines := [f"{node.name} {problem}" for node, own in problems.items() for problem in own]:
        raise InputError(listing(heading, lines))


def check(nodes: Sequence[Node], paths: Sequence[Path], run: Path) -> None:
    """Say which node lacks the product, the run folder or the data."""

    # Nested, so that it travels by value to a node that cannot import this module.
    def version() -> str:
        try:
            from search import probe as theirs

            return theirs.version()
        except (ImportError, AttributeError) as error:
            return f"none ({error})"

    ours, heading = (
        probe.version(),
        "Each node needs the same ad2a, and the run and the store at the same paths:",
    )
    versions = _ask(nodes, version)
    lacks = _ask([node for node in versions if versions[node] == ours], probe.lacking, paths, run)
    others = {node: [f"lacks ad2a {ours}: it has {has}"] for node, has in versions.items() if has != ours}
    _refuse(heading, others | lacks)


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
    if not recipes or (gpus is None and not any(node.gpus >= 1 for node in nodes)):
        gpus = 0
    least = Allocation(cpus or 1, 1 if gpus is None else gpus)
    if not (nodes := [node for node in nodes if least.on(node)]):
        have = [f"{node.name} has {node.cpus:g} CPUs and {node.gpus:g} GPUs" for node in alive()]
        heading = (
            f"No node fits a trial with {least.cpus} CPUs and {least.gpus:g} GPUs. "
            "Lower --cpus-per-trial or --gpus-per-trial, or add a node:"
        )
        raise InputError(listing(heading, have))
    reports = _ask(nodes, probe.survey, gpus != 0, recipes if gpus is None else (), gpus=int(gpus != 0))
    return divide(reports, host_bytes, cpus, gpus)


def divide(
    reports: Mapping[Node, probe.Report], host_bytes: int, cpus: int | None, gpus: float | None
) -> Allocation:
    """Choose what the user left open. `gpus` is 0 for a run on CPUs."""
    need = host_bytes if gpus == 0 else CUDA_WORKER
    room = {node: max(1, int(USABLE_MEMORY * report.memory) // need) for node, report in reports.items()}
    if gpus is None:
        fits = [
            min(report.trials_per_gpu, min(node.cpus // (cpus or 1), room[node]) // node.gpus)
            for node, report in reports.items()
        ]
        gpus = math.floor(1e4 / max(1, min(probe.MOST_PER_GPU, *fits))) / 1e4  # Ray counts in ten-thousandths
    if cpus is None:
        # Where memory holds fewer trials than there would be slots, each trial gets more cores.
        crowded = [node for node in reports if Allocation(1, gpus).on(node) > room[node]]
        cpus = max((int(node.cpus) // (room[node] + 1) + 1 for node in crowded), default=1)
    allocation = Allocation(cpus, gpus)
    used = {node: report for node, report in reports.items() if allocation.on(node)}
    devices = {
        report.device + " (torch finds no GPU)" * bool(gpus and not report.cuda) for report in used.values()
    }
    return replace(
        allocation,
        precision="bfloat16" if all(r.precision == "bfloat16" for r in used.values()) else "float32",
        hardware=f"{sum(map(allocation.on, used))} slots on {len(used)} × {', '.join(sorted(devices))}",
    )


@contextlib.contextmanager
def local_copies(nodes: Sequence[Node], volumes: Path, name: str) -> Iterator[Path]:
    """Have each node read the store from shared storage once, onto its own disk, for as long as the run lasts."""
    copy = probe.LOCAL_DISK / name / volumes.name
    try:
        _refuse("Cannot copy the store:", _ask(nodes, probe.stage_in, volumes, copy, patience=None))
        yield copy
    finally:
        with contextlib.suppress(Exception):  # nodes, or the whole cluster, may be gone
            _ask(nodes, probe.stage_out, copy, patience=15)
