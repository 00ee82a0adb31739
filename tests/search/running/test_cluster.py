"""Several nodes on this machine. Their GPUs are declared to Ray, and training runs on the CPU."""

import contextlib
import errno
import json
import os
import shutil
import socket
import subprocess
from unittest import mock

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ad2a.errors import InputError
from ad2a.trials.job import Fit, Job, WorkerContext
from search.running import cluster, launch, probe, slots
from tests.helpers import clusters
from tests.helpers.clusters import AD2A, ROOT, environment, marked, until

GB = 1 << 30


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    (folder / "search.py").write_text("raise SystemExit('this is a user’s own search.py')")
    with clusters.Cluster(folder) as started:
        yield started


@pytest.fixture(scope="module")
def nodes():
    with cluster.private_ray(None):
        from search.running import nodes
    return nodes


@contextlib.contextmanager
def attached(head):
    with mock.patch.dict(os.environ, RAY_AUTH_TOKEN_PATH=str(head.token)), cluster.session(head.address) as s:
        yield s


@pytest.mark.slow
def test_three_nodes_fill_six_slots_and_outlive_the_loss_of_one(head, tmp_path):
    study, run = clusters.tiny_study(tmp_path, clusters.NETWORKS), tmp_path / "run"
    shutil.copy(head.token.with_name("search.py"), tmp_path)
    others = set(probe.LOCAL_DISK.glob("ad2a-store-*/*.npy"))
    with head.workers(3, cpus=2, gpus=2, AD2A_TEST=tmp_path, **clusters.PRETEND_GPUS) as workers:
        driver = subprocess.Popen(
            [*AD2A, "ablate", study, "--out", "run", "--address", head.address],
            cwd=tmp_path,
            env=environment(RAY_AUTH_TOKEN_PATH=os.path.relpath(head.token, tmp_path)),
            stdout=subprocess.PIPE,
            text=True,
        )

        def running(condition):
            assert driver.poll() is None, driver.stdout.read()
            return condition

        try:
            until(lambda: running([node.slots() for node in workers] == [2, 2, 2]), "six workers")
            (copy,) = set(probe.LOCAL_DISK.glob("ad2a-store-*/*.npy")) - others
            assert copy.parent.stat().st_mode & 0o077 == 0
            until(lambda: running(any(run.glob("stages/*/weights*"))), "a finished epoch")
            next(node for node in workers if not node.hosts(driver.pid)).crash()
            assert len(list(run.glob("trials/*.scores.*"))) < 12
            output = driver.communicate(timeout=300)[0]
        finally:
            driver.kill()
        assert not copy.parent.exists()
    assert driver.returncode == 0, output
    assert "6 slots on 3 ×" in output and "pretend GPU" in output
    assert clusters.states(run) == ["complete"] * 12
    assert json.loads((run / "progress.json").read_text())["state"] == "finished"
    until(lambda: not marked(tmp_path), "the nodes' processes end", 20)


@pytest.mark.slow
def test_idle_workers_that_were_lost_are_not_held_against_a_job(head, nodes, tmp_path):
    from search.running.executor import execute

    class Script:
        """Three jobs leave three idle workers, whose node is lost before a fourth. Each job fails at once."""

        def __init__(self):
            self.left, self.outcomes = 3, []

        def next_job(self):
            if not self.left:
                return None
            self.left -= 1
            return Job(Fit("LR", tmp_path / "none", tmp_path / "none", None, 2, False, {}))

        def finish(self, job, outcome):
            self.outcomes.append(outcome.status)
            if len(self.outcomes) == 3:
                stack.enter_context(head.workers(1, cpus=1, gpus=0))
                doomed.crash()
                self.left = 1

    with contextlib.ExitStack() as stack:
        scratch, script = (
            stack.enter_context(attached(head)),
            Script(),
        )  # first, so as to be on the head's node
        (doomed,) = stack.enter_context(head.workers(1, cpus=3, gpus=0))
        execute(script, WorkerContext(tmp_path), slots.Allocation(1, 0), scratch, lambda: 3, lambda: None)
    assert script.outcomes == ["error"] * 4


def test_checks_name_the_node_and_what_it_lacks(head, nodes, tmp_path):
    older = tmp_path / "older"
    for package in ("ad2a", "search"):
        shutil.copytree(ROOT / package, older / package, ignore=shutil.ignore_patterns("__pycache__"))
    with (older / "search" / "driver.py").open("a") as file:
        file.write("# another version\n")
    with head.workers(1, cpus=5, gpus=1), head.workers(1, cpus=6, gpus=0, PYTHONPATH=older), attached(head):
        good, stale = (next(node for node in nodes.alive() if node.cpus == cpus) for cpus in (5, 6))
        with pytest.raises(InputError) as error:
            nodes.check([good, stale], [tmp_path / "volumes.npy"], tmp_path)
        assert f"{stale.name} lacks ad2a {probe.version()}: it has " in str(error.value)
        assert f"{good.name} cannot read {tmp_path / 'volumes.npy'}" in str(error.value)
        assert f"{good.name} does not see the run folder {tmp_path}" in str(error.value)
        (tmp_path / "run.json").touch()
        nodes.check([good], [tmp_path / "run.json"], tmp_path)

        assert good in nodes.usable(True, None) and stale not in nodes.usable(True, None)
        assert {good, stale} <= set(nodes.usable(True, 0))
        assert all(node.cpus for node in nodes.usable(False, None))
        for members, cpus, gpus in (([good, stale], 7, 0), ([good, stale], 6, None), ([stale], None, 0.5)):
            with pytest.raises(InputError, match="No node fits") as error:
                nodes.allocate(members, [(None, True)], GB, cpus, gpus)
            assert f"{good.name} has 5 CPUs and 1 GPUs" in str(error.value)

        def seen():
            return os.getpid(), os.environ.get("CUDA_VISIBLE_DEVICES")

        assert nodes._ask([good], seen)[good][1] == ""
        pid, visible = nodes._ask([good], seen, gpus=1)[good]
        assert visible == "0"
        until(lambda: not psutil.pid_exists(pid), "the probe's process end, which frees its GPU", 20)

        # The driver may be killed before it removes a copy. The node then does, when it stops.
        copy = probe.LOCAL_DISK / f"ad2a-store-{os.getpid()}" / "run.json"
        nodes._ask([good], probe.stage_in, tmp_path / "run.json", copy)
        assert copy.exists()
    assert not copy.parent.exists()


@pytest.mark.parametrize("client", ["no token", "wrong token", "worker"])
def test_nobody_joins_without_the_token(head, client, tmp_path):
    wrong = cluster.new_token(tmp_path / "wrong")
    if client == "worker":
        command = ["node", "--join", head.address, "--token", wrong]
    else:
        study = clusters.tiny_study(tmp_path, clusters.BASELINES)
        command = ["ablate", study, "--out", tmp_path / "run", "--address", head.address]
    env = environment(HOME=tmp_path) | (
        {"RAY_AUTH_TOKEN_PATH": str(wrong)} if client == "wrong token" else {}
    )
    done = subprocess.run([*AD2A, *command], env=env, capture_output=True, text=True, timeout=100)
    assert done.returncode == 2
    assert "needs its token" in done.stderr and "Traceback" not in done.stderr
    assert head.token.stat().st_mode & 0o777 == 0o600


def test_the_head_itself_refuses_a_client_that_sends_no_token(head, tmp_path):
    """The product's client gives up before it asks, so this one has authentication turned off."""
    code = "import sys; from ray._raylet import GcsClient; GcsClient(address=sys.argv[1]).get_all_node_info()"
    env = environment(HOME=tmp_path, RAY_AUTH_MODE="disabled")
    done = subprocess.run([AD2A[0], "-c", code, head.address], env=env, capture_output=True, text=True)
    assert done.returncode and "InvalidAuthToken" in done.stderr


def test_auto_follows_the_address_that_kuberay_sets(head, nodes, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(head.token))
    monkeypatch.setenv("RAY_ADDRESS", head.address)
    with cluster.session("auto"):
        assert nodes.ray.get_runtime_context().gcs_address == head.address


@pytest.mark.parametrize(
    "address", ["ray://127.0.0.1:10001", "127.0.0.1", ":6379", "127.0.0.1:99999", "local"]
)
def test_a_malformed_address_is_refused(address):
    with pytest.raises(InputError, match="HOST:PORT"), cluster.session(address):
        pass


def test_a_token_file_that_is_missing_or_empty_is_refused(tmp_path, monkeypatch):
    (tmp_path / "empty").touch()
    for name in ("empty", "missing"):
        monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(tmp_path / name))
        with pytest.raises(InputError, match="missing or empty"), cluster.session("127.0.0.1:1"):
            pass


def test_an_address_where_nothing_answers_is_refused():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with (
            pytest.raises(InputError, match="Cannot join"),
            cluster.session(f"127.0.0.1:{closed.getsockname()[1]}"),
        ):
            pass


def test_a_node_refuses_bad_tokens_and_ports(head, tmp_path, monkeypatch):
    def refused(message, token, **spec):
        with (
            pytest.raises(InputError, match=message),
            launch.started(launch.NodeOptions(token, host="127.0.0.1", **spec)),
        ):
            pass

    token = tmp_path / "token"
    refused("There is no token", token, join=head.address)
    refused("Cannot listen", token, port=int(head.address.split(":")[1]))
    cluster.new_token(token).chmod(0o644)
    refused("Other users", token)
    token.chmod(0o600)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    refused("CUDA_VISIBLE_DEVICES", token, gpus=2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "2")
    refused("SLURM granted 2 GPUs, but", token)
    token.write_text("\n")
    refused("is no token", token)


def machines(*kinds):
    """Each kind is CPUs, GPUs, gigabytes, and the trials that a GPU's memory holds."""
    return {
        slots.Node(str(index), f"n{index}", cpus, gpus): probe.NodeReport(
            memory * GB, "A100", "bfloat16", fits
        )
        for index, (cpus, gpus, memory, fits) in enumerate(kinds)
    }


@pytest.mark.parametrize(
    ("kinds", "cpus", "gpus", "expected"),
    [
        ([(32, 4, 256, 9)], None, None, (1, 0.25, 16)),  # never more than four on a GPU
        ([(32, 4, 256, 3)], None, None, (1, 0.3333, 12)),
        ([(32, 4, 256, 9), (32, 2, 256, 2)], None, None, (1, 0.5, 12)),  # the smallest GPU decides
        ([(8, 4, 256, 9)], None, None, (1, 0.5, 8)),  # spread over all GPUs, where CPUs are few
        ([(32, 4, 256, 9)], 4, None, (4, 0.5, 8)),
        ([(32, 4, 24, 9)], None, None, (1, 0.5, 8)),  # the host's memory holds eight workers
        ([(32, 4, 8, 9)], None, None, (11, 1, 2)),  # and here fewer than there are GPUs
        ([(32, 4, 256, 1)], None, 0.1, (1, 0.1, 32)),
        ([(32, 4, 24, 1)], None, 0.1, (4, 0.1, 8)),
        ([(32, 4, 24, 1)], 1, 0.1, (1, 0.1, 32)),  # the user's word is last
        ([(32, 4, 256, 1)], None, 0.4, (1, 0.4, 8)),  # a trial cannot span two GPUs
        ([(16, 0, 12, 1)], None, 0, (3, 0, 5)),
    ],
)
def test_dividing_nodes_into_slots(kinds, cpus, gpus, expected):
    reports = machines(*kinds)
    allocation = slots.divide(reports, 2 * GB, cpus, gpus)
    assert (allocation.cpus, allocation.gpus, sum(map(allocation.on, reports))) == expected


@settings(derandomize=True, deadline=None)
@given(
    kinds=st.lists(
        st.tuples(st.integers(1, 128), st.integers(1, 8), st.integers(1, 512), st.integers(1, 20)),
        min_size=1,
        max_size=4,
    ),
    gpus=st.sampled_from([None, 0, 0.05, 0.5, 1]),
)
def test_default_slots_fit_in_memory(kinds, gpus):
    reports = machines(*kinds)
    allocation, need = slots.divide(reports, GB, None, gpus), GB if gpus == 0 else slots.CUDA_WORKER
    assert any(map(allocation.on, reports))
    for node, report in reports.items():
        assert allocation.on(node) <= max(1, report.memory // need)
        assert gpus is not None or allocation.on(node) <= node.gpus * report.trials_per_gpu


def test_a_node_is_as_weak_as_its_weakest_gpu():
    gpus = [
        probe.NodeReport(GB, "A100", "bfloat16", 4),
        probe.NodeReport(GB, "V100", "float32", 2, True, "No code."),
    ]
    assert slots.weakest(gpus) == probe.NodeReport(GB, "A100, V100", "float32", 2, True, "No code.")


def test_only_the_nodes_with_a_fault_are_named():
    reports = machines((8, 1, 64, 4), (8, 1, 64, 4))
    bad = list(reports)[1]
    reports[bad] = probe.NodeReport(GB, "GPU", fault="Install torch's cu126 wheel.")
    for gpus in (None, 1):
        with pytest.raises(InputError) as error:
            slots.divide(reports, GB, None, gpus)
        assert str(error.value).splitlines()[1:] == ["  n1: Install torch's cu126 wheel."]


def test_a_share_of_an_exclusive_gpu_is_refused():
    reports = machines((8, 2, 64, 4))
    reports[slots.Node("1", "n1", 8, 2)] = probe.NodeReport(64 * GB, "A100", "bfloat16", 1, exclusive=True)
    assert [slots.divide(reports, GB, None, gpus).slots(reports) for gpus in (None, 1, 0.6)] == [4, 4, 4]
    with pytest.raises(InputError, match=r"(?s)is 0.5, but .* exclusive-process mode.*:\n  n1$"):
        slots.divide(reports, GB, None, 0.5)


@pytest.mark.parametrize("memory", [False, True])
def test_the_store_is_copied_to_a_disk_even_without_flock_but_not_to_memory(tmp_path, monkeypatch, memory):
    def flock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", flock)
    monkeypatch.setattr("ad2a.machine.in_memory", lambda _: memory)
    volumes, copy = tmp_path / "volumes.npy", tmp_path / "local" / "volumes.npy"
    volumes.write_bytes(b"scans")
    assert probe.stage_in(volumes, copy) == []
    assert not copy.parent.exists() if memory else copy.read_bytes() == b"scans"
