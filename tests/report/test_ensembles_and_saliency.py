"""The ensemble of seeds and its saliency, in the report of a real run."""

import dataclasses
import io
import shutil

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

from ablations.grid import ablation
from ad2a.cohort.loading import load_cohort
from ad2a.data.synth import synthesise
from ad2a.inference.model import Choice, load_model
from ad2a.inference.saliency import class_means
from ad2a.report.page.methods import methods
from ad2a.report.page.run import Run
from ad2a.report.page.saliency import saliency
from ad2a.report.summary import summarise
from ad2a.report.terminal import print_summary
from ad2a.runs.results import Results
from ad2a.runs.saliency import wanted_maps
from ad2a.trials.job import Saliency
from search import driver
from search.running.in_process import InProcess
from tests.helpers import runs
from tests.helpers.browser import Reader
from tests.helpers.fake_runs import fake_run
from tests.helpers.jobs import recording
from tests.inference.test_ensembles import rewrite
from tests.search.choosing.test_search import permuted
from tests.test_cli import invoke


def reported(study, out, cohort=None):
    jobs = []
    results = driver.run(ablation(study), out, cohort=cohort, executor=InProcess(recording(jobs))).results
    return results, [job for job in jobs if isinstance(job, Saliency)]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reported")
    manifest = synthesise(folder / "cohort", subjects=32, domains=2, resolution=16, classes=("CN", "AD"))
    study = runs.study(manifest, variants=["ADN-T"], seeds=[0, 1], train={"epochs": 3})
    return reported(study, folder / "run")[0]


@pytest.fixture
def copy(results, tmp_path):
    return shutil.copytree(results.folder.path.parent, tmp_path / "copy") / "run"


def text(results):
    return methods(Run(results, summarise(results)))["text"]


@pytest.mark.parametrize("options", [{}, {"threshold": "sensitivity=0.9", "calibration": "none"}])
def test_the_summary_scores_the_model_that_export_gives(copy, options):
    shown = invoke("report", copy, *(f"--{name}={value}" for name, value in options.items()))
    assert "  ensemble" in shown.output
    card = load_model(copy, Choice(**options)).card
    (row,) = pd.read_csv(copy / "tables" / "ensembles.csv").to_dict("records")
    test = card.scores["test"]
    expected = [test.auc, test.balanced_accuracy, test.sensitivity, test.calibration_error, card.threshold, 2]
    names = ["auc", "bacc", "sen", "calibration_error", "threshold", "members"]
    assert [row[name] for name in names] == pytest.approx(expected, abs=1e-4)
    assert row["threshold_rule"] == card.threshold_rule and row["auc_low"] < row["auc"] <= row["auc_high"]
    assert pd.read_csv(copy / "summary.csv")["ensemble_bacc_low"].item() == row["bacc_low"]
    said = "set for a sensitivity of 0.9" if options else "after Platt scaling"
    assert said in (copy / "report.html").read_text()


def test_a_bad_threshold_is_refused_and_leaves_the_tables(copy):
    before = (copy / "summary.csv").read_bytes()
    assert invoke("report", copy, "--threshold=best").exit_code == 2
    assert (copy / "summary.csv").read_bytes() == before


def test_a_variant_that_learnt_nothing_has_no_ensemble(copy):
    flat = rewrite(copy, lambda _, own: own * 0 + 0.5)
    summary, out = summarise(flat), io.StringIO()
    print_summary(flat, summary, Console(file=out))
    assert summary.ensembles.empty and summary.variants["ensemble_auc"].isna().all()
    assert "ensemble" not in out.getvalue().partition("Tables")[0] + text(flat) and not list(
        wanted_maps(flat)
    )


def test_the_stored_means_are_those_of_the_exported_model(results, tmp_path):
    (maps,) = wanted_maps(results)
    stored, classes = results.folder.read_inspection(maps.name), results.study.all_settings()[0].classes
    scans = pd.concat(results.cohort.iloc[rows].assign(label=classes[at]) for at, rows in maps.scans.items())
    scans[["path", "subject", "domain", "label"]].to_csv(tmp_path / "scans.csv", index=False)
    means = class_means(results.folder.path, tmp_path / "scans.csv")
    for called in maps.scans:
        ours, theirs = stored[f"map/{called}"] * stored[f"peak/{called}"], means[classes[called]]
        assert np.linalg.norm(ours - theirs.evidence) < 0.35 * np.linalg.norm(theirs.evidence)
        assert stored[f"agreement/{called}"][0] == pytest.approx(theirs.agreement, abs=0.1)
    assert "integrated gradients" in text(results)


def test_lost_maps_cost_no_report_and_are_made_again(results, copy):
    assert not reported(results.study, copy)[1]
    (path,) = Results(copy).folder.saliency()
    content = path.read_bytes()
    path.write_text("")
    lost = Results(copy)
    assert not saliency(Run(lost, summarise(lost)))["maps"] and "integrated" not in text(lost)
    assert len(reported(results.study, copy)[1]) == 1 and path.read_bytes() == content


def test_no_test_label_reaches_the_maps_or_the_threshold(results, tmp_path):
    cohort = load_cohort(results.study, tmp_path)
    labels = permuted(cohort.scans["label"], next(iter(cohort.splits.values())).rows("test"))
    cohort = dataclasses.replace(cohort, scans=cohort.scans.assign(label=labels))
    shuffled, _ = reported(results.study, tmp_path / "run", cohort)
    (first,), (second,) = results.folder.saliency(), shuffled.folder.saliency()
    assert first.name == second.name and first.read_bytes() == second.read_bytes()
    true, other = summarise(results).ensembles, summarise(shuffled).ensembles
    assert true["threshold"].equals(other["threshold"]) and not true["auc"].equals(other["auc"])


def test_no_mean_is_of_few_people_however_many_scans_they_have(tmp_path):
    few = Results(fake_run(tmp_path / "few", variants=["ADN"], people=12, visits_each=4, signal=6))
    assert not list(wanted_maps(few))
    many = Results(fake_run(tmp_path / "many", people=60, visits_each=2))
    (maps,) = wanted_maps(many)  # a second variant's would cost too much of so short a run
    assert [many.cohort["person"].iloc[rows].nunique() for rows in maps.scans.values()] == [12, 12]


def test_the_page_draws_the_maps_with_the_seeds_agreement(browser, results):
    reader = Reader(browser, results.folder.path)
    (maps,) = wanted_maps(results)
    stored = results.folder.read_inspection(maps.name)
    drawn = [np.abs(own["z"]).max() for own in reader.traces("saliency-maps") if own.get("name")]
    per_ml = 1000 / results.info.frame.grid.spacing.prod()
    assert max(drawn) == pytest.approx(max(stored[f"peak/{at}"][0] for at in maps.scans) * per_ml, rel=1e-3)
    agreement = f"r = {stored[f'agreement/{next(iter(maps.scans))}'][0]:.2f}".replace("-", "−")
    assert agreement in reader.look("saliency-maps").inner_text()
    assert "agreement: r = " in reader.look("attention-maps").inner_text()
    auc = summarise(results).ensembles["auc"].item()
    assert f"{auc:.3f}" in reader.look("variants-ensembles").inner_text()
    assert f"ensemble {auc:.3f}" in reader.page.locator("#overview").inner_text()
