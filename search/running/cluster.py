"""The one place that starts Ray or attaches to it.

By default Ray listens on every interface, opens its folders to all, and asks cloud metadata addresses
where it runs. Users hold patient data on shared machines, so none of that may happen.
"""

import contextlib
import functools
import os
import secrets
import signal
import socket
import sys
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import psutil

from ad2a import gpus, imports, machine
from ad2a.errors import InputError
from search.running import patches, processes
from search.running.scratch import janitor, scratch_folder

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
    "RAY_enable_metrics_collection": "0",  # with `ray[default]`, each node would serve them without the token
    "GRPC_VERBOSITY": "ERROR",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` uploads the working folder
    # Workers started ahead lack the runtime environment that Tune asks for, so none would be used.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "TUNE_DISABLE_AUTO_INIT": "1",
}
OBJECT_STORE = 100 << 20  # jobs are small, and volumes never pass through Ray
QUIET: Mapping[str, Any] = {"log_to_driver": False, "logging_level": "warning"}


@contextlib.contextmanager
def private_ray(token: Path | None) -> Iterator[Any]:
    """Import Ray with those defaults undone, for any way of starting it. Yields the module.

    Without `token`, Ray looks for the user's own: RAY_AUTH_TOKEN, RAY_AUTH_TOKEN_PATH or ~/.ray/auth_token.
    Ray reads its token once in each process. On leaving, the environment is put back as it was.
    """
    earlier = dict(os.environ)
    try:
        os.environ.update(ENVIRONMENT)
        os.environ.pop("RAY_ADDRESS", None)
        if token:
            os.environ.pop("RAY_AUTH_TOKEN", None)
        if path := token or os.environ.get("RAY_AUTH_TOKEN_PATH"):
            if not (Path(path).is_file() and Path(path).read_bytes().strip()):  # Ray would abort the process
                raise InputError(f"RAY_AUTH_TOKEN_PATH names {path}, which is missing or empty.")
            os.environ["RAY_AUTH_TOKEN_PATH"] = str(Path(path).absolute())
        yield _import_ray()
    finally:
        os.environ.clear()
        os.environ.update(earlier)


@functools.cache
def _import_ray() -> Any:
    if "ray" in sys.modules:
        raise InputError(
            "Ray was imported before ad2a could make it private. Import it after ad2a starts it."
        )
    imports.load("ray")
    patches.apply()
    return sys.modules["ray"]


def new_token(path: Path) -> Path:
    path.touch(mode=0o600, exist_ok=False)
    path.write_text(secrets.token_hex(32))
    return path


@contextlib.contextmanager
def session(address: str | None = None) -> Iterator[Path]:
    """`connected`, in this process and with a scratch folder of its own, which it yields."""
    with scratch_folder() as scratch, janitor(scratch), connected(scratch, address):
        yield scratch


@contextlib.contextmanager
def connected(scratch: Path, address: str | None) -> Iterator[None]:
    """Start Ray on this machine's loopback, or attach to the cluster at `address`."""
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address  # KubeRay sets it
    with private_ray(None if address else new_token(scratch / "token")) as ray:
        earlier, on_sigterm = set(psutil.Process().children(recursive=True)), signal.getsignal(signal.SIGTERM)
        try:
            # Workers get the driver's working folder on their import path, and a user's search.py may lie there.
            with contextlib.chdir(scratch):
                _attach(ray, address) if address else _start(ray, scratch)
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray's own handler takes it for a crash
            yield
        finally:
            started = set(psutil.Process().children(recursive=True)) - earlier
            ray.shutdown()
            if not address:
                processes.kill(started)  # workers that are busy in a step


def _start(ray: Any, scratch: Path) -> None:
    for name in ("RAY_RUNTIME_ENV_HOOK", "RAY_JOB_CONFIG_JSON_ENV_VAR"):  # which are meant for another Ray
        os.environ.pop(name, None)
    os.environ.update(
        gpus.naming_slices(),
        PYTHONPATH=os.pathsep.join(path for path in sys.path if Path(path).is_absolute()),
        OMP_NUM_THREADS="1",  # torch starts its own threads later, when it is told its cores
    )
    ray.init(
        address="local",
        include_dashboard=False,
        num_cpus=machine.cpus(),
        num_gpus=gpus.count(),  # Ray counts cards and not MIG slices, and none if their driver is broken
        object_store_memory=OBJECT_STORE,
        _temp_dir=str(scratch),
        **QUIET,
    )


def _attach(ray: Any, address: str) -> None:
    with joining(ray, address):
        if not (nodes := patches.local_nodes()):  # Ray itself would wait a minute for one
            raise InputError(
                f"This machine is no node of the cluster at {address}. Run the command on its head, "
                "or join it first with `ad2a node --join`."
            )
        # An older Ray would make the head's folder on this machine, open to all, and look for its node there.
        port = address.rpartition(":")[2]
        folder = next((folder for head, folder in nodes if head.endswith(f":{port}")), None)
        ray.init(address=address, runtime_env={"env_vars": WORKERS}, _temp_dir=folder, **QUIET)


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
    except (ray.exceptions.AuthenticationError, OSError, ValueError, RuntimeError) as error:
        # An older Ray names a wrong token only in the text of an earlier error.
        text = "".join(traceback.format_exception(error))
        if isinstance(error, ray.exceptions.AuthenticationError) or "InvalidAuthToken" in text:
            raise InputError(
                f"The cluster at {address} needs its token, which is missing or wrong. "
                "Name the token's file in RAY_AUTH_TOKEN_PATH, or for `ad2a node` in --token. "
                "A cluster that has token authentication turned off cannot be used."
            ) from None
        raise InputError(f"Cannot join a Ray cluster at {address} (HOST:PORT of its head): {error}") from None
