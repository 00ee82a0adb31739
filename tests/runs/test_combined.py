"""`select = "ensemble"` and `"average"`, from the queue to the exported model."""

import dataclasses
import io
import shutil

import numpy as np
import pandas as pd
import pytest
from rich.console import Console
from scipy.special import softmax

from ablations.grid import ablation
from ad2a.cohort.loading import load_cohort
from ad2a.evaluation import metrics
from ad2a.evaluation.combinations import largest_group
from ad2a.inference.from_run import weights_of
from ad2a.inference.model import Choice, load_model
from ad2a.inference.predict import predict
from ad2a.report.page.methods import methods
from ad2a.report.page.run import Run
from ad2a.report.publish import publish
from ad2a.report.summary import summarise
from ad2a.runs.results import Results
from ad2a.runs.status import status
from ad2a.trials.job import Average, Outcome
from ad2a.trials.worker import perform
from search.driver import search
from tests.helpers import runs
from tests.helpers.jobs import recording
from tests.inference.test_ensembles import rewrite
from tests.search.choosing.test_search import permuted


def study(tiny, select, beta=(0, 0.1, 1), **changes):
    space = {"select": select, "sampler": "grid", "pruner": "none", "alpha": [0.5], "beta": list(beta)}
    keys = {"variants": ["ADN-T", "AD2A", "Voxels"], "seeds": [0, 1], "train": {"epochs": 2}} | changes
    return runs.study(tiny, search=space | {"C": [0.01, 1]}, **keys)


@pytest.fixture(scope="module")
def averaged(tiny, tmp_path_factory):
    return runs.serially(search(study(tiny, "average")), tmp_path_factory.mktemp("combined") / "run")


@pytest.fixture
def copy(averaged, tmp_path):
    return shutil.copytree(averaged.folder.path.parent, tmp_path / "copy") / "run"


def again(study, out):
    jobs = []
    return runs.serially(search(study), out, work=recording(jobs)), jobs


def chosen(results, variant="AD2A"):
    return results.chosen[results.study.all_settings()[0], variant]


def shown(renderable):
    Console(file=(text := io.StringIO()), width=300).print(renderable)
    return text.getvalue()


def test_the_largest_group_wins_and_then_the_one_with_the_best():
    shared = {"a": "x", "b": "y", "c": "y", "d": "x", "e": "y", "f": "", "g": ""}
    assert largest_group("abcde", shared) == ["b", "c", "e"]
    assert largest_group("bacd", shared) == ["b", "c"]
    assert largest_group("fg", shared) == []


def test_an_average_has_the_mean_weights_and_statistics_of_its_own(averaged):
    config = chosen(averaged)
    members = averaged.members(config)
    assert len(members) == 3
    mean = weights_of(averaged, f"{config}-1")
    each = [weights_of(averaged, f"{own}-1") for own in members]
    same = {
        name: np.allclose(mean[name], np.mean([own[name] for own in each], 0), atol=1e-6) for name in mean
    }
    assert all(same[name] for name in mean if name.endswith(("weight", "bias")))
    assert {same[name] for name in mean if name.endswith("var")} == {False}
    # Neither one configuration nor a baseline has anything to average.
    for variant in ("ADN-T", "Voxels"):
        assert (
            chosen(averaged, variant)
            == averaged.choose("source_auc")[averaged.study.all_settings()[0], variant]
        )
    assert not averaged.damage and not averaged.unmade


@pytest.mark.parametrize("select", ["ensemble", "average"])
def test_the_report_and_the_model_are_of_the_combination(tiny, copy, select):
    _, jobs = again(study(tiny, select), copy)
    assert not jobs
    results = publish(copy)
    config, summary = chosen(results), summarise(results)
    seeds = [results.predictions(f"{config}-{seed}") for seed in (0, 1)]
    auc = np.mean([metrics.auc(own.labels, own.probabilities) for own in seeds])
    row = summary.variants.set_index("variant").loc["AD2A"]
    assert row["auc"] == pytest.approx(auc) and row["combined"] == row["configurations"] == 3
    assert row["alpha"] == 0.5 and np.isnan(row["beta"])
    assert summary.effects.set_index("effect").loc["adaptation", "auc_diff"] == pytest.approx(row["auc_diff"])
    picks = results.picks.query("variant == 'AD2A'").set_index("selector")
    assert picks.loc[select, "regret"] == pytest.approx(row["oracle_auc"] - auc)
    assert results.trials.query("variant == 'AD2A'")["selected"].all() and config not in set(
        results.trials["config"]
    )
    assert config in set(pd.read_csv(results.folder.csv("combined")).query("selected")["config"])
    assert f"{config}-0" in set(pd.read_csv(results.folder.csv("predictions"))["trial"])
    words = {"ensemble": "the mean, in log odds, of those of 2 to 3", "average": "the mean weights of 3"}
    assert words[select] in methods(Run(results, summary))["text"]

    model = load_model(copy, Choice(variant="AD2A", calibration="none"))
    assert len(model.card.members) == {"ensemble": 6, "average": 2}[select]
    found = predict(
        model, runs.edited(tiny, copy.parent / "new.csv", lambda own: own.iloc[seeds[0].rows[:3]])
    )
    expected = softmax(np.log([own.probabilities[:3] for own in seeds]).mean(0), axis=1)
    np.testing.assert_allclose(found["p_AD"], expected[:, 0], atol=1e-3)

    follow = ablation(study(tiny, "source_auc"), copy)
    assert f"The search's {select} has no one set of values" in follow.notes[-1]
    (planned,) = follow.lanes(results.folder, False)[1].planned
    assert planned.key == picks.loc["source_auc", "config"]


def test_a_flat_configuration_is_no_member(averaged, copy):
    flat, *others = averaged.members(chosen(averaged))
    results = rewrite(copy, lambda _, own: own * 0 + 0.5, [f"{flat}-0", f"{flat}-1"])
    assert [list(own.members) for own in results.combinations.values() if own.variant == "AD2A"] == [
        others
    ] * 2


@pytest.mark.parametrize("kind", ["scores", "inspection", "checkpoint"])
def test_a_lost_average_is_named_and_made_again(tiny, averaged, copy, kind):
    record = averaged.derived[f"{chosen(averaged)}-0"]
    getattr(Results(copy).folder, kind)(
        record.stages[-1] if kind == "checkpoint" else record.trial
    ).write_text("")
    assert chosen(Results(copy)) == averaged.members(record.config)[0]
    assert "average of weights is missing for AD2A" in shown(status(copy))
    assert "is missing" in str(load_model(copy, Choice(variant="AD2A")).card.warnings)
    results, jobs = again(averaged.study, copy)
    assert [type(job) for job in jobs] == [Average] and "missing" not in shown(status(copy))
    assert runs.all_probabilities(results) == runs.all_probabilities(averaged)


def test_an_extension_keeps_what_holds_and_replaces_the_rest(tiny, averaged, copy):
    results, jobs = again(study(tiny, "average", seeds=[0, 1, 2]), copy)
    assert [job.stage.recipe.seed for job in jobs if isinstance(job, Average)] == [2]
    longer = study(tiny, "average", seeds=[0, 1, 2], train={"epochs": 3})
    after, jobs = again(longer, copy)
    assert sum(isinstance(job, Average) for job in jobs) == 3 and len(after.folder.averages()) == 3 * 3
    trial = f"{chosen(after)}-0"
    assert (after.predictions(trial).probabilities != results.predictions(trial).probabilities).any()


def test_an_average_that_fails_costs_no_trial(tiny, averaged, copy):
    Results(copy).folder.scores(f"{chosen(averaged)}-0").unlink()
    outcomes = [Outcome("memory", "out of memory"), Outcome("lost")]
    results = runs.serially(search(averaged.study), copy, work=lambda *_: outcomes.pop())
    assert not outcomes and results.progress.state == "finished" and len(results.unmade) == 1
    assert "An average of weights could not be made (out of memory)" in results.progress.message


def test_no_test_label_reaches_a_combination(averaged, tmp_path):
    cohort = load_cohort(averaged.study, tmp_path)
    labels = permuted(cohort.scans["label"], next(iter(cohort.splits.values())).rows("test"))
    other = dataclasses.replace(cohort, scans=cohort.scans.assign(label=labels))
    shuffled = runs.serially(search(averaged.study), tmp_path / "run", other, perform)
    assert shuffled.combined == averaged.combined and len(shuffled.combined) == 3
    assert runs.all_probabilities(shuffled) == runs.all_probabilities(averaged)
    assert all(shuffled.choose(how) == averaged.choose(how) for how in ("ensemble", "average"))
    assert not shuffled.combined_trials["target_auc"].equals(averaged.combined_trials["target_auc"])
