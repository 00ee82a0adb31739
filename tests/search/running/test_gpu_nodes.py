"""A one-node SLURM job on real Ray, with GPUs that exist only in its environment."""

import contextlib
from types import SimpleNamespace

import pytest

from ablations.grid import ablation
from ad2a import machine
from ad2a.errors import InputError
from ad2a.runs.folder import RunFolder
from ad2a.study_file import load_study
from ad2a.trials.job import Job, WorkerContext
from search import driver
from search.running import dispatch, slots
from tests.helpers import clusters

RECIPES = [(None, True)]  # no GPU here gets as far as measuring one


@pytest.fixture
def slices(monkeypatch):
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "2")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-a,MIG-b")


@contextlib.contextmanager
def dispatcher(folder):
    with dispatch.dispatcher(None) as started, started.serving(folder / "ray.log", lambda: None):
        yield started


@pytest.mark.skipif(machine.cpus() < 2, reason="each slice needs a CPU")
def test_each_mig_slice_is_counted_and_checked(slices, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(clusters.STAND_IN_FOLDER)
    monkeypatch.setenv("STAND_IN_GPUS", "1")
    monkeypatch.setenv("STAND_IN_EXCLUSIVE", "MIG-b")
    with dispatcher(tmp_path) as started:
        allocation = started.allocate(RECIPES, 1, None, None, [], tmp_path)
    assert allocation.gpus == 1
    assert allocation.hardware == "2 slots on 1 × pretend GPU MIG-a, pretend GPU MIG-b"


def test_granted_gpus_that_torch_cannot_use_are_refused(slices, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "1")
    study = load_study(clusters.tiny_study(tmp_path, clusters.NETWORKS))
    with pytest.raises(InputError, match=r"(?s)GPUs that torch cannot use.*--gpus-per-trial 0.*: torch 2"):
        driver.run(ablation(study), tmp_path / "run")
    assert not RunFolder(tmp_path / "run").read_trials()


def test_cpus_can_be_asked_for_and_an_unchecked_gpu_blames_no_trial(slices, tmp_path):
    outcomes, jobs = [], [Job(None)]
    queue = SimpleNamespace(
        next_job=lambda: jobs.pop() if jobs else None, finish=lambda _, outcome: outcomes.append(outcome)
    )
    with dispatcher(tmp_path) as started:
        allocation = started.allocate(RECIPES, 1, None, 0, [], tmp_path)
        assert allocation.gpus == 0 and allocation.hardware.endswith("CPU")
        with pytest.raises(InputError, match="GPUs that torch cannot use"):
            started.execute(
                queue, WorkerContext(tmp_path), slots.Allocation(1, 1), []
            )  # as on a node that joins late
    assert not jobs and not outcomes


def test_granted_gpus_that_are_hidden_are_refused_unless_none_is_needed(slices, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with dispatcher(tmp_path) as started:
        assert started.allocate([], 1, None, None, [], tmp_path).gpus == 0
        assert started.allocate(RECIPES, 1, None, 0, [], tmp_path).gpus == 0
        with pytest.raises(InputError, match="SLURM granted 2 GPUs, but CUDA_VISIBLE_DEVICES is ''"):
            started.allocate(RECIPES, 1, None, None, [], tmp_path)
