import csv
import re

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

from ad2a.evaluation.comparisons import difference, question
from ad2a.evaluation.metrics import METRICS
from ad2a.evaluation.statistics import holm
from ad2a.report import paper_results, tabulate
from tests.helpers.planted import cohort, plant, reported

pytestmark = pytest.mark.filterwarnings("error")
NAMES = ["</script><b>x", "=1+1", "a_b|c%", "[red]\\input{x}"]


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    """Adaptation helps through β alone. Attention and batch norm do nothing."""
    points = {"AD2A": [{"alpha": 0.0, "beta": 0.0}, {}]}
    keys = {"transfers": ["A -> B", "pooled"], "folds": 2, "seeds": [0, 1, 2, 3]}
    path, scans = tmp_path_factory.mktemp("grid"), cohort(people=200)
    results = plant(path, scans, lambda _, values: 0.7 + 10 * values.get("beta", 0), points, **keys)
    return results, *reported(results)


def test_rows_are_the_means_of_the_selected_trials(grid):
    results, summary, _ = grid
    groups = results.trials[results.trials.selected].groupby(["transfer", "variant"])
    found = pd.read_csv(results.folder.csv("summary")).set_index(["transfer", "variant"]).sort_index()
    for name in METRICS:
        np.testing.assert_allclose(found[name], groups[f"target_{name}"].mean())
        assert (found[f"{name}_low"] < found[name]).all() and (found[name] < found[f"{name}_high"]).all()
    row = found.loc["pooled", "AD2A"]
    assert row[["folds", "seeds", "configurations", "scans", "people", "beta"]].tolist() == [
        2,
        4,
        2,
        800,
        400,
        0.1,
    ]
    assert row.auc_diff == pytest.approx(row.auc - found.auc["pooled", "ADN-T"])
    assert not found.prevalence_shift.any() and "published_auc" not in found
    counts = (
        summary.confusion.query("transfer == 'pooled' and variant == 'AD2A'")
        .set_index(["true", "predicted"])
        .scans
    )
    assert counts["AD", "AD"] / counts["AD"].sum() == pytest.approx(row.sen)


def test_planted_effects_are_found_and_no_others(grid):
    _, summary, text = grid
    assert summary.variants.differs.tolist() == [False, False, True, True] * 2
    assert summary.effects.effect.tolist() == ["attention", "adaptation", "interaction", "batch norm"] * 2
    assert summary.effects.differs.tolist() == [False, True, False, False] * 2
    pairs = summary.pairs
    assert (pairs.differs == (pairs.variant.str.contains("AD2A") != pairs.other.str.contains("AD2A"))).all()
    assert (pairs.p <= pairs.p_holm).all() and (pairs.p_holm <= pairs.p_holm_run).all()
    assert summary.configurations.query("variant == 'AD2A'").differs.tolist() == [False, True] * 2
    assert "differ in AUC: 4 of 6" in text and "unmeasured" not in text


def with_p(monkeypatch, p):
    """Give each comparison the p-value that `p` has for the number of terms in it."""
    measured = tabulate._comparison

    def comparison(group, contrasts, found):
        columns = measured(group, contrasts, found)
        own = np.where(np.isnan(columns["p"]), np.nan, [p[len(contrast)] for contrast in contrasts])
        return columns | {"p": own, "p_holm": holm(own)}

    monkeypatch.setattr(tabulate, "_comparison", comparison)


def test_what_passes_only_within_its_setting_is_no_finding_anywhere(tmp_path, monkeypatch):
    with_p(monkeypatch, {2: 0.006, 4: 0.006})
    results = plant(tmp_path, cohort(people=20), transfers=["A -> B", "B -> A"])
    summary, text = reported(results)
    for table in (
        summary.pairs,
        summary.effects,
        pd.read_csv(results.folder.csv("summary")).dropna(subset="p"),
    ):
        assert (table.p_holm < 0.05).all() and not table.differs.any()
    assert summary.pairs.p_holm_run.tolist() == pytest.approx([12 * 0.006] * 12)
    assert summary.effects.p_holm_run.tolist() == pytest.approx([18 * 0.006] * 6)
    assert text.count("No two variants can be told apart") == 2 and "differs" not in text
    assert "0.072" in text and "0.036" not in text


def test_an_effect_that_no_pair_shows_is_not_denied(tmp_path, monkeypatch):
    with_p(monkeypatch, {2: 0.2, 4: 0.001})
    summary, text = reported(plant(tmp_path, cohort(people=20)))
    assert summary.effects.differs.all() and not summary.pairs.differs.any()
    assert "is beyond noise, though no single pair" in text and "told apart" not in text


def test_a_configuration_that_differs_is_not_denied(tmp_path):
    points = {"AD2A": [{"beta": 0.0}, {"beta": 1.0}]}
    scans, variants = cohort(people=200), ["ADN-T", "AD2A"]
    results = plant(tmp_path, scans, lambda _, v: 1.5 - 1.5 * (v.get("beta") == 1), points, variants=variants)
    _, text = reported(results)
    assert "differ from their control: 1 of 2" in text and "told apart" not in text


def test_one_comparison_has_one_verdict_in_every_table(tmp_path, monkeypatch):
    with_p(monkeypatch, {2: 0.01})
    summary, _ = reported(plant(tmp_path, cohort(people=20), variants=["AD2A", "AdaBN", "ADN-T"]))
    assert summary.effects.effect.tolist() == ["adaptation", "batch norm"]
    for table in (summary.variants, summary.pairs, summary.effects, summary.configurations):
        tested = table.dropna(subset="p")
        assert len(tested) and tested.differs.all()
        np.testing.assert_allclose(tested.p_holm_run, 3 * 0.01)


def test_a_contrast_is_the_same_question_either_way_round():
    a, b = {0: "a0", 1: "a1"}, {0: "b0"}
    assert question(difference(a, b)) == question(difference(b, {0: "a0"})) != question([(1, a), (1, b)])


def test_a_subgroup_is_scored_on_its_own_scans(grid):
    results, summary, _ = grid
    trials = results.trials.query("selected and transfer == 'pooled' and variant == 'ADN'").trial
    rows = summary.subgroups.query("transfer == 'pooled' and variant == 'ADN'").set_index("level")
    assert rows.index.tolist() == ["A", "B", "F", "M", "60 to 69", "70 to 79"]
    areas = []
    for own in map(results.predictions, trials):
        old = results.cohort.age.to_numpy()[own.rows] >= 70
        cases, controls = (own.probabilities[old & (own.labels == c), 0] for c in (0, 1))
        areas.append((cases[:, None] > controls).mean())
    assert rows.auc["70 to 79"] == pytest.approx(np.mean(areas))
    assert rows.people["70 to 79"] == results.cohort.query("age >= 70").person.nunique()


def test_a_curve_is_compared_with_the_control_that_has_the_same_labels(tmp_path):
    points = {name: [{"finetune": 0.0}, {"finetune": 0.3}] for name in ("ADN-T", "AD2A")}
    keys = {"variants": list(points), "ablate": {"finetune": [0.0, 0.3]}}
    summary, text = reported(plant(tmp_path, cohort(), lambda _, v: 0.5 + 5 * v["finetune"], points, **keys))
    curves = summary.configurations.set_index(["variant", "finetune"])
    np.testing.assert_allclose(curves.auc_diff["AD2A"], curves.auc["AD2A"] - curves.auc["ADN-T"])
    assert "AD2A: finetune" in text


def test_equal_variants_are_said_to_be_so_and_a_prevalence_gap_is_flagged(tmp_path):
    scans = cohort()
    scans.loc[(scans.domain == "B") & (scans.person % 4 == 0), "label"] = "CN"
    summary, text = reported(plant(tmp_path, scans))
    assert "No two variants can be told apart" in text and "50% of the source and 25% of the target" in text
    assert summary.variants.prevalence_shift.all()


def test_one_seed_calls_nothing_different(tmp_path):
    summary, text = reported(plant(tmp_path, cohort(), lambda name, _: 3 * (name == "AD2A"), seeds=[0]))
    assert summary.pairs.p_holm.min() < 0.001 and not summary.pairs.differs.any()
    assert not summary.variants.seed_noise_measured.any()
    assert (
        "seed noise is unmeasured" in text and "unmeasured" in (tmp_path / "tables/variants.md").read_text()
    )


def test_the_leakage_preset(tmp_path):
    scans = cohort(people=60, labels=("AD", "MCI", "CN"))
    converted = (scans.visit == "1") & (scans.person % 12 == 1)
    scans.loc[converted, "label"] = "AD"
    keys = {"tasks": ["CN vs MCI vs AD"], "transfers": ["pooled"], "splits": ["patient", "visit"]}
    results = plant(tmp_path, scans, variants=["ResNet22-3D", "ADN"], preset="leakage", **keys)
    summary, text = reported(results)
    rows = summary.leakage.query("variant == 'ResNet22-3D'").set_index("split")
    trials = results.trials.query("split == 'visit' and variant == 'ResNet22-3D'").trial

    def accuracy(role, among):
        return np.mean(
            [
                (p.probabilities.argmax(1) == p.labels)[among[p.rows]].mean()
                for p in (results.predictions(t, role) for t in trials)
            ]
        )

    assert rows.train_acc["visit"] == pytest.approx(accuracy("train", np.ones(len(scans), bool)))
    assert rows.changed_acc["visit"] == pytest.approx(accuracy("test", converted.to_numpy()))
    assert rows.changed_people["visit"] == 10 and 0.85 < rows.repeat_last_label["visit"] < 1
    assert rows.seen_share["patient"] == 0 and np.isnan(rows.repeat_last_label["patient"])
    assert rows.published_test_acc.to_dict() == {"patient": 0.524, "visit": 0.829}
    assert "visit split (leaky)" in text and "Fung et al." in text and "called MCI" in text
    for name, table in summary.tables.items():
        assert (table.leaky == (table.split == "visit")).all()
        for suffix in ("md", "tex"):
            assert ("visit (leaky)" in (tmp_path / f"tables/{name}.{suffix}").read_text()) == (
                name != "effects"
            )


def test_published_figures_follow_the_names_and_are_marked(tmp_path):
    keys = {"preset": "table2", "variants": ["AD2A", "ADN"], "transfers": ["A -> B", "B -> A"]}
    summary, text = reported(plant(tmp_path, cohort(), names={"ADNI-1": "B", "ADNI-2": "A"}, **keys))
    np.testing.assert_allclose(summary.variants.published_auc, [0.9207, np.nan, 0.9401, np.nan])
    for shown in (text, *((tmp_path / f"tables/variants.{suffix}").read_text() for suffix in ("md", "tex"))):
        assert re.search(r"published\W+92\.1", shown) and "Guan et al. (2021), Table 2" in shown


def test_the_published_figures_are_the_papers(shared):
    ours = {(row["task"], row["transfer"], row["variant"]): row for row in paper_results.figures("tables")}
    theirs = pd.read_csv(shared / "papers" / "guan2021-tables.csv")
    assert len(ours) == len(theirs) + 7
    for row in theirs.itertuples():
        own = ours[
            f"{row.positive} vs {row.negative}",
            f"{row.source.replace('+', ' + ')} -> {row.target}",
            row.method,
        ]
        assert [100 * own[name] for name in ("acc", "sen", "spe", "auc")] == pytest.approx(
            [row.acc, row.sen, row.spe, row.auc]
        )
    assert ours["AD vs CN", "pooled", "AD2A"]["acc"] == pytest.approx(0.92104)


def test_names_stay_text_everywhere(tmp_path):
    keys = {"transfers": ["pooled", f"{NAMES[3]} -> {NAMES[2]}"], "variants": ["ADN"]}
    _, text = reported(plant(tmp_path, cohort(NAMES, people=12), **keys), 100)
    assert all(name in text for name in NAMES)
    with (tmp_path / "tables/subgroups.csv").open() as file:
        levels = {row["level"] for row in csv.DictReader(file) if row["factor"] == "domain"}
    assert levels == {"'=1+1", *NAMES} - {"=1+1"}
    tokens = MarkdownIt("commonmark").enable("table").parse((tmp_path / "tables/subgroups.md").read_text())
    inline = [token.children for token in tokens if token.children]
    assert all(len(parts) == 1 and parts[0].type == "text" for parts in inline)
    assert set(NAMES) <= {parts[0].content for parts in inline}
    latex = (tmp_path / "tables/subgroups.tex").read_text()
    assert r"& a\_b\textbar{}c\% &" in latex and r"& {[}red{]}\textbackslash{}input\{x\} &" in latex
    assert r"\textless{}/script\textgreater{}" in latex and r"\input" not in latex


def test_an_unlabelled_target(tmp_path):
    scans = cohort(people=20)
    scans.loc[scans.domain == "B", "label"] = ""
    summary, text = reported(plant(tmp_path, scans))
    assert summary.variants.auc.isna().all() and summary.variants.source_auc.notna().all()
    assert "no labels" in text and "told apart" not in text


def test_a_target_of_one_class_has_an_accuracy_and_no_auc(tmp_path):
    scans = cohort(people=20)
    scans.loc[scans.domain == "B", "label"] = ["CN", ""] * 20
    summary, text = reported(plant(tmp_path, scans))
    assert (
        summary.variants[["auc", "sen", "p"]].isna().all(axis=None) and (summary.variants.scans == 20).all()
    )
    np.testing.assert_allclose(summary.variants.acc, summary.variants.spe)
    assert "nan" not in text


def test_a_run_that_is_still_going(tmp_path):
    def state(record):
        late = record.variant == "ADN" or (record.variant == "AD2A" and record.setting.fold == 1)
        return "unfinished" if late and record.seed == 2 else "complete"

    results = plant(tmp_path, cohort(people=20), state=state, transfers=["pooled"], folds=2)
    summary, text = reported(results)
    rows = summary.variants.set_index("variant")
    first = results.trials.query("fold == 0").groupby("variant").target_auc.mean()
    assert rows.folds.tolist() == [0, 2, 2, 1] and np.isnan(rows.auc_diff["AD2A-S"])
    assert rows.auc_diff["AD2A"] == pytest.approx(first["AD2A"] - first["ADN-T"])
    assert "No complete configuration: ADN." in text and "Not complete in all 2 folds: AD2A." in text


@pytest.mark.parametrize("how", [{"state": lambda _: "failed"}, {"points": {"ADN": []}}])
def test_a_run_with_no_result_has_every_column(tmp_path, grid, how):
    summary, text = reported(plant(tmp_path, cohort(people=20), variants=["ADN"], **how))
    assert summary.variants.folds.tolist() == [0] and "No configuration is complete" in text
    for name, table in summary.tables.items():
        assert list(table) == list(grid[1].tables[name]) == list(pd.read_csv(tmp_path / f"tables/{name}.csv"))
