"""A SLURM job, seen from its first node: start the cluster, run the command, and requeue at the limit."""

import contextlib
import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ad2a.errors import InputError
from search.running import launch, scratch

TIME_LIMIT = signal.SIGUSR1  # as the script asks of SLURM
JOINING = 600  # seconds for the nodes to join, after which the run starts with those that have
KILL_WAIT = 20  # seconds for the driver after a SIGTERM, which SLURM by default follows with SIGKILL at 30
LEAVING = 8  # seconds for the workers to clean up


def _say(message: str) -> None:
    print(f"ad2a: {message}", flush=True)


def _scontrol(*arguments: str) -> str:
    done = subprocess.run(["scontrol", *arguments], capture_output=True, text=True)
    if done.returncode:
        raise InputError(f"`scontrol {' '.join(arguments)}` failed: {done.stderr.strip()}")
    return done.stdout


@dataclass
class SlurmJob:
    program: Sequence[str]
    command: Sequence[str]
    out: Path  # the run folder, which all nodes must see
    gpus: int
    grace: int
    requeues: int
    signals: list[int] = field(default_factory=list)

    def run(self) -> int:
        """Returns the command's exit status."""
        if not (job := os.environ.get("SLURM_JOB_ID")):
            raise InputError("This script runs inside a SLURM job. Submit it with sbatch.")
        # Options given to sbatch override the script's.
        self.gpus = int(os.environ.get("SLURM_GPUS_ON_NODE", self.gpus))
        if not self.gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""  # any that the node has are another job's
        names = _scontrol("show", "hostnames", os.environ["SLURM_JOB_NODELIST"]).split()
        others = [name for name in names if name != os.environ.get("SLURMD_NODENAME", names[0])]
        with launch.noted(TIME_LIMIT, *launch.STOPS) as self.signals:
            with contextlib.ExitStack() as stack:
                address = stack.enter_context(self._cluster(job, others)) if others else []
                status = 128 + signal.SIGTERM if self.signals else self._drive(address)
            # Any other signal is a cancellation or a pre-emption, and SLURM decides what follows those.
            if status > 128 and set(self.signals) == {TIME_LIMIT}:
                self._requeue(job)
        return status

    @contextlib.contextmanager
    def _cluster(self, job: str, others: Sequence[str]) -> Iterator[list[str]]:
        """Yields the option that joins it."""
        token = self.out.absolute() / f".token-{job}"
        workers: dict[str, subprocess.Popen[bytes]] = {}
        with contextlib.ExitStack() as stack:
            self.out.mkdir(parents=True, exist_ok=True)
            token.unlink(missing_ok=True)
            try:
                options = launch.NodeOptions(token, host=_facing(others[0]), gpus=self.gpus)
                head = stack.enter_context(launch.started(options))
                stack.callback(_dismiss, workers)
                for name in others:
                    workers[name] = self._worker(name, head.head_address, token)
                deadline = time.time() + JOINING
                while not self.signals and time.time() < deadline:
                    if head.members() > sum(worker.poll() is None for worker in workers.values()):
                        break
                    time.sleep(launch.TURN)
            finally:
                token.unlink(missing_ok=True)
            failed = [name for name, worker in workers.items() if worker.poll() is not None]
            if failed == list(others) and not self.signals:  # the job would pay for nodes that do nothing
                raise InputError(
                    f"No other node started ({', '.join(failed)}). Each needs {self.out.absolute()} "
                    f"and {self.program[0]} on shared storage."
                )
            for name in failed:
                _say(f"{name} did not start, so the run goes on without it.")
            _say(f"{head.members()} of {len(others) + 1} nodes joined {head.head_address}.")
            yield ["--address", head.head_address]

    def _worker(self, name: str, address: str, token: Path) -> subprocess.Popen[bytes]:
        """Each is a step of its own, since SLURM ends a whole step when one of its nodes fails."""
        step = ["srun", f"--nodelist={name}", "--nodes=1", "--ntasks=1", "--export=ALL", "--cpu-bind=none"]
        if cpus := os.environ.get("SLURM_CPUS_PER_TASK"):
            step.append(f"--cpus-per-task={cpus}")  # some versions of srun do not inherit it
        node = ["node", "--join", address, "--token", str(token), "--tethered"]
        if "SLURM_GPUS_ON_NODE" not in os.environ:  # otherwise each node is told its own number
            node += ["--gpus", str(self.gpus)]
        return subprocess.Popen([*step, *self.program, *node], stdin=subprocess.PIPE)

    def _drive(self, address: Sequence[str]) -> int:
        driver = subprocess.Popen([*self.program, self.command[0], *address, *self.command[1:]])
        while driver.poll() is None and not self.signals:
            time.sleep(launch.TURN)
        stopped = time.time()
        driver.terminate()
        while driver.poll() is None:
            patience = 0.8 * self.grace if set(self.signals) == {TIME_LIMIT} else KILL_WAIT
            if time.time() > stopped + patience:
                driver.kill()  # only the report is lost: each finished epoch is on disk
            time.sleep(launch.TURN)
        scratch.sweep()  # what a driver that was killed has left
        return driver.returncode if driver.returncode >= 0 else 128 - driver.returncode

    def _requeue(self, job: str) -> None:
        mend = "Submit the script again to resume the run."
        if int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= self.requeues:
            _say(f"The time limit is near, and the job has had its {self.requeues} requeues. {mend}")
            return
        _say(f"The time limit is near, so job {job} is requeued.")
        try:
            _scontrol("requeue", job)
        except InputError as error:
            _say(f"{error}. {mend}")


def _facing(name: str) -> str:
    """This node's address towards another. Its own name may resolve to loopback, or to another network."""
    found = re.search(r"\bNodeAddr=(\S+)", _scontrol("show", "node", name))
    try:
        return launch.facing(found[1] if found else name)
    except OSError as error:
        raise InputError(f"There is no route to the node {name}: {error.strerror}.") from None


def _dismiss(workers: dict[str, subprocess.Popen[bytes]]) -> None:
    for worker in workers.values():
        assert worker.stdin
        worker.stdin.close()
    deadline = time.time() + LEAVING
    for worker in workers.values():
        try:
            worker.wait(max(0, deadline - time.time()))
        except subprocess.TimeoutExpired:
            worker.terminate()
