"""Putting questions to a cluster's nodes before training.

Each function that waits for them takes a `tick`, which it calls often, and which may raise to end the wait.
"""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ad2a.errors import InputError, listing
from ad2a.training.stage import Method
from search.running import probe
from search.running.slots import Allocation, Node, divide, weakest

TURN = 0.1  # seconds between calls of `tick`
PATIENCE = 900  # seconds for a node to import torch from a busy file system, and to measure its GPU

Answer = TypeVar("Answer")
Tick = Callable[[], None]


def _go_on() -> None:
    """The `tick` of a wait that nothing cuts short."""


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


def own() -> str:
    """The id of the node through which this process talks to Ray."""
    return ray.get_runtime_context().get_node_id()


def _send(node: Node, function: Callable[..., Any], *arguments: Any, gpus: int = 0) -> Any:
    strategy: Any = NodeAffinitySchedulingStrategy(node.id, soft=False)
    # CUDA gives its memory back only when the process ends, which max_calls=1 sees to.
    task: Any = ray.remote(num_cpus=0, num_gpus=gpus, max_calls=gpus, scheduling_strategy=strategy)(function)
    return task.remote(*arguments)


def _wait(calls: list[Any], patience: float, tick: Tick) -> None:
    deadline = time.monotonic() + patience
    try:
        while calls and time.monotonic() < deadline:
            calls = ray.wait(calls, num_returns=len(calls), timeout=TURN)[1]
            tick()
    except Exception:
        for call in calls:  # or a copy of the store could be made after its removal
            ray.cancel(call, force=True)
        raise


def _ask(
    nodes: Sequence[Node],
    function: Callable[..., Answer],
    *arguments: Any,
    gpus: int = 0,
    patience: float = PATIENCE,
    tick: Tick = _go_on,
    combine: Callable[[list[Answer]], Answer] = lambda answers: answers[0],
) -> dict[Node, Answer]:
    """Run a function on each node at once. A node that is lost meanwhile is left out.

    With `gpus`, it runs once on each GPU that a node has a CPU for, and `combine` makes one answer of those.
    """
    calls = {
        node: [
            _send(node, function, *arguments, gpus=gpus)
            for _ in range(int(min(node.gpus, node.cpus)) if gpus else 1)
        ]
        for node in nodes
    }
    _wait([call for own in calls.values() for call in own], patience, tick)
    answers, problems = {}, {}
    for node, own in calls.items():
        tick()
        try:
            answers[node] = combine(ray.get(own, timeout=1))
        except ray.exceptions.GetTimeoutError:
            problems[node] = f"gave no answer in {patience:g} s" + ". Do other jobs hold its GPUs?" * gpus
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None) or error
            problems[node] = f"failed with {type(cause).__name__}: {str(cause).strip()[:300]}"
    if problems:
        left = {node.id for node in alive()}  # if it is the head that was lost, Ray ends this process here
        problems = {node: problem for node, problem in problems.items() if node.id in left or not answers}
    _refuse("Some nodes cannot train:", {node: [problem] for node, problem in problems.items()})
    return answers


def _refuse(heading: str, problems: Mapping[Node, Sequence[str]]) -> None:
    if lines := [f"{node.name} {problem}" for node, own in problems.items() for problem in own]:
        raise InputError(listing(heading, lines))


def check(nodes: Sequence[Node], paths: Sequence[Path], run: Path, tick: Tick = _go_on) -> None:
    """Say which node lacks the product, the run folder or the data."""

    # Nested, so that it travels by value to a node that cannot import this module.
    def version() -> str:
        try:
            from search.running import probe as theirs

            return theirs.version()
        except (ImportError, AttributeError) as error:
            return f"none ({error})"

    ours, heading = (
        probe.version(),
        "Each node needs the same ad2a, and the run and the store at the same paths:",
    )
    versions = _ask(nodes, version, tick=tick)
    lacks = _ask([node for node in versions if versions[node] == ours], probe.lacking, paths, run, tick=tick)
    others = {node: [f"lacks ad2a {ours}: it has {has}"] for node, has in versions.items() if has != ours}
    _refuse(heading, others | lacks)


def usable(networks: bool, gpus: float | None) -> list[Node]:
    """The nodes that will train: those with a GPU, if any has one and it is wanted."""
    nodes = [node for node in alive() if node.cpus >= 1]
    return [node for node in nodes if node.gpus >= 1 and networks and gpus != 0] or nodes


def allocate(
    nodes: Sequence[Node],
    methods: Sequence[Method],
    host_bytes: int,
    cpus: int | None,
    gpus: float | None,
    tick: Tick = _go_on,
    local: bool = False,
) -> Allocation:
    """`host_bytes` is a trial's need on a CPU. `local` says that this machine is the only node."""
    if not methods or (gpus is None and not any(node.gpus >= 1 for node in nodes)):
        gpus = 0
    least = Allocation(cpus or 1, 1 if gpus is None else gpus)
    if not (nodes := [node for node in nodes if least.on(node)]):
        have = [f"{node.name} has {node.cpus:g} CPUs and {node.gpus:g} GPUs" for node in alive()]
        heading = (
            f"No node fits a trial with {least.cpus} CPUs and {least.gpus:g} GPUs. "
            "Lower --cpus-per-trial or --gpus-per-trial, or add a node:"
        )
        raise InputError(listing(heading, have))
    if local and gpus == 0:  # a worker's start would hold up the first trial
        return divide({nodes[0]: probe.survey(False, ())}, host_bytes, cpus, gpus)
    measured = methods if gpus is None else ()
    reports = _ask(nodes, probe.survey, gpus != 0, measured, gpus=int(gpus != 0), tick=tick, combine=weakest)
    return divide(reports, host_bytes, cpus, gpus)


@contextlib.contextmanager
def local_copies(nodes: Sequence[Node], volumes: Path, name: str, tick: Tick) -> Iterator[Path]:
    """Have each node read the store from shared storage once, onto its own disk, for as long as the run lasts."""
    copy = probe.LOCAL_DISK / name / volumes.name
    try:
        _refuse(
            "Cannot copy the store:", _ask(nodes, probe.stage_in, volumes, copy, patience=math.inf, tick=tick)
        )
        yield copy
    finally:
        with contextlib.suppress(Exception):  # nodes, or the whole cluster, may be gone
            _ask(nodes, probe.stage_out, copy, patience=10)
