"""A Ray on this machine: what it starts, and how soon its workers are put to use."""

import contextlib
import os
import pickle
import signal
import sys
import time
from types import SimpleNamespace

import psutil
import pytest

from ad2a.trials.job import Outcome, WarmUp, WorkerContext
from search.running import cluster
from search.running.forks import ForkServer
from tests.helpers.clusters import until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only there are workers forked")


@pytest.mark.parametrize("modules", [["ray", "wave"], ["a module that fails to import"]])
def test_workers_are_forked_if_they_can_be_and_end_with_the_session(modules, monkeypatch):
    with cluster.private_ray(None) as ray:
        detector = ray._private.accelerators.NvidiaGPUAcceleratorManager
    monkeypatch.setattr(detector, "get_current_node_num_accelerators", lambda: 1)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("RAY_AUTH_TOKEN", "that of another cluster")

    class Witness:
        def seen(self):
            return "wave" in sys.modules, os.environ["CUDA_VISIBLE_DEVICES"]

        def pid(self):
            return os.getpid()

    earlier = set(psutil.Process().children(recursive=True))
    with cluster.session(forks=ForkServer(modules, cluster.ENVIRONMENT)):
        lost, kept = (ray.remote(num_gpus=0.25)(Witness).remote() for _ in range(2))
        os.kill(ray.get(lost.pid.remote(), timeout=60), signal.SIGKILL)
        with pytest.raises(ray.exceptions.RayActorError):
            ray.get(lost.seen.remote(), timeout=60)
        assert ray.get(kept.seen.remote(), timeout=60) == ("wave" in modules, "0")
        started = set(psutil.Process().children(recursive=True)) - earlier
        names = [name for process in started if (name := _name(process))]
        assert "raylet" in names and not [name for name in names if "Agent" in name]
    until(lambda: not any(map(_name, started)), "the session's processes end", 20)


def _name(process):
    """Of a process that still runs."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE and process.name()


def run(tmp_path, monkeypatch, queue, warm_ups):
    """Workers do nothing but leave a file, named by the kind of job and by their process."""
    monkeypatch.setattr("ad2a.machine.cpus", lambda: 2)
    with cluster.session(forks=ForkServer(["ray"], cluster.ENVIRONMENT)) as scratch:
        from search.running import executor, slots

        class Toucher(executor.Worker):
            def step(self):
                job, context = pickle.loads(self.config["parcel"].content)
                (context.run / f"{type(job).__name__}-{os.getpid()}").touch()
                return {"outcome": pickle.dumps(Outcome("done")), "done": True}

        monkeypatch.setattr(executor, "Worker", Toucher)
        executor.execute(
            queue, WorkerContext(tmp_path), slots.Allocation(1, 0), scratch, lambda: 2, lambda: None, warm_ups
        )


def jobs_until(enough, at_once):
    deadline, counts = time.time() + 60, SimpleNamespace(running=0, done=0)

    def next_job():
        if enough() or time.time() > deadline or counts.running >= at_once(counts.done):
            return None
        counts.running += 1
        return "job"

    def finish(job, outcome):
        counts.running, counts.done = counts.running - 1, counts.done + 1

    return SimpleNamespace(next_job=next_job, finish=finish)


def test_jobs_shorter_than_a_workers_start_still_reach_a_second_worker(tmp_path, monkeypatch):
    def workers():
        return len(list(tmp_path.glob("str-*")))

    run(tmp_path, monkeypatch, jobs_until(lambda: workers() == 2, lambda done: 2 if done else 1), [])
    assert workers() == 2


def test_a_slot_with_no_job_warms_up(tmp_path, monkeypatch):
    def warm():
        return len(list(tmp_path.glob("WarmUp-*")))

    run(tmp_path, monkeypatch, jobs_until(warm, lambda _: 1), [WarmUp()] * 2)
    assert warm() == 1
