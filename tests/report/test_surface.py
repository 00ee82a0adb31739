"""From a run's records to the fitted surface."""

import shutil

import numpy as np
import pytest

from ad2a.report.page.points import ALL_FOLDS
from ad2a.report.page.run import Run
from ad2a.report.page.stages import score_names, stage_scores
from ad2a.report.page.surface import surface
from ad2a.report.summary import summarise
from ad2a.runs.results import Results
from tests.helpers.fake_runs import fake_run

GRID = {"variants": ["AD2A"], "search": {"alpha": [0, 0.05, 0.5], "beta": [0.01, 0.1, 1]}}


def opened(path):
    results = Results(path)
    return Run(results, summarise(results))


def layers_of(run):
    return {lane["fold"]: lane["layers"][0] for lane in surface(run)["lanes"] if lane["variant"] == "AD2A"}


def test_the_stages_hold_each_seeds_early_and_final_scores(tmp_path):
    run = opened(fake_run(tmp_path, **GRID, states=("complete", "pruned", "failed", "unfinished"), points=8))
    early, final = stage_scores(run.results, run.points)[score_names(run.results).index("auc")]
    np.testing.assert_allclose(early.mean(1), run.points["early_auc"])
    trials = run.results.trials.pivot(index="config", columns="seed", values="target_auc")
    np.testing.assert_allclose(final, trials.loc[run.points["config"]])


def test_the_fit_fills_the_grid_keeps_what_was_measured_and_leaves_failures_blank(tmp_path):
    run = opened(fake_run(tmp_path, **GRID, states=("complete", "pruned", "pruned", "failed"), points=7))
    for name in score_names(run.results):
        measured, fitted, band = (layers_of(run)[0][name][key] for key in ("measured", "fitted", "band"))
        known = np.isfinite(measured)
        assert known.sum() == 2 and np.isnan(fitted).sum() == 1
        np.testing.assert_allclose(fitted[known], measured[known], atol=1e-4)
        assert np.array_equal(band == 0, known) and np.nanmax(fitted) <= 1


def test_folds_are_fitted_apart_and_then_averaged(tmp_path):
    layers = layers_of(opened(fake_run(tmp_path, **GRID, folds=2, transfers=["pooled"])))
    each = [layers[fold]["auc"]["fitted"] for fold in (0, 1)]
    np.testing.assert_allclose(layers[ALL_FOLDS]["auc"]["fitted"], np.mean(each, axis=0), atol=1e-4)


def test_without_target_labels_the_source_score_is_fitted(tmp_path):
    [layers] = layers_of(opened(fake_run(tmp_path, **GRID, unlabelled="B"))).values()
    assert list(layers) == ["source_auc"] and np.isfinite(layers["source_auc"]["fitted"]).all()


@pytest.mark.parametrize(
    "keys", [{"points": 2}, {"points": 9, "states": ("complete",)}, {"states": ("pruned",)}]
)
def test_nothing_is_fitted_to_too_few_points_or_to_a_full_grid(tmp_path, keys):
    [layers] = layers_of(opened(fake_run(tmp_path, **GRID, **keys))).values()
    assert layers and not any("fitted" in own for own in layers.values())


def test_a_regression_is_fitted_in_its_own_unit(regressed, tmp_path):
    path = shutil.copytree(regressed.folder.path, tmp_path / "run")
    [(config, error)] = regressed.configurations.query("alpha == 1 and beta == 1")[
        ["config", "target_mae"]
    ].values
    for file in (path / "trials").glob(f"{config}-*"):
        file.unlink()
    layer = layers_of(opened(path))[0]["mae"]
    assert np.isnan(layer["measured"][1, 1]) and layer["band"][1, 1] > 0
    assert error > 1 and layer["fitted"][1, 1] == pytest.approx(error, rel=0.1)


def test_any_two_of_three_parameters_have_a_fit(tmp_path):
    space = GRID["search"] | {"learning_rate": {"low": 1e-4, "high": 1e-2, "log": True}}
    found = surface(opened(fake_run(tmp_path, variants=["AD2A"], search=space)))
    assert found["planes"]["AD2A"] == [
        ["alpha", "beta"],
        ["alpha", "learning_rate"],
        ["beta", "learning_rate"],
    ]
    shapes = [layers["auc"]["fitted"].shape for layers in found["lanes"][0]["layers"]]
    assert shapes == [(3, 3), (17, 3), (17, 3)]
