"""The primary variant, gains worth having, and the mean over settings."""

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from ablations.grid import ablation
from ad2a.errors import InputError
from ad2a.evaluation.comparisons import difference, measure_over
from ad2a.evaluation.statistics import holm
from ad2a.report import verdicts
from ad2a.report.groups import groups_of
from ad2a.report.page import write_page
from ad2a.report.page.methods import methods
from ad2a.report.page.run import Run
from ad2a.report.summary import summarise
from ad2a.runs.results import Results
from ad2a.study_file import load_study
from ad2a.tasks import CLASSIFICATION, REGRESSION
from tests.helpers import runs
from tests.helpers.fake_runs import fake_run
from tests.helpers.planted import cohort, plant, reported

pytestmark = pytest.mark.filterwarnings("error")


def test_only_the_primary_variants_pairs_are_its_family(tmp_path):
    def skill(name, _):
        return 1 + 0.5 * (name == "AD2A")

    keys = {"transfers": ["A -> B", "B -> A"], "primary": "ad²a"}
    summary, text = reported(plant(tmp_path, cohort(), skill, named_before="AD2A", **keys))
    ours = summary.pairs[summary.pairs.primary == verdicts.BEFORE]
    assert set(ours.variant) == {"AD2A"} and len(ours) == 6 and len(summary.pairs) == 12
    np.testing.assert_allclose(ours.p_holm_run, holm(ours.p))
    assert (ours.p_holm_run < holm(summary.pairs.p)[ours.index]).all()
    assert summary.over_settings.other.tolist() == ["ADN", "ADN-T", "AD2A-S"]
    assert "AD2A is better than ADN, ADN-T, AD2A-S." in text and "Mean over 2 settings" in text
    for shown in (
        text,
        *((tmp_path / f"tables/{name}").read_text() for name in ("pairs.md", "variants.tex")),
    ):
        assert "was named before training" in shown and "afterwards" not in shown


def test_a_primary_variant_that_is_a_control_comes_first_and_changes_no_gain(tmp_path):
    plain, named = (
        reported(plant(tmp_path / str(name), cohort(people=20), variants=["ADN-T", "AD2A"], primary=name))
        for name in (None, "ADN-T")
    )
    pd.testing.assert_frame_equal(plain[0].variants, named[0].variants)
    assert named[0].pairs.auc_diff[0] == pytest.approx(-plain[0].pairs.auc_diff[0])
    assert "ADN-T, was named afterwards" in named[1] and "primary variant" not in plain[1]


def test_a_name_counts_as_early_only_if_no_result_could_have_suggested_it(tiny, tmp_path):
    def named(out, primary, source=None, **keys):
        keys = {"variants": ["Covariates", "Voxels"], "covariates": ["age"], "primary": primary} | keys
        experiment = ablation(runs.study(tiny, **keys), source and tmp_path / source)
        return verdicts.when_named(runs.serially(experiment, tmp_path / out).info)

    assert named("first", "Voxels") == named("first", "Voxels", seeds=[0, 1]) == verdicts.BEFORE
    assert named("reused", "Voxels", "first") == verdicts.BEFORE
    assert named("renamed", "Covariates", "first") == verdicts.AFTERWARDS
    for _ in range(2):
        assert named("first", "Covariates", seeds=[0, 1], worthwhile=0.1) == verdicts.AFTERWARDS
    assert (named("late", None), named("late", "Voxels")) == ("", verdicts.AFTERWARDS)

    untrained = ablation(runs.study(tiny, variants=["Voxels"]))
    runs.open_queue(untrained, tmp_path / "untrained")
    assert named("untrained", "Voxels", variants=["Voxels"], covariates=[]) == verdicts.BEFORE


def test_a_variant_that_is_edited_after_its_results_was_not_named_before(tiny, tmp_path):
    found = []
    for attention in (False, True):
        keys = {"variants": ["Ours"], "primary": "Ours", "variant": {"Ours": {"attention": attention}}}
        study = runs.study(tiny, train={"epochs": 1, "pretrain_epochs": 0}, **keys)
        found.append(verdicts.when_named(runs.serially(ablation(study), tmp_path / "run").info))
    assert found == [verdicts.BEFORE, verdicts.AFTERWARDS]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"primary": "DANN"}, "not among variants"),
        ({"primary": "AD2B"}, "Did you mean"),
        ({"worthwhile": 2}, "such as 0.02"),
        ({"worthwhile": 0}, "greater than 0"),
        ({"worthwhile": 1, "tasks": ["regress age", "regress mmse"]}, "age and mmse do not share"),
    ],
)
def test_a_mistaken_key_is_refused(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        load_study(runs.study_file(tmp_path, "manifest.csv", **keys))


@pytest.mark.parametrize("kind", [CLASSIFICATION, REGRESSION])
def test_a_verdict_reads_the_interval_in_the_direction_of_better(kind):
    gains = {
        verdicts.GAIN: (0.01, 0.05, 0.01),
        verdicts.SMALL_GAIN: (0.005, 0.015, 0.01),
        verdicts.LOSS: (-0.05, -0.01, 0.01),
        verdicts.NO_GAIN: (-0.10, 0.019, 0.5),
        verdicts.NOISE: (-0.019, 0.021, 0.5),
        "": (np.nan,) * 3,
    }
    table = pd.DataFrame(gains.values(), columns=["low", "high", "p"])
    low, high = np.sort(kind.sign * table[["low", "high"]].to_numpy()).T
    ends = {"": (low + high) / 2, "_low": low, "_high": high}
    table = table.assign(**{f"{kind.headline}_diff{end}": own for end, own in ends.items()})
    table[f"worthwhile_{kind.headline}"] = 0.02
    assert verdicts.judged(table, "p", kind, 3).verdict.tolist() == list(gains)
    assert set(verdicts.judged(table, "p", kind, 1).verdict) == {verdicts.UNKNOWN, ""}


def test_equal_variants_on_many_people_show_no_gain_worth_having(tmp_path):
    keys = {"variants": ["ADN-T", "AD2A"], "seeds": list(range(5))}
    summary, text = reported(plant(tmp_path / "usual", cohort(people=600), **keys))
    assert summary.pairs[["verdict", "worthwhile_auc"]].to_numpy().tolist() == [[verdicts.NO_GAIN, 0.02]]
    for shown in (text, (tmp_path / "usual/tables/pairs.tex").read_text()):
        assert verdicts.NO_GAIN in shown and "as much as 0.02 in AUC" in shown and "told" not in shown
    strict = summarise(plant(tmp_path / "strict", cohort(people=600), worthwhile=0.0001, **keys))
    assert strict.pairs.verdict.tolist() == [verdicts.NOISE]


def test_a_regressions_gain_is_measured_against_a_constant_guess(regressed):
    rows = summarise(regressed).variants.dropna(subset="p")
    assert len(rows)
    np.testing.assert_allclose(rows.worthwhile_mae, 0.04 * rows.constant)


def test_a_copy_of_a_setting_adds_nothing_and_new_people_do(tmp_path):
    keys = {"transfers": ["A -> B", "A -> C"], "variants": ["ADN-T", "AD2A"]}
    first, second = groups_of(plant(tmp_path, cohort("ABC"), **keys))

    def over(*groups):
        row = [difference(own.selected["AD2A"], own.selected["ADN-T"]) for own in groups]
        return measure_over([own.evaluator for own in groups], [row])

    np.testing.assert_allclose(over(first, first, first).margin(), first.compared.margin())
    np.testing.assert_allclose(over(first, second).value, (first.compared.value + second.compared.value) / 2)
    apart = (first.compared.people_variance + second.compared.people_variance) / 4
    np.testing.assert_allclose(over(first, second).people_variance, apart, rtol=0.25)


def test_a_mean_keeps_leaky_splits_apart_and_skips_settings_without_a_result(tmp_path):
    def state(record):
        return "failed" if (record.variant, record.setting.transfer) == ("ADN", "A -> C") else "complete"

    scans = cohort("ABCD", people=20)
    scans.loc[scans.domain == "D", "label"] = ""
    keys = {"transfers": ["A -> B", "A -> C", "A -> D", "pooled"], "splits": ["patient", "scan"]}
    summary, _ = reported(plant(tmp_path, scans, state=state, variants=["ADN", "ADN-T", "AD2A"], **keys))
    key = ["split", "leaky", "variant", "other"]
    each = summary.pairs.groupby(key, sort=False).auc_diff
    found = summary.over_settings.set_index(key)
    np.testing.assert_allclose(found.auc_diff, each.mean()[found.index])
    assert (
        found.settings.tolist() == [2, 2, 3] * 2 and summary.means.variant.tolist() == ["ADN-T", "AD2A"] * 2
    )
    assert "scan (leaky)" in (tmp_path / "tables/over_settings.md").read_text()


def page_of(path, **keys):
    results = Results(
        fake_run(path, variants=["LR", "CORAL", "TCA"], points=1, seeds=[0, 1, 2, 3, 4], **keys)
    )
    summary = summarise(results)
    page = BeautifulSoup(write_page(results, summary).read_text(), "html.parser")
    return page, summary, methods(Run(results, summary))["text"]


def test_the_page_leads_with_the_primary_variant_and_says_when_it_was_named(tmp_path):
    page, summary, text = page_of(tmp_path, primary="LR", transfers=["A -> B", "B -> A"], people=100, gain=4)
    assert page.h1.text == "Over 2 settings, LR is worse than 2 of 2 other variants."
    assert "LR, was named afterwards" in page.select_one(".flags").text
    assert "was named afterwards" in text and "over its 4 comparisons" in text and "they share once" in text
    assert [len(page.select(f"#{name} tbody tr")) for name in ("over-settings", "primary", "paper")] == [
        2,
        4,
        3,
    ]
    best = summary.variants.groupby("transfer").auc.max()
    assert {f"{100 * own:.1f}" for own in best} <= {own.text for own in page.select("#paper b")}


def test_the_page_says_that_no_gain_is_worth_having(tmp_path):
    page, _, text = page_of(tmp_path, worthwhile=0.2)
    assert page.h1.text == "Adaptation has no gain worth having." and "as much as 0.2 in AUC" in text
    assert page.select_one(".verdict").text.endswith("No gain worth having")
