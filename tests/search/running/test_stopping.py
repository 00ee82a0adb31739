"""Runs that end early, on real Ray and from Python: a head that is lost, and signals before training."""

import contextlib
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from rich.console import Console

from ablations.grid import ablation
from ad2a.runs.status import status
from ad2a.study_file import load_study
from ad2a.trials.job import WorkerContext
from search import driver
from search.running import dispatch, probe
from tests.helpers import clusters
from tests.helpers.clusters import descendants, until


@contextlib.contextmanager
def meanwhile(condition, act):
    def wait_and_act():
        until(condition, "the moment to act", 100)
        act()

    with ThreadPoolExecutor(1) as thread:
        acted = thread.submit(wait_and_act)
        yield
        acted.result()


def shown(run):
    console = Console(width=500)
    with console.capture() as capture:
        console.print(status(run))
    return capture.get()


@pytest.mark.parametrize(
    ("number", "message"),
    [
        (signal.SIGKILL, "Ray's head, or its node on this machine, was lost"),
        pytest.param(signal.SIGSTOP, "Ray's head has not answered for 10 s", marks=pytest.mark.slow),
    ],
)
def test_a_head_that_dies_or_hangs_stops_the_run_with_a_report(tmp_path, monkeypatch, number, message):
    if number == signal.SIGKILL:
        monkeypatch.setenv(*clusters.IMPATIENT)
    else:
        monkeypatch.setattr(dispatch, "SILENCE", 10)
    study, run = load_study(clusters.tiny_study(tmp_path, clusters.MANY_BASELINES)), tmp_path / "run"
    earlier, started = descendants(), {}

    def lose_the_head():
        started.update({process: name for process, name in descendants().items() if process not in earlier})
        next(process for process, name in started.items() if name == "gcs_server").send_signal(number)

    with meanwhile(lambda: len(list(run.glob("trials/*.scores.*"))) > 2, lose_the_head):
        finished = driver.run(ablation(study), run)
    assert finished.exit_code == 1 and finished.report.exists()
    assert "complete" in clusters.states(run) and "failed" not in clusters.states(run)
    assert all(text in shown(run) for text in ("ablate: stopped", message, "The same command resumes"))
    assert not descendants().keys() & started.keys()


def interrupted(study, run, condition, number, address=None):
    """Each wait here would last for ever. The time limit only keeps a test that fails from hanging."""
    resources = driver.Resources(address, time_limit=100)
    with meanwhile(condition, lambda: os.kill(os.getpid(), number)):
        finished = driver.run(ablation(load_study(study)), run, resources)
    assert finished.exit_code == 128 + number and finished.report.exists()
    assert "ablate: interrupted" in shown(run) and "0/12 trials" in shown(run)


def test_a_signal_ends_the_wait_for_the_workers_imports(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(clusters.STAND_IN_FOLDER)  # which a local Ray's workers inherit
    monkeypatch.setenv("STAND_IN_IMPORT", str(tmp_path / "importing"))
    study, earlier = clusters.tiny_study(tmp_path, clusters.NETWORKS), descendants()
    interrupted(study, tmp_path / "run", (tmp_path / "importing").exists, signal.SIGINT)
    assert descendants().keys() <= earlier.keys()


def test_a_signal_ends_the_node_checks_and_the_copy_of_the_store(tmp_path, monkeypatch):
    study, copies = (
        clusters.tiny_study(tmp_path, clusters.NETWORKS),
        set(probe.LOCAL_DISK.glob("ad2a-store-*")),
    )
    with (
        clusters.Cluster(tmp_path) as head,
        head.workers(1, cpus=1, gpus=0, PYTHONPATH=clusters.STAND_INS, STAND_IN_STORAGE=tmp_path),
    ):
        monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(head.token))
        for function in ("access", "copyfile"):
            (tmp_path / function).touch()
            hangs = (tmp_path / f"in-{function}").exists
            interrupted(study, tmp_path / "run", hangs, signal.SIGTERM, address=head.address)
            (tmp_path / function).unlink()
        assert set(probe.LOCAL_DISK.glob("ad2a-store-*")) <= copies


def test_the_loss_of_the_drivers_own_node_stops_the_run(tmp_path):
    earlier = descendants()
    with dispatch.dispatcher(None) as started, started.serving(tmp_path / "ray.log", lambda: None):
        allocation = started.allocate([], 1, None, None, [], tmp_path)
        next(p for p, name in descendants().items() if name == "raylet" and p not in earlier).kill()
        queue = SimpleNamespace(next_job=object, finish=lambda *_: pytest.fail("a job was blamed"))
        with pytest.raises(dispatch.RayLost):
            started.execute(queue, WorkerContext(tmp_path), allocation, [])
