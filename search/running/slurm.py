"""Writing a SLURM batch script. It only asks for resources and sets up: slurm_job.py does the rest."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ad2a.errors import InputError
from ad2a.files import write

COMMANDS = ("search", "ablate")
CPUS_PER_GPU = 4  # one for each trial that may share it
GRACE = 300  # seconds before the time limit at which the run is stopped, and at most a quarter of the limit
MARK = "# Written by `ad2a slurm`. Submit it with sbatch."
NAME = r"\w[\w.+@:/-]*"
# sbatch has quoting rules of its own, so a value is one plain word or is refused.
PLAIN = {
    "partition": (rf"{NAME}(,{NAME})*", "a name such as gpu, or several with commas"),
    "account": (NAME, "a name such as my-lab"),
    "job_name": (r"\w[\w.+@-]*", "a word of letters, digits and . _ + @ -"),
    "mem": (r"[0-9]+([KMGTkmgt][Bb]?)?", "a size such as 64G"),
}


def subcommand(words: Sequence[str]) -> list[str]:
    """`words` from `search` or `ablate` on, where `ad2a` or `python cli.py` may come before."""
    rest = list(words)
    if rest and re.fullmatch(r"python[\d.]*", Path(rest[0]).name):
        rest.pop(0)
    if rest and Path(rest[0]).name in ("ad2a", "cli.py"):
        rest.pop(0)
    if not rest or rest[0] not in COMMANDS:
        raise InputError(
            f"After -- comes a search or ablate command, such as `search study.toml --out run`, "
            f"but got {shlex.join(words)!r}."
        )
    return rest


def seconds(time: str) -> int:
    """SLURM's forms: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    total = 0
    if match := re.fullmatch(r"(?:([0-9]{1,4})-)?([0-9]{1,7}(?::[0-9]{1,2}){0,2})", time):
        parts = [int(part) for part in match[2].split(":")]
        units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
        total = 86400 * int(match[1] or 0) + sum(n * unit for n, unit in zip(parts, units, strict=False))
    if total < 60:
        raise InputError(
            f"--time is a minute or more in SLURM's form (90, 12:00:00 or 2-00:00:00), but got {time!r}."
        )
    return total


def _quoted(word: str) -> str:
    """On one line, as sbatch reads a script by lines and refuses DOS line ends."""
    return shlex.quote(word).replace("\n", "'$'\\n''").replace("\r", "'$'\\r''")


@dataclass(frozen=True)
class BatchScript:
    nodes: int = 1
    gpus_per_node: int = 1
    cpus_per_node: int | None = None
    mem: str | None = None
    time: str = "24:00:00"
    partition: str | None = None
    account: str | None = None
    job_name: str = "ad2a"
    setup: Sequence[str] = ()  # shell lines, which are the only text here that the shell interprets
    requeues: int = 20

    def __post_init__(self) -> None:
        for key, least in {"nodes": 1, "gpus_per_node": 0, "cpus_per_node": 1, "requeues": 0}.items():
            if (number := getattr(self, key)) is not None and number < least:
                raise InputError(f"--{key.replace('_', '-')} is at least {least}, but got {number}.")
        for key, (pattern, form) in PLAIN.items():
            if (value := getattr(self, key)) is not None and not re.fullmatch(pattern, value):
                raise InputError(f"--{key.replace('_', '-')} is {form}, but got {value!r}.")
        if self.cpus_per_node and self.cpus_per_node < self.gpus_per_node:
            raise InputError(
                f"--cpus-per-node is {self.cpus_per_node}, but each of {self.gpus_per_node} GPUs needs a CPU."
            )
        for line in self.setup:
            if re.search(r"[\r\n]|^\s*#SBATCH", line):
                raise InputError(
                    f"--setup takes one shell line, but got {line!r}. Repeat it for more lines, "
                    "and give other SLURM options to sbatch itself."
                )
        seconds(self.time)

    def script(self, program: Sequence[str], command: Sequence[str]) -> bytes:
        """`program` is how ad2a is started, and `command` what follows it."""
        grace = min(GRACE, seconds(self.time) // 4)
        options = {
            "job-name": self.job_name,
            "partition": self.partition,
            "account": self.account,
            "nodes": self.nodes,
            "ntasks-per-node": 1,
            "cpus-per-task": self.cpus_per_node or CPUS_PER_GPU * self.gpus_per_node,
            "gres": f"gpu:{self.gpus_per_node}" if self.gpus_per_node else None,
            "mem": self.mem,
            "time": self.time,
            "signal": f"B:USR1@{grace}",
            "output": "%x-%j.out",
            "open-mode": "append",
        }
        job = f"slurm-job --gpus {self.gpus_per_node} --grace {grace} --requeues {self.requeues}"
        lines = [
            "#!/bin/bash",
            *(f"#SBATCH --{name}={value}" for name, value in options.items() if value),
            "#SBATCH --requeue",
            "#SBATCH --no-kill",  # the job outlives a worker node
            MARK,
            "set -e",
            f"cd {_quoted(str(Path.cwd()))}",
            *self.setup,
            f"exec {' '.join(map(_quoted, program))} {job} -- \\",
            f"    {' '.join(map(_quoted, command))}",
        ]
        return os.fsencode("\n".join(lines) + "\n")

    @staticmethod
    def save(script: bytes, out: Path) -> str:
        """Write the script, and say how to submit it."""
        if out.exists() and not (
            out.is_file() and (not out.stat().st_size or MARK.encode() in out.read_bytes())
        ):
            raise InputError(
                f"{out} exists, and `ad2a slurm` did not write it. Before --, --out names the script; "
                "the run folder's --out comes after."
            )
        write(out, script)
        out.chmod(out.stat().st_mode | 0o100)
        return f"sbatch {shlex.quote(str(out))}"
