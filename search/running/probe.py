"""What the driver asks of each node before training. These functions run on the node."""

import contextlib
import hashlib
import os
import platform
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import ad2a
import search
from ad2a import locks, machine
from ad2a.files import atomic
from ad2a.training.stage import Method
from search.running import scratch

MOST_PER_GPU = 4  # these fill each other's pauses; they take turns on the GPU, so more would add only memory
LOCAL_DISK = Path("/tmp")  # the same path on every node, which $TMPDIR need not be


@dataclass(frozen=True)
class NodeReport:
    memory: int
    device: str
    precision: str = "float32"
    trials_per_gpu: int = 1
    exclusive: bool = False  # a GPU that takes one process at a time
    fault: str = ""  # why torch cannot use the GPU


def version() -> str:
    """The release and a hash of the code, since two checkouts can differ under one number."""
    files = sorted(
        path for root in (ad2a.__file__, search.__file__) for path in Path(root).parent.rglob("*.py")
    )
    return f"{ad2a.__version__}+{hashlib.sha256(b''.join(map(Path.read_bytes, files))).hexdigest()[:8]}"


def lacking(paths: Sequence[Path], run: Path) -> list[str]:
    problems = [f"cannot read {path}" for path in paths if not os.access(path, os.R_OK)]
    if not (run / "run.json").exists():
        problems.append(f"does not see the run folder {run}")
    elif not os.access(run, os.W_OK):
        problems.append(f"cannot write to the run folder {run}")
    return problems


def survey(gpu: bool, methods: Sequence[Method]) -> NodeReport:
    """`methods` are measured on the GPU, to learn how many trials it holds."""
    if not gpu:  # importing torch here would hold up the first trial
        return NodeReport(machine.memory(), f"{platform.machine()} CPU")
    from ad2a.training.gpu_check import examine, fault

    if fault():
        return NodeReport(machine.memory(), "GPU", fault=fault())
    return NodeReport(machine.memory(), *examine(methods, MOST_PER_GPU))


def stage_in(volumes: Path, copy: Path) -> list[str]:
    """Copy the store to this node's disk, if it has room to spare. Otherwise trials map the shared file."""
    scratch.sweep()
    if machine.in_memory(copy.parent):  # unlike the shared file's pages, a copy could not make way for trials
        return []
    with contextlib.suppress(OSError):  # a disk that is full or read-only
        copy.parent.mkdir(mode=0o700, exist_ok=True)
        if copy.parent.lstat().st_uid != os.getuid():
            return [f"has {copy.parent}, which belongs to another user"]
        with locks.exclusive(copy.with_name("lock")):
            # A worker's parent is its node's raylet. These are patients' scans, and must not outlast it.
            scratch.claim(copy.parent, os.getppid())
            if not copy.exists() and shutil.disk_usage(copy.parent).free > 2 * volumes.stat().st_size:
                with atomic(copy) as partial:
                    shutil.copyfile(volumes, partial)
    return []


def stage_out(copy: Path) -> None:
    shutil.rmtree(copy.parent, ignore_errors=True)
