"""What report.html says and holds, and the arithmetic of its figures."""

import json

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from ad2a.evaluation import metrics
from ad2a.models.variants import VARIANTS
from ad2a.report.page import write_page
from ad2a.report.page.attention import attention
from ad2a.report.page.axes import Axis
from ad2a.report.page.encode import to_json
from ad2a.report.page.features import separability, tsne
from ad2a.report.page.glossary import glossary
from ad2a.report.page.methods import methods
from ad2a.report.page.overview import overview
from ad2a.report.page.parameters import importance
from ad2a.report.page.points import ALL_FOLDS
from ad2a.report.page.predictions import RATES, calibration, roc
from ad2a.report.page.run import Run
from ad2a.report.page.slices import slices
from ad2a.report.page.surface import surface
from ad2a.report.page.trials import kind_of_failure
from ad2a.report.summary import summarise
from ad2a.runs.results import Results
from ad2a.study_parameters import parameters_of
from tests.helpers.fake_runs import SECRET, fake_run

BASELINES = {"variants": ["LR", "CORAL"], "seeds": [0, 1, 2]}


@pytest.fixture
def run_of(tmp_path):
    def make(**keys):
        results = Results(fake_run(tmp_path, **keys))
        return Run(results, summarise(results))

    return make


def html_of(run):
    return write_page(run.results, run.summary).read_text("utf-8")


@pytest.mark.parametrize(
    ("keys", "headline"),
    [
        ({"signal": 0, "transfers": ["A -> B", "B -> A", "pooled"]}, "Nothing can be told apart."),
        ({"gain": 3, "people": 200}, "Adaptation helped."),
        ({"gain": -3, "people": 200}, "Adaptation hurt."),
        ({"gain": 3, "people": 200, "seeds": [0]}, "Nothing can be told apart with one seed."),
        ({"variants": ["LR"]}, "One variant has results."),
        ({"unlabelled": "B"}, "The target cannot be scored: it lacks labels."),
        ({"states": ("unfinished",)}, "No configuration is complete yet."),
    ],
)
def test_the_headline_says_what_the_evidence_bears(run_of, keys, headline):
    found = overview(run_of(**BASELINES | keys))
    assert found["headline"] == headline
    assert ("beat chance" in found["detail"]) == (keys.get("signal") == 0)
    assert ("One seed" in dict(found["flags"])) == (keys.get("seeds") == [0])


def test_the_first_screen_gives_the_choice_and_the_oracle(run_of):
    run = run_of(variants=["ADN-T", "AD2A"], gain=1, transfers=["pooled"], folds=2, points=4)
    [line], table = overview(run)["lines"], run.results.configurations
    assert line.score.value == pytest.approx(table.loc[table["best"], "target_auc"].mean())
    assert line.oracle == pytest.approx(table.groupby("fold")["target_auc"].max().mean())
    assert line.gain.value == run.summary.variants.set_index("variant").loc["AD2A", "auc_diff"]
    assert "Synthetic data" in dict(overview(run)["flags"])
    # Folds are drawn together only where they all have the point.
    points = run.points[run.points["variant"] == "AD2A"].dropna(subset="auc")
    apart = points[points["fold"] != ALL_FOLDS].groupby(["alpha", "beta"])["auc"].agg(["mean", "size"])
    together = points[points["fold"] == ALL_FOLDS].set_index(["alpha", "beta"])["auc"]
    assert apart["size"].min() == 1
    assert together.to_dict() == pytest.approx(apart.loc[apart["size"] == 2, "mean"].to_dict())


@pytest.mark.parametrize(("splits", "recommends"), [(["scan", "patient"], [False, True]), (["scan"], [True])])
def test_a_leaky_split_recommends_only_when_alone(run_of, splits, recommends):
    found = overview(run_of(**BASELINES, splits=splits, visits_each=2, synthetic=False))
    assert [line.recommends for line in found["lines"]] == recommends
    assert list(dict(found["flags"])) == ["Leaky splits"]


@pytest.mark.parametrize(("seeds", "share"), [({0, 1, 2}, "all its 3 trials"), ({1}, "1 of its 3 trials")])
def test_the_first_screen_counts_the_trials_that_collapsed(run_of, seeds, share):
    folder = run_of(variants=["LR"], seeds=[0, 1, 2]).results
    for trial, record in folder.records.items():
        for own in folder.scores[trial].scores.values():
            own["collapsed"] = float(record.seed in seeds)
        folder.folder.write_scores(trial, folder.scores[trial])
    results = Results(folder.folder.path)
    [line] = overview(Run(results, summarise(results)))["lines"]
    assert f"one class for everyone in {share}," in " ".join(line.cautions)


def test_every_built_in_variant_and_parameter_is_explained_before_any_trial(run_of):
    study = {"variants": list(VARIANTS), "transfers": ["A + B -> C"], "model": {"channels": [8]}}
    entries = glossary(run_of(states=(), **study))["variants"]
    assert [entry.name for entry in entries] == list(VARIANTS)
    assert all(len(entry.meaning) > 30 and "{" not in entry.meaning for entry in entries)
    assert all(own.meaning for variant in VARIANTS.values() for own in parameters_of(variant).values())


def test_a_run_whose_driver_is_gone_is_not_called_running(run_of):
    run = run_of(**BASELINES, progress="running")
    run.results.progress.updated -= 3600
    assert "Interrupted" in dict(overview(run)["flags"])


def test_the_page_names_no_subject_path_or_host(run_of, tmp_path):
    page = html_of(run_of(states=("complete", "failed"), points=2, progress="stopped"))
    assert SECRET in (tmp_path / "cohort.json").read_text()
    assert SECRET not in page and str(tmp_path) not in page
    assert "OSError" in page


@pytest.mark.parametrize(
    ("reason", "shown"),
    [
        ("KeyError: '002_S_0413'", "KeyError"),
        ("out of memory: on node17", "out of memory"),
        ("diverged in epoch 12: its outputs are not finite", "diverged in epoch 12"),
        (r"C:\Users\someone\scan.nii is damaged", "an error"),
        ("Smith: no such subject", "an error"),
    ],
)
def test_only_the_kind_of_a_failure_is_shown(reason, shown):
    assert kind_of_failure(reason) == shown


def test_a_class_mean_of_a_few_people_is_withheld_however_many_scans_they_have(run_of):
    [found] = attention(run_of(variants=["ADN-T"], people=10, visits_each=6, seeds=[0]))["maps"]
    assert {(own["role"], own["cells"] is None) for own in found["means"]} == {("test", False), ("val", True)}
    assert not found["collapsed"]


def test_a_run_with_no_trial_has_a_page(run_of):
    soup = BeautifulSoup(html_of(run_of(states=())), "html.parser")
    assert soup.h1.text == "No configuration is complete yet."


def test_a_pruned_configuration_has_no_final_score(run_of):
    run = run_of(variants=["AD2A"])
    pruned = run.points[run.points["state"] == "pruned"].set_index("config")
    assert len(pruned) and pruned[[*metrics.METRICS, "source_auc", "auc_low"]].isna().all(axis=None)
    early = run.results.configurations.set_index("config")["early_target_auc"].dropna()
    assert pruned["early_auc"].to_dict() == pytest.approx(early.to_dict())


def test_one_axis_at_a_time_gives_two_slices_and_no_fit(run_of):
    grid = {"alpha": [0, 0.1, 1], "beta": [0, 0.1, 1], "points": "axes"}
    run = run_of(command="ablate", variants=["AD2A"], ablate=grid, seeds=[0])
    lines = [(line["held"], list(run.points.loc[line["points"], line["parameter"]])) for line in slices(run)]
    assert lines == [("β = 0", [0, 0.1, 1]), ("α = 0", [0, 0.1, 1])]
    layer = surface(run)["lanes"][0]["layers"][0]["auc"]
    assert np.isfinite(layer["measured"]).sum() == 5 and "fitted" not in layer


def test_fine_tuned_models_are_no_oracle_for_one_without_target_labels(run_of):
    keys = {"variants": ["ADN-T"], "ablate": {"finetune": [0, 0.4]}, "transfers": ["pooled"], "folds": 2}
    run = run_of(command="ablate", people=200, **keys)
    found = overview(run)
    assert found["lines"][0].oracle == pytest.approx(found["lines"][0].score.value)
    assert "Target labels used" in dict(found["flags"])
    assert run.points.loc[run.points["oracle"], "finetune"].tolist() == [0, 0, 0]


def test_the_methods_follow_the_study(run_of):
    text = methods(
        run_of(variants=["ADN-T", "AD2A"], search={"alpha": {"low": 0.01, "high": 1.0, "log": True}})
    )["text"]
    for part in (
        "80 synthetic scans",
        "AD vs CN (A → B)",
        "8 epochs",
        "0.01 to 1 on a log scale",
        "3 pruned",
    ):
        assert part in text


def test_zero_has_its_own_place_on_a_log_axis():
    alpha, scans = Axis.of("alpha", [0, 0.01, 0.1], None), Axis.of("target_scans", [0, 10, 100], None)
    assert alpha.place([0.01, 0.1]).tolist() == [-2, -1] and alpha.place(0) < -2
    assert scans.data()["labels"] == ["10", "100", "all"] and scans.place(0) > 2


@pytest.mark.parametrize("decimals", [0, 1, 6])
def test_the_area_under_the_roc_curve_is_the_auc(decimals):
    rng = np.random.default_rng(decimals)
    labels = rng.integers(2, size=400)
    scores = (rng.normal(size=400) - labels).round(decimals)
    area = np.trapezoid(roc(labels == 0, scores), RATES)
    assert area == pytest.approx(metrics.auc(labels, np.c_[scores, -scores]), abs=0.005)


def test_calibrated_scores_lie_on_the_diagonal():
    scores, draws = np.random.default_rng(0).random((2, 20_000))
    predicted, observed = calibration(draws < scores, scores, 10)
    np.testing.assert_allclose(predicted, observed, atol=0.03)
    assert [own.tolist() for own in calibration(np.array([True, False]), np.ones(2), 5)] == [[1], [0.5]]


def test_importance_finds_the_parameter_that_matters_and_none_in_noise():
    rng = np.random.default_rng(0)
    places, noise = rng.random((200, 2)), rng.normal(size=200)
    idle, active = importance(places, 10 * places[:, 1] + noise)
    assert active > 0.7 and idle < 0.1
    assert importance(places, noise).sum() < 0.05


def test_tsne_keeps_two_clusters_apart_and_survives_a_collapsed_model():
    sides = np.arange(12) % 2
    points = tsne(np.random.default_rng(0).normal(size=(12, 4)) + 20 * sides[:, None])
    distances = np.linalg.norm(points[:, None] - points, axis=-1) + np.diag(np.full(12, np.inf))
    assert np.array_equal(sides[distances.argmin(1)], sides)
    assert np.isfinite(tsne(np.zeros((12, 4)))).all()


def test_separability_sees_a_shift_and_not_who_people_are():
    rng = np.random.default_rng(0)
    people = np.repeat(np.arange(80), 3)
    sides, values = (people >= 30).astype(int), rng.normal(size=(80, 64))[people]
    same, apart = (separability(values + shift * sides[:, None], sides, people) for shift in (0, 1))
    assert same["low"] < 0.5 < same["high"] and apart["low"] > 0.8


def test_json_keeps_small_numbers_and_cannot_end_its_script():
    table = pd.DataFrame({"rate": [1.25e-9, np.nan, 12345678.0], "name": ["</script>", "<!--", None]})
    text = to_json({"table": table, "one": np.float32(0.1), "far": float("inf")})
    columns = {"rate": [1.25e-9, None, 12345678], "name": ["</script>", "<!--", None]}
    assert "<" not in text
    assert json.loads(text) == {"table": {"$columns": columns}, "one": 0.1, "far": None}
