"""The one place that starts Ray or attaches to it.

By default Ray listens on every interface, opens its folders to all, and asks cloud metadata addresses
where it runs. Users hold patient data on shared machines, so none of that may happen.
"""

import contextlib
import logging
import os
import secrets
import shutil
import socket
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from ad2a import machine
from ad2a.errors import InputError

ENVIRONMENT = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` uploads the working folder
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "TUNE_DISABLE_AUTO_INIT": "1",
}
OBJECT_STORE = 100 << 20  # jobs are small, and volumes never pass through Ray
LONGEST_SCRATCH = 40  # a socket's path holds 107 bytes, of which Ray takes up to 64


@contextlib.contextmanager
def private_ray(loopback: bool, token: Path | None) -> Iterator[Any]:
    """Import Ray with those defaults undone, for any way of starting it. Yields the module.

    Without `token`, Ray looks for the user's own: RAY_AUTH_TOKEN, RAY_AUTH_TOKEN_PATH or ~/.ray/auth_token.
    """
    settings = ENVIRONMENT | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0" if loopback else "1"}
    with mock.patch.dict(os.environ, settings):
        os.environ.pop("RAY_ADDRESS", None)
        if token:
            os.environ.pop("RAY_AUTH_TOKEN", None)
            os.environ["RAY_AUTH_TOKEN_PATH"] = str(token)
        import ray
        from ray._private import node, ray_constants, utils
        from ray._raylet import AuthenticationMode, AuthenticationTokenLoader, get_authentication_mode

        if get_authentication_mode() != AuthenticationMode.TOKEN:
            raise InputError("Ray was imported without token authentication. Set RAY_AUTH_MODE=token first.")
        if not hasattr(node.Node, "start_api_server"):
            raise InputError(
                f"ad2a cannot keep Ray {ray.__version__} private. Install the version it asks for."
            )
        AuthenticationTokenLoader.instance().reset_cache()
        with (
            # There is no switch for the metadata queries, which the API server makes.
            mock.patch.object(node.Node, "start_api_server", lambda *_, **__: None),
            mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", not loopback),
            mock.patch.object(utils, "set_sigterm_handler", lambda _: None),
        ):
            yield ray


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A short, private folder for Ray's files. Those of processes that were killed are removed first."""
    base = Path(tempfile.gettempdir() if len(tempfile.gettempdir()) + 20 <= LONGEST_SCRATCH else "/tmp")
    for other in base.glob("ad2a-*/owner"):
        with contextlib.suppress(OSError, ValueError):
            host, pid = other.read_text().split()
            if other.stat().st_uid == os.getuid() and host == _host() and not psutil.pid_exists(int(pid)):
                shutil.rmtree(other.parent)
    with tempfile.TemporaryDirectory(prefix="ad2a-", dir=base, ignore_cleanup_errors=True) as folder:
        Path(folder, "owner").write_text(f"{_host()} {os.getpid()}")
        yield Path(folder)


def _host() -> str:
    """Where a process id means what it means here: containers can share a folder and a host name."""
    namespace = Path("/proc/self/ns/pid")
    return socket.gethostname() + (str(namespace.readlink()) if namespace.exists() else "")


def new_token(path: Path) -> Path:
    path.touch(mode=0o600, exist_ok=False)
    path.write_text(secrets.token_hex(32))
    return path


@contextlib.contextmanager
def session(address: str | None = None, log: Path | None = None) -> Iterator[Path]:
    """Start Ray on this machine's loopback, or attach to the cluster at `address`. Yields a scratch folder."""
    with (
        scratch_folder() as scratch,
        private_ray(not address, None if address else new_token(scratch / "token")) as ray,
        _noise_to(log or scratch / "ray.log"),
    ):
        if ray.is_initialized():
            raise InputError(
                "This process is already connected to Ray. Call ray.shutdown(), and give an address."
            )
        try:
            # Workers get the driver's working folder on their import path, and a user's search.py may lie there.
            with contextlib.chdir(scratch):
                _attach(ray, address) if address else _start(ray, scratch)
            yield scratch
        finally:
            _stop(ray)


QUIET: Mapping[str, Any] = {"log_to_driver": False, "configure_logging": False}


def _start(ray: Any, scratch: Path) -> None:
    ray.init(
        address="local",
        include_dashboard=False,
        num_cpus=machine.cpus(),
        object_store_memory=OBJECT_STORE,
        _temp_dir=str(scratch),
        **QUIET,
    )


def _attach(ray: Any, address: str) -> None:
    if "://" in address:
        raise InputError(
            f"--address takes the head's HOST:PORT, or auto, and not {address}. Run on a cluster node."
        )
    try:
        if address != "auto":  # Ray itself would go on trying for minutes
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address=address, **QUIET)
    except ray.exceptions.AuthenticationError:
        raise InputError(
            f"The cluster at {address} needs its token. Name the token's file in RAY_AUTH_TOKEN_PATH."
        ) from None
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"Cannot join a Ray cluster at {address} (HOST:PORT of its head): {error}") from None


def _stop(ray: Any) -> None:
    """Shut down, and end what that leaves of this process's own Ray: workers that are busy in a step."""
    node = ray._private.worker._global_node
    started = [info.process.pid for infos in node.all_processes.values() for info in infos] if node else []
    own = []
    for pid in started:
        with contextlib.suppress(psutil.Error):
            own += psutil.Process(pid).children(recursive=True)
    ray.shutdown()
    for process in own:
        with contextlib.suppress(psutil.Error):
            process.kill()


@contextlib.contextmanager
def _noise_to(log: Path) -> Iterator[None]:
    logger = logging.getLogger("ray")
    file = log.open("a", buffering=1)
    handler = logging.StreamHandler(file)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    try:
        with (
            mock.patch.object(logger, "handlers", [handler]),
            contextlib.redirect_stdout(file),
            contextlib.redirect_stderr(file),
            warnings.catch_warnings(),
        ):
            yield
    finally:
        with contextlib.suppress(OSError):  # a full disk
            file.close()
