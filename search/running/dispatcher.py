"""The process that talks to Ray for the driver, and does what `dispatch` requests of it.

It starts Ray before it imports anything else that is large.
"""

from __future__ import annotations

import contextlib
import math
import os
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from ad2a import imports
from ad2a.errors import InputError
from ad2a.gpus import hidden_grant
from search.running import cluster, processes

if TYPE_CHECKING:
    from ad2a.training.stage import Method
    from ad2a.trials.job import AnyJob, Outcome, WarmUp, WorkerContext
    from search.running.slots import Allocation, Node

NODES_EVERY = 3  # seconds between looks at which nodes are alive


class _Requests:
    """What the driver may request. To the executor, this also stands for the driver's queue."""

    def __init__(
        self, driver: Connection, scratch: Path, attached: bool, stack: contextlib.ExitStack
    ) -> None:
        self.driver, self.scratch, self.attached, self.stack = driver, scratch, attached, stack
        self.alive: list[Node] = []
        self.members: list[Node] = []  # the nodes that were checked
        self.numbers: dict[AnyJob, int] = {}
        self.looked = -math.inf

    def tick(self) -> None:
        if self.driver.poll():  # it sends nothing unasked, so it has hung up
            raise EOFError
        if time.monotonic() > self.looked + NODES_EVERY:
            self._look()

    def _look(self) -> None:
        from search.running import nodes

        self.alive, self.looked = nodes.alive(), time.monotonic()
        if nodes.own() not in {node.id for node in self.alive}:  # an older Ray would wait for ever
            raise ConnectionError("its node on this machine was lost")
        self.driver.send(("nodes", self.alive))

    def log_to(self, log: Path) -> None:
        """From now on, all that this process prints goes to this file."""
        with log.open("ab") as file:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(file.fileno(), stream.fileno())

    def allocate(
        self,
        methods: Sequence[Method],
        host_bytes: int,
        cpus: int | None,
        gpus: float | None,
        data: Sequence[Path],
        run: Path,
    ) -> Allocation:
        from search.running import nodes

        self.members = nodes.usable(bool(methods), gpus)
        self._look()
        if self.attached:
            nodes.check(self.members, data, run, self.tick)
        elif methods and gpus != 0 and (hidden := hidden_grant()):
            raise InputError(f"{hidden} Leave it as SLURM sets it, or train on CPUs with --gpus-per-trial 0.")
        return nodes.allocate(self.members, methods, host_bytes, cpus, gpus, self.tick, not self.attached)

    def copy_store(self, volumes: Path, name: str) -> Path:
        from search.running import nodes

        return self.stack.enter_context(nodes.local_copies(self.members, volumes, name, self.tick))

    def execute(self, context: WorkerContext, allocation: Allocation, warm_ups: Sequence[WarmUp]) -> None:
        from search.running.executor import execute

        def slots() -> int:
            return max(1, allocation.slots(self.alive))

        execute(self, context, allocation, self.scratch, slots, self.tick, warm_ups)

    def next_job(self) -> AnyJob | None:
        if not (numbered := self._ask("next_job")):
            return None
        number, job = numbered
        self.numbers[job] = number
        return job

    def finish(self, job: AnyJob, outcome: Outcome) -> None:
        self._ask("finish", self.numbers.pop(job), outcome)

    def _ask(self, service: str, *arguments: Any) -> Any:
        self.driver.send((service, arguments))
        return self.driver.recv()


def serve(descriptor: int) -> NoReturn:
    """Answer the driver's requests, until it hangs up or one fails."""
    threading.Thread(target=_end_with_driver, daemon=True).start()
    driver = Connection(descriptor)
    scratch, address = driver.recv()
    with contextlib.ExitStack() as session, contextlib.ExitStack() as stack:
        try:
            session.enter_context(cluster.connected(scratch, address))
            imports.load("search.running.executor", "search.running.nodes")
            requests = _Requests(driver, scratch, bool(address), stack)
            while True:
                name, arguments = driver.recv()
                driver.send(("answer", getattr(requests, name)(*arguments)))
        except Exception as error:
            with contextlib.suppress(ConnectionError):  # the driver has hung up, and that was the error
                _report(error, driver)
        stack.close()
        os._exit(0)  # leaving Ray politely would only take time


def _report(error: Exception, driver: Connection) -> None:
    if isinstance(error, InputError):
        driver.send(("refusal", str(error)))
        return
    first = (str(error).strip().splitlines() or [""])[0][:300].rstrip(".")
    driver.send(("failure", (f"{type(error).__name__}: {first}", "".join(traceback.format_exception(error)))))


def _end_with_driver() -> None:
    """Even from inside a call to Ray. No worker may go on writing once the run folder's lock is free."""
    os.read(sys.stdin.fileno(), 1)
    processes.kill_session(os.getpid())
    os._exit(1)
