"""How much of this machine a process may use, under SLURM, a container or neither."""

import os
from collections.abc import Iterator
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def cpus() -> int:
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    if granted := _granted_cpus():
        limits.append(granted)
    for folder in _cgroups():
        quota = _numbers(folder / "cpu.max") or (
            _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        )
        if len(quota) == 2:
            limits.append(quota[0] // quota[1])
    return max(1, min(limits))


def memory() -> int:
    """Bytes."""
    limits = [psutil.virtual_memory().total]
    for unit, count in {"NODE": 1, "CPU": _granted_cpus() or cpus(), "GPU": _slurm("GPUS_ON_NODE")}.items():
        if megabytes := count * _slurm(f"MEM_PER_{unit}"):
            limits.append(megabytes << 20)
    for folder in _cgroups():
        limits += _numbers(folder / "memory.max") + _numbers(folder / "memory.limit_in_bytes")
    return min(limits)


def _slurm(name: str) -> int:
    return int(os.environ.get(f"SLURM_{name}") or 0)


def _granted_cpus() -> int:
    return _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE")


def _cgroups() -> Iterator[Path]:
    """This process's control groups and their ancestors: SLURM sets its limits some levels up."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []:
        _, controllers, group = line.split(":", 2)
        inner = Path(group.lstrip("/"))
        yield from (CGROUPS / controllers / folder for folder in [inner, *inner.parents])


def _numbers(path: Path) -> list[int]:
    """The limits in a cgroup file, where `max` and -1 mean that there is none."""
    return [int(word) for word in path.read_text().split() if word.isdigit()] if path.exists() else []
