"""Starting one node, head or worker, of a private cluster."""

import contextlib
import ipaddress
import os
import shlex
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from ad2a import gpus, machine
from ad2a.errors import InputError
from search.running import cluster, processes
from search.running.patches import RayNode
from search.running.scratch import scratch_folder, sweep

TURN = 0.1  # seconds between looks at signals and processes
STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass(frozen=True)
class NodeOptions:
    token: Path
    join: str | None = None  # the head's HOST:PORT; without it, this node is the head
    host: str | None = None
    port: int = 0  # with 0 the kernel picks one, as it does all of Ray's other ports, so none can collide
    cpus: int | None = None
    gpus: int | None = None


def facing(peer: str) -> str:
    """This machine's address on the network that leads to `peer`. No packet is sent."""
    family, *_, address = socket.getaddrinfo(peer.strip("[]"), 9, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, socket.SOCK_DGRAM) as route:
        route.connect(address)
        return route.getsockname()[0]


@contextlib.contextmanager
def noted(*numbers: signal.Signals) -> Iterator[list[int]]:
    """Collect signals, so that none cuts a start or a clean-up short. One that nohup ignores stays so."""
    received: list[int] = []
    with contextlib.ExitStack() as stack:
        for number in numbers:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, lambda n, _: received.append(n)))
        yield received


@contextlib.contextmanager
def started(options: NodeOptions) -> Iterator[RayNode]:
    """Yields the node. Meanwhile this process's children inherit the token."""
    if options.join and options.port:
        raise InputError("--port is the head's. A worker takes free ports, so leave it out with --join.")
    host = (
        _own_address(options.host or socket.gethostname(), options.port)
        if options.host or not options.join
        else None
    )
    with scratch_folder() as scratch:
        # Each new worker reads the token, so the node keeps a copy and the shared file may go.
        token = cluster.new_token(scratch / "token")
        token.write_bytes(_secret(options))
        with cluster.private_ray(token) as ray:
            # Workers inherit the working folder, and a user's search.py may lie in ours.
            with (
                contextlib.chdir(scratch),
                cluster.joining(ray, options.join) if options.join else contextlib.nullcontext(),
            ):
                node = _start(options, host or facing(str(options.join).rpartition(":")[0]), scratch)
            agents = _helpers(node)  # a raylet that loses its head ends, and leaves them behind
            try:
                yield node
            finally:
                # The store's copy goes first, in case a scheduler's SIGKILL is on its way.
                sweep(ending=node.raylet.pid)
                left = agents + _helpers(node)
                node.stop()
                processes.kill(left)  # workers that are busy in a step


def _helpers(node: RayNode) -> list[psutil.Process]:
    """Its workers and agents."""
    with contextlib.suppress(psutil.Error):
        return psutil.Process(node.raylet.pid).children(recursive=True)
    return []


def _own_address(host: str, port: int) -> str:
    """Ray would take half a minute to fail on an address or a port that cannot be had."""
    try:
        family, *_, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        if ipaddress.ip_address(address[0]).is_unspecified:
            raise OSError(0, "the other nodes need one address")
        socket.create_server(address, family=family).close()
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {getattr(error, 'strerror', error)}. "
            "Give one of this machine's addresses in --host, and a free --port."
        ) from None
    return str(address[0])


def _secret(options: NodeOptions) -> bytes:
    if not options.token.exists():
        if options.join:
            raise InputError(
                f"There is no token at {options.token} on {socket.gethostname()}. Share or copy the head's file."
            )
        cluster.new_token(options.token)
    secret = options.token.read_bytes().strip()
    if options.token.stat().st_mode & 0o077:
        raise InputError(f"Other users have access to {options.token}. Delete it, or chmod 600 it.")
    if not (16 <= len(secret) <= 4096 and secret.isascii() and secret.decode().isprintable()):
        raise InputError(f"{options.token} is no token, which is one line of 16 characters or more.")
    return secret


def _start(options: NodeOptions, host: str, scratch: Path) -> RayNode:
    os.environ.update(gpus.naming_slices())  # until private_ray puts the environment back
    if options.gpus and (visible := gpus.visible()) is not None and options.gpus > len(visible):
        raise InputError(f"--gpus is {options.gpus}, but {gpus.VISIBLE} is {os.environ[gpus.VISIBLE]!r}.")
    if options.gpus is None and (hidden := gpus.hidden_grant()):
        raise InputError(f"{hidden} Leave it as SLURM sets it, or give --gpus 0.")
    return RayNode(
        head=not options.join,
        gcs_address=options.join,
        gcs_server_port=None if options.join else options.port,
        node_ip_address=host,
        num_cpus=machine.cpus() if options.cpus is None else options.cpus,
        num_gpus=gpus.count() if options.gpus is None else options.gpus,
        object_store_memory=cluster.OBJECT_STORE,
        temp_dir=str(scratch),
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
    )


def serve(options: NodeOptions, tethered: bool = False) -> int:
    """Run a node until it is told to stop, or loses its head. Returns the exit status."""
    with noted(*STOPS) as received, started(options) as node:
        if tethered:  # srun answers SIGTERM with SIGKILL, so a job stops its workers by closing their input
            threading.Thread(target=_watch_input, args=(received,), daemon=True).start()
        print(_greeting(options, node), flush=True)
        while not received:
            if node.raylet.poll() is not None:
                print(f"Ray ended on {node.host}. Was the head stopped?", file=sys.stderr)
                return 1
            time.sleep(TURN)
    return 128 + received[0] if received[0] else 0


def _watch_input(received: list[int]) -> None:
    os.read(0, 1)
    received.append(0)


def _greeting(options: NodeOptions, node: RayNode) -> str:
    token = shlex.quote(str(options.token.absolute()))
    have = f"{node.resources.get('CPU', 0):g} CPUs and {node.resources.get('GPU', 0):g} GPUs"
    if options.join:
        return f"{node.host} joined {options.join} with {have}."
    alone = ipaddress.ip_address(node.host).is_loopback
    return (
        f"Head at {node.head_address} with {have}."
        + " Other machines cannot reach that address: see --host." * alone
        + f"\nAdd a node:  ad2a node --join {node.head_address} --token {token}"
        + f"\nRun a study: RAY_AUTH_TOKEN_PATH={token} ad2a search STUDY --address {node.head_address}"
    )
