"""A Ray on this machine: what it starts, how its workers are put to use, and that it is private or refused."""

import os
import re
import subprocess
import sys
import time
from collections import Counter
from types import SimpleNamespace

import pytest

from ad2a.errors import InputError
from ad2a.trials.job import Outcome, WarmUp, WorkerContext
from search.running import cluster, dispatch, patches, processes, slots
from tests.helpers.clusters import descendants, environment, until


class Script:
    """A queue whose jobs come from a generator. Where that yields None, they wait for a running one."""

    def __init__(self, jobs):
        self.jobs, self.running, self.outcomes = jobs(self), 0, []

    def next_job(self):
        job = next(self.jobs, None)
        self.running += bool(job)
        return job

    def finish(self, job, outcome):
        self.running -= 1
        self.outcomes.append((job, outcome))


def execute(queue, folder, monkeypatch, cpus, warm_ups=(), starts=True):
    """Workers train nothing. A job's outcome names its process, and a warm-up leaves a file."""
    monkeypatch.setattr("ad2a.machine.cpus", lambda: cpus)
    deadline = time.time() + 240

    def tick():
        assert time.time() < deadline

    with cluster.session() as scratch:
        from search.running import executor

        class Witness(executor.Worker):
            def setup(self, config):
                super().setup(config) if starts else os._exit(1)

            def perform(self, job, context):
                if isinstance(job, WarmUp):
                    (context.run / f"warm-{os.getpid()}").touch()
                while job == "wait for a warm-up" and not any(context.run.glob("warm-*")):
                    time.sleep(0.05)
                if job == "die":
                    time.sleep(0.5)
                    os._exit(1)
                return Outcome("done", reason=str(os.getpid()))

        monkeypatch.setattr(executor, "Worker", Witness)
        allocation = slots.Allocation(1, 0)
        executor.execute(queue, WorkerContext(folder), allocation, scratch, lambda: cpus, tick, warm_ups)
        # With `ray[default]` installed, this one would take jobs and serve metrics.
        (agent,) = (
            p for p in descendants() if re.search("dashboard.?agent", " ".join(p.cmdline()[:3]), re.I)
        )
        assert not [own for own in agent.net_connections() if own.status == "LISTEN"]


def test_idle_workers_warm_up_and_last_and_one_that_dies_costs_only_its_job(tmp_path, monkeypatch):
    def workers(script):
        return {outcome.reason for _, outcome in script.outcomes if outcome.status == "done"}

    def jobs(script):
        yield "wait for a warm-up"
        while script.running:
            yield None
        yield from map(str, range(200))
        assert len(workers(script)) <= 2
        yield "die"
        while len(workers(script)) < 3:  # jobs that are far shorter than a start still reach the new worker
            yield "more"

    script = Script(jobs)
    execute(script, tmp_path, monkeypatch, 2, [WarmUp()] * 2)
    assert [(job, outcome.status) for job, outcome in script.outcomes if outcome.status != "done"] == [
        ("die", "lost")
    ]
    done = Counter(job for job, _ in script.outcomes)
    assert not script.running and all(done[str(number)] == 1 for number in range(200))
    assert len(workers(script)) == 3
    assert {path.name.removeprefix("warm-") for path in tmp_path.iterdir()} < workers(script)


def test_workers_that_cannot_start_end_the_run_and_no_job_is_blamed(tmp_path, monkeypatch):
    queue = SimpleNamespace(next_job=lambda: "job", finish=lambda *_: pytest.fail("a job was blamed"))
    with pytest.raises(RuntimeError, match="3 workers in a row ended as they started"):
        execute(queue, tmp_path, monkeypatch, 1, starts=False)


def test_a_ray_that_is_still_starting_is_ended_whole():
    """As when the data turns out to be bad."""
    earlier = descendants()
    with dispatch.dispatcher(None) as started:
        raylet = until(
            lambda: next(
                (p for p, name in descendants().items() if name == "raylet" and p not in earlier), None
            ),
            "the raylet",
        )
        until(raylet.children, "its agents")
        family = descendants().keys() - earlier.keys()
    assert not any(processes.runs(process.pid) for process in family)
    assert not started.early_log.parent.exists()


@pytest.mark.parametrize("part", ["node.Node.start_api_server", "utils.get_dashboard_dependency_error"])
def test_a_ray_that_lacks_what_is_patched_is_refused(monkeypatch, part):
    with cluster.private_ray(None):
        monkeypatch.delattr(f"ray._private.{part}")
        with pytest.raises(InputError, match=f"cannot keep Ray .* private, as it has no {part}"):
            patches.apply()


def test_a_ray_that_was_imported_with_its_own_defaults_is_refused():
    code = "import ray\nfrom search.running import cluster\nwith cluster.private_ray(None): pass"
    done = subprocess.run([sys.executable, "-c", code], env=environment(), capture_output=True, text=True)
    assert "Ray was imported before ad2a could make it private" in done.stderr
