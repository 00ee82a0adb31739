"""What users stored opens in every later release. The archives are tiny synthetic runs: never write them again."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ad2a.errors import InputError
from ad2a.inference.model import load_model
from ad2a.inference.predict import predict
from ad2a.report.publish import publish
from ad2a.runs.results import Results
from search.driver import search
from tests.helpers import runs


def unpacked(name, folder):
    with tarfile.open(Path(__file__).parents[1] / f"stored/{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def stored(tmp_path):
    return unpacked("format1", tmp_path)


@pytest.fixture
def second(tmp_path):
    return unpacked("format2", tmp_path)


def test_a_run_of_format_1_gives_the_same_tables_and_has_nothing_left_to_train(stored):
    before = {name: pd.read_csv(stored / f"run/{name}.csv") for name in ("trials", "predictions")}
    results = publish(stored / "run")
    # The stored choice is a network that gives every scan the same score, which selection passes over.
    assert results.trials["flat"].tolist() == (before["trials"]["variant"] == "AD2A").tolist()
    before["trials"]["best"] = before["trials"]["variant"] == "Covariates"
    for name, table in before.items():
        pd.testing.assert_frame_equal(pd.read_csv(stored / f"run/{name}.csv")[table.columns], table)
    study = results.study.model_copy(update={"manifest": (stored / "cohort/manifest.csv",)})
    assert runs.open_queue(search(study), stored / "run")[0].next_job() is None


def test_a_model_of_format_1_gives_the_same_predictions(stored):
    model, recorded = load_model(stored / "model"), pd.read_csv(stored / "run/predictions.csv")
    both = recorded[recorded["trial"] == model.card.trial].merge(
        predict(model, stored / "cohort/manifest.csv"), on="subject"
    )
    assert len(both) == 12
    np.testing.assert_allclose(both["p_AD_x"], both["p_AD_y"], atol=1e-5)


@pytest.mark.parametrize("run", ["run", "ages"])
def test_a_run_of_format_2_gives_the_same_tables_and_has_nothing_left_to_train(second, run):
    names = ("trials", "predictions", "combined")
    before = {name: pd.read_csv(second / run / f"{name}.csv") for name in names}
    publish(second / run)
    for name, table in before.items():
        pd.testing.assert_frame_equal(pd.read_csv(second / run / f"{name}.csv")[table.columns], table)
    assert runs.open_queue(search(second / f"{run}.toml"), second / run)[0].next_job() is None


def test_a_halted_search_of_format_2_goes_on_and_keeps_what_it_had_decided(second):
    before = Results(second / "halted").trials.set_index("trial")["state"]
    after = runs.serially(search(second / "halted.toml"), second / "halted").trials.set_index("trial")[
        "state"
    ]
    assert set(before) == {"complete", "pruned", "unfinished"} and set(after) == {"complete", "pruned"}
    assert len(after) == 9 * 2
    assert ((after[before.index] == before) | (before == "unfinished")).all()


@pytest.mark.parametrize("model", ["model", "own-model", "age-model", "adapted-model"])
def test_a_model_of_format_2_gives_the_same_predictions(second, model):
    predict(second / model, second / "cohort/manifest.csv", second / "now.csv", trust_code=True)
    then, now = pd.read_csv(second / f"{model}.csv"), pd.read_csv(second / "now.csv")
    pd.testing.assert_frame_equal(now[then.columns], then, atol=1e-4)


@pytest.mark.parametrize(("file", "opener"), [("run/run.json", Results), ("model/model.json", load_model)])
def test_a_later_format_is_refused_and_damage_is_named(stored, file, opener):
    path = stored / file
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 3}))
    with pytest.raises(InputError, match="later release"):
        opener(path.parent)
    path.write_text("{")
    with pytest.raises(InputError, match="damaged"):
        opener(path.parent)


def test_a_weight_may_keep_a_name_that_a_result_column_has_taken_since(tiny, tmp_path):
    keys = {"variant": {"Ours": {"losses": {"verdict": "mmd"}}}, "variants": ["ADN", "Ours"], "seeds": [0, 1]}
    study = runs.study(tiny, **keys, train={"epochs": 2}, search={"trials": 2, "verdict": [0.5, 2]})
    runs.serially(search(study), tmp_path / "run")
    assert set(publish(tmp_path / "run").trials["own_verdict"].dropna()) == {0.5, 2}
