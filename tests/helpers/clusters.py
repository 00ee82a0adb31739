"""Clusters for tests, all on this machine: the product's own nodes, and a tiny synthetic study."""

import contextlib
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest

from ad2a.data.synth import synthesise

ROOT = Path(__file__).resolve().parents[2]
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
MANY_BASELINES = BASELINES.replace("[0.1, 1]", str(list(range(1, 1000))))  # more than a test waits for
STAND_IN_FOLDER = Path(__file__).with_name("stand_ins")
STAND_INS = f"{STAND_IN_FOLDER}{os.pathsep}{ROOT}"  # a node's PYTHONPATH
PRETEND_GPUS = {"PYTHONPATH": STAND_INS, "STAND_IN_GPUS": "1"}
IMPATIENT = ("RAY_gcs_rpc_server_reconnect_timeout_s", "2")  # Ray gives a lost head a minute by default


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
    # A worker's title would otherwise overwrite the environment that `marked` reads.
    own |= {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", "SPT_NOENV": "1"}
    return own | {k: str(v) for k, v in more.items()}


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


def descendants():
    found = {}
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE:
                found[process] = process.name()
    return found


def is_slot(process):
    with contextlib.suppress(psutil.Error):
        return bool(re.match(r"ray::\w+\.train", " ".join(process.cmdline())))
    return False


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

    def slots(self):
        """How many of its workers serve a run."""
        return sum(map(is_slot, self.family()))

    def hosts(self, driver):
        """Whether that driver uses its object store. An older Ray attaches to any node that has its address."""

        def stores(processes):
            return {area.path for one in processes for area in one.memory_maps() if "shm/plasma" in area.path}

        return bool(
            stores(psutil.Process(driver).children()) & stores(psutil.Process(self.process.pid).children())
        )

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
        options = ["--host", "127.0.0.1", "--cpus", 0, "--gpus", 0]
        self.head = Node(self.token, *options, RAY_health_check_period_ms=500)  # notices a loss sooner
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


SLURM_CONF = """\
ClusterName=test
SlurmctldHost=a({a})
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
GresTypes=gpu
NodeName=a NodeAddr={a} CPUs=2 RealMemory=16000 Gres=gpu:1
NodeName=b NodeAddr={b} CPUs=2 RealMemory=16000 Gres=gpu:1
PartitionName=main Nodes=a,b Default=YES State=UP
"""


class Slurm(contextlib.ExitStack):
    """A real slurmctld and two slurmd. Each node has its own name, /tmp and network, with no way out."""

    def __enter__(self):
        tools = ["slurmctld", "slurmd", "sbatch", "munged", "unshare", "nsenter", "ip"]
        if os.geteuid() or not all(map(shutil.which, tools)):
            pytest.skip(f"needs root, and {', '.join(tools)}")
        if subprocess.run(["unshare", "-nmu", "true"], capture_output=True).returncode:
            pytest.skip("cannot make network namespaces here")
        if any(Path(path).is_relative_to("/tmp") for path in (ROOT, sys.prefix)):
            pytest.skip("each node has its own /tmp, so the checkout and Python must lie elsewhere")
        with contextlib.ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
            self.env = environment(SLURM_CONF=self.folder / "slurm.conf", TMPDIR="/tmp")
            self._start(stack)
            self.push(stack.pop_all())
        return self

    def _start(self, stack):
        def daemon(name, *command):
            log = stack.enter_context((self.folder / f"{name}.log").open("w"))
            process = subprocess.Popen(command, env=self.env, stdout=log, stderr=log)
            stack.callback(process.wait, 60)
            stack.callback(process.terminate)
            return process

        folder, addresses = self.folder, {"a": "192.0.2.1", "b": "192.0.2.2"}
        (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder, **addresses))
        (folder / "gres.conf").write_text("Name=gpu File=/dev/full\n")  # any device can be declared a GPU
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(secrets.token_bytes(128))
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed", "log")]
        daemon("munged", "munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        disk = f"mkdir {folder}/tmp-$0 && mount --bind {folder}/tmp-$0 /tmp"  # a tmpfs would get no store
        setup = f"hostname $0 && {disk} && ip link set lo up && exec sleep infinity"
        self.holders = {n: daemon(f"{n}-holder", "unshare", "-nmu", "sh", "-c", setup, n).pid for n in "ab"}
        until(
            lambda: all(psutil.Process(pid).name() == "sleep" for pid in self.holders.values()), "nodes", 20
        )
        self("ip", "link", "add", "wire", "type", "veth", "peer", "wire", "netns", self.holders["b"])
        for name, address in addresses.items():
            self("sh", "-c", f"ip addr add {address}/24 dev wire && ip link set wire up", node=name)
        daemon("slurmctld", *self._on("a"), "slurmctld", "-D")
        for name in addresses:
            daemon(name, *self._on(name), "slurmd", "-D", "-N", name)
        until(lambda: self("sinfo", "-h", "-o", "%D %t") == "2 idle", "two idle nodes", 60)

    def _on(self, node):
        return ["nsenter", "-n", "-m", "-u", f"--target={self.holders[node]}", f"--wd={self.folder}"]

    def __call__(self, *command, node="a"):
        done = subprocess.run(
            [*self._on(node), *map(str, command)], env=self.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def job(self, number):
        return dict(re.findall(r"(\w+)=(\S*)", self("scontrol", "show", "job", number)))

    def temporary(self):
        return [name for node in "ab" for name in self("ls", "/tmp", node=node).split() if "ad2a" in name]
