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
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from ad2a import gpus, imports, machine
from ad2a.errors import InputError
from ad2a.evaluation.evidence import LIBRARIES
from ad2a.study import Study
from ad2a.trials.job import TRAINING
from search.running.forks import ForkServer
from search.running.lean import lean, skip

WORKERS = {
    # Without this, a trial that was given no GPU would still see them all, and take the first.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}
ENVIRONMENT = WORKERS | {
    "RAY_AUTH_MODE": "token",
    # A node has the address that it is given, or else loopback. Ray would look for a route to 8.8.8.8.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "GRPC_VERBOSITY": "ERROR",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` uploads the working folder
    "TUNE_DISABLE_AUTO_INIT": "1",
}
OBJECT_STORE = 100 << 20  # jobs are small, and volumes never pass through Ray
LONGEST_SCRATCH = 40  # a socket's path holds 107 bytes, of which Ray takes up to 64


@contextlib.contextmanager
def private_ray(token: Path | None) -> Iterator[Any]:
    """Import Ray with those defaults undone, for any way of starting it. Yields the module.

    Without `token`, Ray looks for the user's own: RAY_AUTH_TOKEN, RAY_AUTH_TOKEN_PATH or ~/.ray/auth_token.
    """
    with mock.patch.dict(os.environ, ENVIRONMENT):
        os.environ.pop("RAY_ADDRESS", None)
        if token:
            os.environ.pop("RAY_AUTH_TOKEN", None)
        if path := token or os.environ.get("RAY_AUTH_TOKEN_PATH"):
            if not (Path(path).is_file() and Path(path).read_bytes().strip()):  # Ray would abort the process
                raise InputError(f"RAY_AUTH_TOKEN_PATH names {path}, which is missing or empty.")
            os.environ["RAY_AUTH_TOKEN_PATH"] = str(Path(path).absolute())
        imports.load("ray")
        import ray
        from ray._private import node, ray_constants, utils
        from ray._raylet import (  # type: ignore[attr-defined]
            AuthenticationMode,
            AuthenticationTokenLoader,
            get_authentication_mode,
        )

        if get_authentication_mode() != AuthenticationMode.TOKEN:
            raise InputError("Ray was imported without token authentication. Set RAY_AUTH_MODE=token first.")
        if not hasattr(node.Node, "start_api_server"):
            raise InputError(
                f"ad2a cannot keep Ray {ray.__version__} private. Install the version it asks for."
            )
        AuthenticationTokenLoader.instance().reset_cache()
        with (
            # There is no switch for the metadata queries, which the API server makes.
            mock.patch.object(node.Node, "start_api_server", skip),
            mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
            mock.patch.object(utils, "set_sigterm_handler", lambda _: None),
            # Ray's native handler takes SIGTERM for a crash: it prints a stack, and a second one kills.
            mock.patch.object(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
        ):
            yield ray


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A short, private folder for Ray's files. Those of processes that were killed are removed first."""
    base = Path(tempfile.gettempdir() if len(tempfile.gettempdir()) + 20 <= LONGEST_SCRATCH else "/tmp")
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


def new_token(path: Path) -> Path:
    path.touch(mode=0o600, exist_ok=False)
    path.write_text(secrets.token_hex(32))
    return path


@contextlib.contextmanager
def fork_server(study: Study, wanted: bool) -> Iterator[ForkServer | None]:
    """Have a local Ray's workers import their libraries now, while the data is checked and Ray starts."""
    if not wanted or sys.platform != "linux":  # elsewhere, those libraries do not survive a fork
        yield None
        return
    modules = ["search.running.trainable", "search.running.probe", *LIBRARIES] + [TRAINING] * bool(
        study.reading("volumes")
    )
    with contextlib.closing(ForkServer(modules, ENVIRONMENT)) as server:
        yield server


@contextlib.contextmanager
def session(
    address: str | None = None, log: Path | None = None, forks: ForkServer | None = None
) -> Iterator[Path]:
    """Start Ray on this machine's loopback, or attach to the cluster at `address`. Yields a scratch folder.

    With `forks` for its workers, a Ray that starts here is ready sooner, but has no runtime environments.
    """
    with (
        scratch_folder() as scratch,
        janitor(scratch),
        connected(scratch, address, log or scratch / "ray.log", forks.listen(scratch) if forks else None),
        contextlib.closing(forks) if forks else contextlib.nullcontext(),
    ):
        yield scratch


@contextlib.contextmanager
def connected(scratch: Path, address: str | None, log: Path, forked: list[str] | None) -> Iterator[None]:
    """A session whose scratch folder and fork server are another's. `forked` is from `ForkServer.listen`."""
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address  # KubeRay sets it
    with private_ray(None if address else new_token(scratch / "token")) as ray, noise_to(log):
        if ray.is_initialized():
            raise InputError(
                "This process is already connected to Ray. Call ray.shutdown(), and give an address."
            )
        try:
            # Workers get the driver's working folder on their import path, and a user's search.py may lie there.
            with contextlib.chdir(scratch), lean(ray, forked) if forked else contextlib.nullcontext():
                _attach(ray, address) if address else _start(ray, scratch)
            yield
        finally:
            _stop(ray)


QUIET: Mapping[str, Any] = {"log_to_driver": False, "configure_logging": False}


def _start(ray: Any, scratch: Path) -> None:
    os.environ.update(gpus.naming_slices())  # until private_ray puts the environment back
    ray.init(
        address="local",
        include_dashboard=False,
        num_cpus=machine.cpus(),
        num_gpus=gpus.count(),  # Ray counts cards and not MIG slices, and none if their driver is broken
        object_store_memory=OBJECT_STORE,
        _temp_dir=str(scratch),
        **QUIET,
    )


def _stop(ray: Any) -> None:
    """A Ray of our own holds nothing worth saving, so it is not given its second to end politely."""
    node = ray._private.worker._global_node
    if node:
        node.kill_all_processes = lambda kill=node.kill_all_processes, **_: kill(check_alive=False, wait=True)
    with reaping(helpers(node)):
        ray.shutdown()


def _attach(ray: Any, address: str) -> None:
    with joining(ray, address):
        if not ray._private.services.find_node_ids():  # Ray itself would wait a minute for one
            raise InputError(
                f"This machine is no node of the cluster at {address}. Run the command on its head, "
                "or join it first with `ad2a node --join`."
            )
        ray.init(address=address, runtime_env={"env_vars": WORKERS}, **QUIET)


@contextlib.contextmanager
def joining(ray: Any, address: str) -> Iterator[None]:
    """Check that a head answers at `address`, and word what goes wrong in joining it."""
    host, _, port = address.rpartition(":")
    if address != "auto" and ("://" in address or not host or not port.isdecimal() or int(port) > 65535):
        raise InputError(
            f"A cluster's address is its head's HOST:PORT, such as node1:6379, but got {address!r}."
        )
    try:
        if address != "auto":  # Ray itself would go on trying for minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        yield
    except ray.exceptions.AuthenticationError:
        raise InputError(
            f"The cluster at {address} needs its token, which is missing or wrong. "
            "Name the token's file in RAY_AUTH_TOKEN_PATH, or for `ad2a node` in --token. "
            "A cluster that has token authentication turned off cannot be used."
        ) from None
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"Cannot join a Ray cluster at {address} (HOST:PORT of its head): {error}") from None


def helpers(node: Any) -> list[psutil.Process]:
    """The workers and agents of the Ray that this process started."""
    started = [info.process.pid for infos in node.all_processes.values() for info in infos] if node else []
    own = []
    for pid in started:
        with contextlib.suppress(psutil.Error):
            own += psutil.Process(pid).children(recursive=True)
    return own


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


@contextlib.contextmanager
def reaping(own: list[psutil.Process]) -> Iterator[None]:
    """End what a shutdown leaves of this process's own Ray: workers that are busy in a step."""
    yield
    for process in own:
        with contextlib.suppress(psutil.Error):
            process.kill()


@contextlib.contextmanager
def noise_to(log: Path) -> Iterator[None]:
    """Send Ray's log, and all that is printed, to a file."""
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
