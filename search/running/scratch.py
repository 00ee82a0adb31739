"""Private temporary folders, which do not outlast their process even if it is killed."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil

LONGEST = 40  # a socket's path holds 107 bytes, of which Ray takes up to 64


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A short, private folder for Ray's files. Those of processes that were killed are removed first."""
    base = Path(tempfile.gettempdir() if len(tempfile.gettempdir()) + 20 <= LONGEST else "/tmp")
    sweep()
    with tempfile.TemporaryDirectory(prefix="ad2a-", dir=base, ignore_cleanup_errors=True) as folder:
        claim(Path(folder), os.getpid())
        yield Path(folder)


def claim(folder: Path, pid: int) -> None:
    """Let `sweep` remove a temporary folder once this process is gone."""
    (folder / "owner").write_text(f"{_host()} {pid}")


def sweep(ending: int | None = None) -> None:
    """Remove the temporary folders of processes that are gone, and of the one that is `ending`."""
    for other in [
        path for base in {tempfile.gettempdir(), "/tmp"} for path in Path(base).glob("ad2a-*/owner")
    ]:
        with contextlib.suppress(OSError, ValueError):
            host, pid = other.read_text().split()
            gone = int(pid) == ending or not psutil.pid_exists(int(pid))
            if other.stat().st_uid == os.getuid() and host == _host() and gone:
                shutil.rmtree(other.parent)


def _host() -> str:
    """Where a process id means what it means here: containers can share a folder and a host name."""
    namespace = Path("/proc/self/ns/pid")
    return socket.gethostname() + (str(namespace.readlink()) if namespace.exists() else "")


@contextlib.contextmanager
def janitor(scratch: Path) -> Iterator[None]:
    """Remove the scratch folder if this process is killed outright."""
    command = ["sh", "-c", 'read -r _ || { sleep 1; rm -rf "$0"; }', str(scratch)]
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        try:
            yield
        finally:
            process.communicate(b"\n")
