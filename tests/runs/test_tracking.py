"""`track`, read back by TensorBoard itself."""

import pandas as pd
import pytest
from pydantic import ValidationError
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ad2a.trials.worker import perform
from search import progress
from search.driver import search
from tests.helpers import runs

KEYS = {"variants": ["ADN", "AD2A"], "search": {"trials": 4}, "track": ["tensorboard"]}


def curves(run):
    """By trial and tag, the points."""
    found = {}
    for file in (run / "tensorboard").rglob("events.*"):
        events = EventAccumulator(str(file.parent)).Reload()
        found[file.parent.name] = {
            tag: [(point.step, point.value) for point in events.Scalars(tag)]
            for tag in events.Tags()["scalars"]
        }
    return found


def assert_whole(results):
    found = curves(results.folder.path)
    assert found.keys() == results.records.keys()
    for trial, tags in found.items():
        history = results.history(trial)
        for tag, name in (("training/loss_cls", "loss_cls"), ("validation/source_auc", "source_auc")):
            assert tags[tag] == [(own["epoch"], pytest.approx(own[name])) for own in history]
    return found


def test_curves_grow_while_a_run_goes_on_and_a_resume_repeats_no_point(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "REFRESH", 0)
    study, seen = runs.study(tiny, **KEYS), []

    def work(job, context):
        seen.append(sum(len(tags["training/loss_cls"]) for tags in curves(tmp_path / "run").values()))
        if len(seen) == 5:
            raise KeyboardInterrupt
        return perform(job, context)

    with pytest.raises(KeyboardInterrupt):
        runs.serially(search(study), tmp_path / "run", work=work)
    assert seen[0] == 0 and seen == sorted(set(seen))
    found = assert_whole(runs.serially(search(study), tmp_path / "run"))
    assert any("training/loss_dom" in tags for tags in found.values())
    assert (tmp_path / "run/tensorboard/AD vs CN, site-A to site-B, patient/AD2A alpha=0.5 beta=0.1").is_dir()


def test_curves_can_be_added_to_a_finished_run_and_are_blind_to_target_labels(tiny, tmp_path):
    def swap(table):
        target = table["domain"] == "site-B"
        table.loc[target, "label"] = table.loc[target, "label"].map({"AD": "CN", "CN": "AD"})

    keys, found = KEYS | {"search": {"trials": 1}}, []
    for name, manifest in (("as-is", tiny), ("swapped", runs.edited(tiny, tmp_path / "swapped.csv", swap))):
        runs.serially(search(runs.study(manifest, **keys | {"track": []})), tmp_path / name)
        assert not (tmp_path / name / "tensorboard").exists()
        own = assert_whole(runs.serially(search(runs.study(manifest, **keys)), tmp_path / name))
        found.append(pd.DataFrame(own).drop("training/seconds").sort_index(axis=1))
    pd.testing.assert_frame_equal(*found)


def test_a_name_with_slashes_stays_one_folder(tiny, tmp_path):
    manifest = runs.edited(tiny, tmp_path / "m.csv", lambda table: table.replace({"site-B": "../../B"}))
    study = runs.study(manifest, **KEYS | {"variants": ["ADN"], "transfers": ["site-A -> ../../B"]})
    runs.serially(search(study), tmp_path / "run")
    (file,) = tmp_path.rglob("events.*")
    assert file.parents[3] == tmp_path / "run/tensorboard"


def test_an_unknown_tracker_is_refused(tiny):
    with pytest.raises(ValidationError, match="tensorboard"):
        runs.study(tiny, track=["tensorbord"])
