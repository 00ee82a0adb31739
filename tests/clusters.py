"""Clusters for tests, all on this machine: the product's own nodes, and a tiny synthetic study."""

import contextlib
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil

from ad2a.data.synth import synthesise

ROOT = Path(__file__).resolve().parents[1]
AD2A = [sys.executable, str(ROOT / "cli.py")]
NETWORKS = """\
variants = ["AD2A"]
seeds = [0, 1, 2, 3, 4, 5]
[model]
channels = [4]
[train]
epochs = 4
pretrain_epochs = 2
[ablate]
beta = [0.1, 1]
"""
BASELINES = """\
variants = ["Covariates"]
seeds = [0]
[ablate]
C = [0.1, 1]
"""


def tiny_study(folder, rest):
    synthesise(folder / "cohort", subjects=12, domains=2, resolution=16, classes=("CN", "AD"))
    head = 'manifest = "cohort/manifest.csv"\ntasks = ["AD vs CN"]\ntransfers = ["site-A -> site-B"]\n'
    (folder / "study.toml").write_text(head + rest)
    return folder / "study.toml"


def states(run):
    return pd.read_csv(run / "trials.csv")["state"].tolist()


def environment(**more):
    """That of a user who has never run Ray or SLURM."""
    own = {key: value for key, value in os.environ.items() if not key.startswith(("RAY_", "SLURM", "CUDA_"))}
    return own | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"} | {k: str(v) for k, v in more.items()}


def until(condition, what, seconds=240):
    deadline = time.time() + seconds
    while not (found := condition()):
        assert time.time() < deadline, f"never saw {what}"
        time.sleep(0.1)
    return found


def marked(mark):
    """The live processes that descend from one started with AD2A_TEST=mark, orphans included."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("AD2A_TEST") == str(mark):
                found.append(process)
    return found


class Node:
    """An `ad2a node` process on loopback."""

    def __init__(self, token, *options, **env):
        self.process = subprocess.Popen(
            [*AD2A, "node", "--token", token, *map(str, options)],
            cwd=token.parent,
            env=environment(**env),
            stdout=subprocess.PIPE,
            text=True,
        )

    def ready(self):
        self.address = re.search(r"127\.0\.0\.1:\d+", self.process.stdout.readline())[0]
        return self

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def busy(self):
        """How many of its workers are inside a job."""
        titles = []
        for process in self.family():
            with contextlib.suppress(psutil.Error):
                titles += process.cmdline()[:1]
        return sum(title.startswith("ray::Worker.train") for title in titles)

    def crash(self):
        """As in a power cut: nothing says goodbye."""
        for process in [psutil.Process(self.process.pid), *self.family()]:
            with contextlib.suppress(psutil.Error):
                process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        self.process.stdout.close()
        return self.process.wait(60)


class Cluster(contextlib.ExitStack):
    """A head with no CPUs or GPUs, as KubeRay's often is, and whatever workers are added."""

    def __init__(self, folder):
        super().__init__()
        self.token = folder / "token"
        self.head = Node(self.token, "--host", "127.0.0.1", "--cpus", 0, "--gpus", 0)
        self.callback(self.head.stop)
        self.address = self.head.ready().address

    @contextlib.contextmanager
    def workers(self, count, cpus, gpus, **env):
        options = ["--join", self.address, "--cpus", cpus, "--gpus", gpus]
        nodes = [Node(self.token, *options, **env) for _ in range(count)]
        try:
            yield [node.ready() for node in nodes]
        finally:
            for node in nodes:
                node.process.terminate()
            for node in nodes:
                node.stop()
