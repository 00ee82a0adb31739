"""Dividing nodes into slots, each of which runs one trial at a time."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ad2a.errors import InputError, listing
from search.running import probe

CUDA_WORKER = 2500 << 20  # host memory of a process that has loaded CUDA's libraries
USABLE_MEMORY = 0.85  # the rest is for the driver, Ray and the page cache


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

    def slots(self, nodes: Iterable[Node]) -> int:
        return sum(map(self.on, nodes))


def require_usable_gpus(faults: Mapping[str, str]) -> None:
    """`faults` has, by each node's name, why torch cannot use its GPUs, or nothing."""
    if lines := [f"{name}: {fault}" for name, fault in faults.items() if fault]:
        heading = (
            "The run has GPUs that torch cannot use. Mend that, or train on CPUs with --gpus-per-trial 0:"
        )
        raise InputError(listing(heading, lines))


def weakest(reports: Sequence[probe.NodeReport]) -> probe.NodeReport:
    """What holds for all of a node's GPUs, which may differ, as MIG slices often do."""
    return probe.NodeReport(
        reports[0].memory,
        ", ".join(sorted({report.device for report in reports})),
        _common_precision(reports),
        min(report.trials_per_gpu for report in reports),
        any(report.exclusive for report in reports),
        " ".join(sorted({report.fault for report in reports if report.fault})),
    )


def _common_precision(reports: Iterable[probe.NodeReport]) -> str:
    return "bfloat16" if all(report.precision == "bfloat16" for report in reports) else "float32"


def divide(
    reports: Mapping[Node, probe.NodeReport], host_bytes: int, cpus: int | None, gpus: float | None
) -> Allocation:
    """Choose what the user left open. `gpus` is 0 for a run on CPUs."""
    require_usable_gpus({node.name: report.fault for node, report in reports.items()})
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
    # Ray fills one GPU before it begins the next.
    shared = [node.name for node in used if used[node].exclusive and gpus <= 0.5 and allocation.on(node) > 1]
    if shared:
        heading = (
            f"--gpus-per-trial is {gpus:g}, but these nodes have a GPU in exclusive-process mode, "
            "which takes one trial at a time. Leave the option out, or give 1:"
        )
        raise InputError(listing(heading, shared))
    devices = {report.device for report in used.values()}
    return replace(
        allocation,
        precision=_common_precision(used.values()),
        hardware=f"{allocation.slots(used)} slots on {len(used)} × {', '.join(sorted(devices))}",
    )
