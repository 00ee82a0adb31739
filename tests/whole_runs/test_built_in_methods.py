"""The built-in methods through a whole search, and what it takes to add one."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from pydantic import ValidationError

from ad2a.errors import InputError
from ad2a.inference.model import Choice, load_model
from ad2a.models.losses import LOSSES, LossEntry
from ad2a.models.networks import NETWORKS, NetworkEntry
from ad2a.models.variants import VARIANTS, Variant
from ad2a.runs.arrays import load_arrays
from ad2a.study_parameters import PARAMETERS, Parameter
from ad2a.study_values import Weight
from ad2a.trials.job import Job
from ad2a.trials.worker import perform
from search import driver
from search.running.in_process import InProcess
from tests.helpers import runs

BESIDE_SOURCE = ["DeepCORAL", "MMD", "CDAN", "MCC", "MDD", "Unlearning"]
NAMES = ["ADN", *BESIDE_SOURCE, "Tent", "SHOT", "SFCN", "ResNet10-3D", "Voxels"]
SHORT = {"epochs": 2, "pretrain_epochs": 1, "adapt_epochs": 1}


@pytest.fixture(scope="module")
def results(tiny, tmp_path_factory):
    study = runs.study(tiny, variants=NAMES, train=SHORT, search={"trials": 2 * len(NAMES)})
    out = tmp_path_factory.mktemp("methods") / "run"
    return driver.run(driver.search(study), out, executor=InProcess()).results


def selected(results, name):
    (trial,) = results.trials.query("selected and variant == @name")["trial"]
    return results.records[trial]


def test_each_is_searched_scored_and_reported(results):
    assert set(results.trials["state"]) <= {"complete", "pruned"}
    page = (results.folder.report).read_text()
    for name in NAMES:
        assert np.isfinite(results.predictions(selected(results, name).trial).probabilities).all()
        assert name in page
        searched = list(results.study.space(VARIANTS[name]))
        assert bool(searched) == (name not in ("ADN", "SFCN", "ResNet10-3D"))
        assert (results.trials.query("variant == @name")[searched].nunique() > 1).all()


def test_they_start_from_their_controls_training(results):
    pretraining, source = selected(results, "ADN").stages
    assert {selected(results, name).stages[:-1] for name in BESIDE_SOURCE} == {(pretraining,)}
    assert {selected(results, name).stages[:-1] for name in ("Tent", "SHOT")} == {(pretraining, source)}


@pytest.mark.parametrize(("name", "axes"), [("Tent", {1}), ("SHOT", {1, 5})])
def test_source_free_methods_change_only_their_part(results, name, axes):
    before, after = (
        load_arrays(results.folder.checkpoint(key))[0] for key in selected(results, name).stages[-2:]
    )
    changed = [key for key in after if key.startswith("network/") and (after[key] != before[key]).any()]
    assert all(key.startswith("network/encoder.") and "running" not in key for key in changed)
    assert {after[key].ndim for key in changed if key.endswith("weight")} == axes


def test_a_network_can_be_exported_and_voxels_cannot(results, tmp_path):
    load_model(results.folder.path, Choice(variant="SFCN")).export(tmp_path / "model")
    assert "SFCN" in str(load_model(tmp_path / "model"))
    with pytest.raises(InputError, match="no complete network"):
        load_model(results.folder.path, Choice(variant="Voxels"))


@pytest.mark.parametrize("value", [0, -1.0, "hot", True, float("inf")])
@pytest.mark.parametrize(("name", "option"), [("MCC", "temperature"), ("MDD", "margin")])
def test_a_bad_option_is_refused_wherever_it_is_written(name, option, value):
    own = {"Mine": {"losses": {"w": {"term": name, "options": {option: value}}}}}
    for keys in ({"search": {option: [2, value]}}, {"ablate": {option: [value]}}, {"variant": own}):
        with pytest.raises(ValidationError, match=option):
            runs.study("unread.csv", variants=[name], **keys)


class OneLayer(torch.nn.Conv3d):
    def __init__(self):
        super().__init__(1, 6, 3)

    def output_shape(self, shape):
        return (6,)

    def forward(self, x, sides):
        return super().forward(x).relu().mean((2, 3, 4))


def mean_gap(source, target):
    return (source.features.mean(0) - target.features.mean(0)).square().sum()


def test_a_network_a_loss_and_a_parameter_each_take_one_line(monkeypatch, tiny, tmp_path):
    for table, name, line in [
        (NETWORKS, "One", NetworkEntry(f"{__name__}:OneLayer", "one layer", sided=True)),
        (LOSSES, "gap", LossEntry(f"{__name__}:mean_gap", "gap_weight", grid=(0.0, 100.0), label="gap")),
        (PARAMETERS, "clip", Parameter("clip", Weight, 0.0, "clip", home="", affects="pretraining")),
        (VARIANTS, "New", Variant("New", "One", losses={"gap_weight": "gap"}, adapts=True)),
    ]:
        monkeypatch.setitem(table, name, line)
    handed = set()

    def work(job, *rest, **keywords):
        if isinstance(job, Job):
            handed.add(job.work.recipe.value("clip"))
        return perform(job, *rest, **keywords)

    search = {"clip": [0.0, 2.0], "sampler": "grid", "pruner": "none"}
    study = runs.study(tiny, variants=["New"], train=SHORT, search=search)
    results = driver.run(driver.search(study), tmp_path / "run", executor=InProcess(work)).results
    trials = results.trials.set_index(["clip", "gap_weight"])["trial"]
    assert sorted(trials.index) == [(0, 0), (0, 100), (2, 0), (2, 100)] and handed == {0, 2}
    assert results.history(trials[0, 100])[-1]["loss_gap_weight"] > 0
    without, with_it = (results.predictions(trials[0, weight]).probabilities for weight in (0, 100))
    assert (without != with_it).any()


def test_a_parameters_line_gives_the_study_its_key():
    """In a process of its own, since the study's tables are made when they are imported."""
    program = """
from ad2a.study_parameters import PARAMETERS, Parameter, Weight
PARAMETERS["clip"] = Parameter("clip", Weight, 0.0, "clip")
from ad2a.study import VARIANTS, Study
study = Study(manifest="m.csv", tasks="AD vs CN", transfers="A -> B", train={"clip": 2.0})
print(study.values(VARIANTS["ADN"])["clip"])
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=runs.ROOT, text=True) == "2.0\n"
