"""Ending the processes that a Ray of our own has started, and no others."""

import contextlib
import os
import time
from collections.abc import Iterable

import psutil


def kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


def kill_session(leader: int, seconds: float = 2) -> None:
    """All that `leader` has started, orphans included, and itself unless it calls this. Waits for their end."""
    deadline = time.monotonic() + seconds
    while (members := _session(leader)) and time.monotonic() < deadline:  # one may just have started another
        kill(members)
        time.sleep(0.01)


def _session(leader: int) -> list[psutil.Process]:
    members = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if pid != os.getpid() and os.getsid(pid) == leader and runs(pid):
                members.append(psutil.Process(pid))
    return members


def runs(pid: int) -> bool:
    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False
