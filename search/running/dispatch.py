"""The driver's side of the dispatcher, which is the process that talks to Ray for it.

When the head is lost, Ray's client blocks, and then ends its process from native code with no exception to
catch. The driver therefore never connects to Ray. It stays free to act on signals, and to write the report.
"""

from __future__ import annotations

import contextlib
import json
import logging
import multiprocessing
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from ad2a.errors import InputError
from search.running import processes
from search.running.scratch import janitor, scratch_folder

if TYPE_CHECKING:  # Ray starts while the driver imports these
    from ad2a.training.stage import Method
    from ad2a.trials.job import AnyJob, WarmUp, WorkerContext
    from search.choosing.queue import Queue
    from search.running.slots import Allocation, Node

TURN = 0.1  # seconds between calls of `tick`, while the dispatcher says nothing
SILENCE = 300  # seconds without a word from Ray, after which its head is taken to hang
TIDYING = 12  # seconds for the nodes to remove their copies of the store; SLURM kills 30 after its SIGTERM
# The dispatcher takes the driver's import path and script, as Ray gives the script's folder to the workers.
START = """\
import json, sys
descriptor, sys.path[:], sys.argv[:], script = json.loads(sys.argv[1])
globals().update(script)
from search.running.dispatcher import serve
serve(descriptor)
"""


class RayLost(Exception):
    """Ray ended, hangs or failed, which is no fault of any trial. The message is for the user."""


class Dispatcher:
    """Each method waits for the dispatcher. Meanwhile it calls `tick` often, which may raise to end the wait."""

    def __init__(self, connection: Connection, process: subprocess.Popen[bytes], early_log: Path) -> None:
        self.connection, self.process, self.early_log = connection, process, early_log
        self.tick: Callable[[], None] = lambda: None
        self.nodes: list[Node] = []  # those that were alive a few seconds ago at most
        self.has_copies = False

    @contextlib.contextmanager
    def serving(self, log: Path, tick: Callable[[], None]) -> Iterator[None]:
        """The context for one run's requests, with Ray's messages in `log`. On leaving, the dispatcher ends."""
        self.tick = tick
        with _logging_to(log) as file:
            try:
                self._request("log_to", log)
                yield
            finally:
                self.end()
                with contextlib.suppress(OSError):  # a full disk
                    file.write(self.early_log.read_text(errors="replace"))

    def end(self) -> None:
        """With all that it started. A Ray of our own holds nothing worth saving, and a cluster ends our workers."""
        if self.process.returncode is not None:
            return
        with self.process, self.connection:
            try:
                if self.has_copies:
                    self.connection.close()
                    deadline = time.monotonic() + TIDYING
                    while processes.runs(self.process.pid) and time.monotonic() < deadline:
                        time.sleep(0.01)
            finally:
                processes.kill_session(self.process.pid)

    def allocate(
        self,
        methods: Sequence[Method],
        host_bytes: int,
        cpus: int | None,
        gpus: float | None,
        data: Sequence[Path],
        run: Path,
    ) -> Allocation:
        """Check the nodes, and divide them into slots. A cluster's nodes must see `data` and `run`."""
        return self._request("allocate", methods, host_bytes, cpus, gpus, data, run)

    def copy_store(self, volumes: Path, name: str) -> Path:
        """Returns the path of each node's own copy, which lasts as long as the dispatcher."""
        self.has_copies = True
        return self._request("copy_store", volumes, name)

    def execute(
        self, queue: Queue, context: WorkerContext, allocation: Allocation, warm_ups: Sequence[WarmUp]
    ) -> None:
        """Return when the queue is empty."""
        # The queue knows a job by its identity, which does not survive the way there and back.
        running: dict[int, AnyJob] = {}

        def next_job() -> tuple[int, AnyJob] | None:
            if not (job := queue.next_job()):
                return None
            running[id(job)] = job
            return id(job), job

        self._request(
            "execute",
            context,
            allocation,
            warm_ups,
            next_job=next_job,
            finish=lambda number, outcome: queue.finish(running.pop(number), outcome),
        )

    def _request(self, name: str, *arguments: Any, **services: Callable[..., Any]) -> Any:
        """`services` are what the dispatcher may ask for before it answers."""
        self._send((name, arguments))
        while True:
            kind, content = self._receive()
            if kind == "answer":
                return content
            if kind == "refusal":
                raise InputError(content)
            if kind == "failure":
                summary, trace = content
                logging.getLogger("ray").error(trace)
                raise RayLost(f"Ray failed with {summary}")
            if kind == "nodes":
                self.nodes = content
            else:
                self._send(services[kind](*content))

    def _send(self, message: Any) -> None:
        with contextlib.suppress(ConnectionError):  # its last words, or its end, are read next
            self.connection.send(message)

    def _receive(self) -> tuple[str, Any]:
        turns = 0  # and not the clock, which also runs while a laptop sleeps
        while not self.connection.poll(TURN):
            self.tick()
            turns += bool(self.nodes)  # until Ray is up, it has time limits of its own
            if turns * TURN > SILENCE:
                raise RayLost(f"Ray's head has not answered for {SILENCE} s")
        self.tick()
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            raise RayLost("Ray's head, or its node on this machine, was lost") from None


@contextlib.contextmanager
def dispatcher(address: str | None) -> Iterator[Dispatcher]:
    """Start one, and return at once. Meanwhile it starts Ray, or attaches to the cluster at `address`."""
    ours, theirs = multiprocessing.Pipe()
    script = {key: value for key, value in vars(sys.modules["__main__"]).items() if key == "__file__"}
    inherited = json.dumps([theirs.fileno(), sys.path, sys.argv[:1], script], default=str)
    with scratch_folder() as scratch, janitor(scratch):
        early_log = scratch / "dispatcher.log"  # there may be no run folder yet
        with theirs, early_log.open("ab") as noise:
            process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", START, inherited],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.PIPE,  # which closes if the driver is killed
                stdout=noise,
                stderr=noise,
                start_new_session=True,  # Ctrl-C is for the driver to act on
            )
        started = Dispatcher(ours, process, early_log)
        try:
            started._send((scratch, address))
            yield started
        finally:
            started.end()


@contextlib.contextmanager
def _logging_to(log: Path) -> Iterator[TextIO]:
    """Send the driver's own log, and all that it prints, to a file."""
    logger = logging.getLogger("ray")
    file = log.open("a", buffering=1)
    handler = logging.StreamHandler(file)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    earlier, logger.handlers = logger.handlers, [handler]
    try:
        with contextlib.redirect_stdout(file), contextlib.redirect_stderr(file):
            yield file
    finally:
        logger.handlers = earlier
        with contextlib.suppress(OSError):  # a full disk
            file.close()
