"""The results and the report of studies with their own variants and parameters."""

import io

import pandas as pd
import pytest
from rich.console import Console

from ad2a.models.losses import LOSSES
from ad2a.models.networks import NETWORKS
from ad2a.report.page.attention import attention
from ad2a.report.page.methods import methods
from ad2a.report.page.run import Run
from ad2a.report.page.surface import surface
from ad2a.report.publish import publish
from ad2a.report.summary import summarise
from ad2a.runs.parameter_columns import column_of
from ad2a.runs.results import Results
from ad2a.study_parameters import PARAMETERS
from ad2a.study_variants import TAKEN
from tests.helpers import planted
from tests.helpers.fake_runs import SECRET, fake_run

OURS = {
    "network": f"/home/{SECRET}/mine.py:Net",
    "options": {"width": 4, "residual": False, "sizes": [3, 3], "table": f"/home/{SECRET}/a/t.csv"},
    "losses": {"gamma": f"/home/{SECRET}/mine.py:my_loss"},
}
KEYS = {"variant": {"Ours": OURS}, "variants": ["ADN", "Ours"], "people": 20}


def published(path, **keys):
    console = Console(file=io.StringIO(), width=200)
    results = publish(fake_run(path, **KEYS | keys), console)
    return Run(results, summarise(results)), " ".join(console.file.getvalue().split())


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    space = {
        "gamma": {"low": 0.01, "high": 10, "log": True},
        "width": {"low": 2, "high": 6},
        "residual": [False, True],
        "sizes": [[3, 3], [5, 3, 1]],
        "table": [f"/home/{SECRET}/a/t.csv", f"/home/{SECRET}/b/t.csv"],
        "batch_size": [2, 8],
        "epochs": [8, 10],
        "threshold": ["0.5", "youden"],
    }
    return published(tmp_path_factory.mktemp("own"), search=space, points=26)[0]


def test_trials_csv_has_every_parameter_and_its_value_where_the_name_leaves_it_out(searched):
    results = searched.results
    table = pd.read_csv(results.folder.csv("trials"), dtype={"residual": str}).set_index("trial")
    assert any("batch_size" not in record.parameters for record in results.records.values())
    for trial, record in results.records.items():
        row, values = table.loc[trial], record.parameters
        assert row["batch_size"] == values.get("batch_size", 8)
        assert row["planned_epochs"] == values.get("epochs", 8)
        assert row["epochs"] == (3 if record.state == "pruned" else row["planned_epochs"])
        if record.variant == "Ours":
            assert [row["gamma"], row["width"]] == pytest.approx([values["gamma"], values["width"]])
            assert [row["residual"], row["sizes"]] == [
                str(values["residual"]).lower(),
                str(list(values["sizes"])),
            ]
        else:
            assert row[["gamma", "width", "residual", "sizes"]].isna().all()
    pruned = table[table["state"] == "pruned"]
    assert results.compute["pruning"] == (pruned["planned_epochs"] - 3).sum()


def test_no_parameter_can_take_the_name_of_another_column(searched):
    results, summary = searched.results, searched.summary
    tables = [results.trials, results.configurations, results.picks, summary.variants, summary.configurations]
    names = {name for table in (*tables, searched.configurations, searched.points) for name in table}
    names |= {"planned_epochs", "published_auc", "published_in"}
    names -= results.columns.parameters.keys() - {"planned_epochs"}
    assert [name for name in names if not TAKEN.fullmatch(name) and column_of(name) == name] == []
    assert [name for name in PARAMETERS if TAKEN.fullmatch(name)] == []


def test_the_page_has_no_path_and_still_tells_two_files_apart(searched):
    assert SECRET not in searched.results.folder.report.read_text("utf-8")
    first, second = searched.axes["Ours"]["table"].nodes
    assert first != second and first.startswith("t.csv") and second.startswith("t.csv")


def test_the_methods_give_each_searched_parameter(searched):
    text = methods(searched)["text"]
    for part in (
        "gamma was drawn from 0.01 to 10 on a log scale",
        "width was drawn from 2 to 6",
        "residual took the values false and true",
        "sizes took the values [3, 3] and [5, 3, 1]",
        "the batch size took the values 2 and 8",
        "epochs took the values 8 and 10",
        "Ours trained for 8 to 10 epochs",
        "on each trial’s validation scans, for some configurations of ADN and some configurations of Ours",
    ):
        assert part in text


def test_a_range_and_categories_are_fitted_together(tmp_path):
    space = {"gamma": {"low": 0.01, "high": 10, "log": True}, "width": ["a", "b", "c", "d", "e", "f", 4]}
    run, _ = published(tmp_path, search=space, points=14)
    axis, [lane] = run.axes["Ours"]["width"], surface(run)["lanes"]
    band = pd.DataFrame(lane["layers"][0]["auc"]["band"], axis.nodes)
    assert band.shape == (len(axis.nodes), 17) and (band > 0).all(axis=None)


def test_a_parameters_name_does_not_decide_how_it_is_printed(tmp_path):
    options = {"p_drop": 0.25, "mix_share": 0.5, "clip_low": -1, "first": True}
    keys = {"variant": {"Ours": OURS | {"options": options}}, "command": "ablate"}
    ablate = {"p_drop": [0.0001], "mix_share": [0.5, 0.75], "clip_low": [-1, -200], "first": [True, False]}
    run, text = published(tmp_path, **keys, ablate=ablate)
    assert "Ours: mix share clip low first AUC" in text and "0.75 -200 false" in text
    assert "| 0.75 | -200 | false |" in (run.results.folder.tables / "configurations.md").read_text()
    assert not run.axes["Ours"]["clip_low"].log


def test_the_methods_describe_own_variants_from_the_tables(tmp_path):
    own = {
        "Ours": OURS | {"attention": True, "description": "A {stages} idea."},
        "Mix": {"losses": {"beta": "adversary", "kappa": "coral"}, "options": {"channels": [4, 4, 4]}},
        "Late": {"network": "SFCN", "losses": {"eta": "entropy"}, "source_free": True, "trains": "norm"},
    }
    run, _ = published(tmp_path, variant=own, variants=["ADN", *own], points=1, people=40)
    text = methods(run)["text"]
    for part in (
        "Ours used the authors’ own network Net, with spatial attention",
        "adapted with the authors’ own loss my_loss (weight gamma)",
        "The study describes it as “A {stages} idea”.",
        "ADN used the 3D convolutional encoder of AD²A (Guan et al., 2021), in 2 stages with 8 and 16",
        "Mix used the 3D convolutional encoder of AD²A (Guan et al., 2021), in 3 stages with 4, 4 and 4",
        f"{LOSSES['adversary'].description} (weight β), {LOSSES['coral'].description} (weight kappa)",
        "Mix trained for 8 epochs with Adam, in batches of 16 source and 16 target scans",
        f"Late used {NETWORKS['SFCN'].description}, and adapted only the scales and shifts",
        "and then for 10 epochs on batches of 16 target scans",
    ):
        assert part in text


def effects_of(path, table, points, skill=None, others=("ADN",)):
    keys = {"variant": {"Ours": table}, "variants": [*others, "Ours"]}
    results = planted.plant(path, planted.cohort(people=200), skill, {"Ours": points}, **keys)
    return summarise(results).effects.set_index("effect")


def test_a_new_loss_beside_a_zero_beta_is_not_called_batch_norm(tmp_path):
    table = {"losses": {"beta": "adversary", "gamma": "mine.py:my_loss"}}
    points = [{"beta": 0.0, "gamma": gamma} for gamma in (0.0, 1.0)]
    effects = effects_of(tmp_path, table, points, lambda _, values: 0.7 + values.get("gamma", 0))
    assert effects["differs"].to_dict() == {
        "batch norm": False,
        "adaptation with my_loss": True,
        "my_loss": True,
    }
    assert effects.at["my_loss", "formula"] == "Ours with gamma = 1 minus the same with gamma = 0"
    assert effects["auc_diff"].iloc[1] == pytest.approx(effects["auc_diff"].iloc[[0, 2]].sum())


@pytest.mark.parametrize(
    ("table", "weight", "name"),
    [
        ({}, 1.0, "adaptation with my_loss"),
        ({}, 0.0, "batch norm"),
        ({"train": {"adapt_batch_size": 16}}, 0.0, "Ours without its losses"),
        ({"trains": "norm"}, 0.0, "Ours without its losses"),
        ({"network": "mine.py:Net", "control": "ADN"}, 0.0, "network, adaptation"),
        ({"attention": True, "control": "ADN"}, 1.0, "attention, adaptation with my_loss"),
        ({"control": "AD2A-S"}, 1.0, "my_loss, domain loss"),
    ],
)
def test_an_effect_is_named_for_what_differs(tmp_path, table, weight, name):
    table, others = {"losses": {"gamma": "mine.py:my_loss"}} | table, [table.get("control", "ADN")]
    assert effects_of(tmp_path, table, [{"gamma": weight}], others=others).index.tolist() == [name]


def test_a_configuration_is_compared_with_the_control_of_its_own_batch_size(tmp_path):
    points = {name: [{}, {"batch_size": 8}] for name in ("ADN", "AD2A-S")}
    keys = {"variants": list(points), "ablate": {"batch_size": [2, 8]}}
    results = planted.plant(
        tmp_path, planted.cohort(), lambda _, v: v.get("batch_size", 2) / 4, points, **keys
    )
    table = summarise(results).configurations.set_index(["variant", "batch_size"])
    assert table["auc_diff"]["AD2A-S"].tolist() == pytest.approx(
        (table["auc"]["AD2A-S"] - table["auc"]["ADN"]).tolist()
    )


def test_attention_lies_in_the_trials_own_frame(tmp_path):
    results = Results(fake_run(tmp_path, variants=["ADN-T"], command="ablate", ablate={"crop": [False]}))
    whole, box = results.info.frame, ((2, 18), (4, 24), (0, 20))
    cropped, anatomy = whole.model_copy(update={"box": box}), results.folder.read_anatomy()
    results.folder.write_cohort(results.cohort, anatomy[cropped.slices])
    frames = {"frame": cropped, "other_frames": {"false": whole}}
    results.folder.write_info(results.info.model_copy(update=frames))
    results = Results(tmp_path)
    [layout] = attention(run := Run(results, summarise(results)))["layouts"]
    assert layout["corner"].tolist() == [-80, -112, -72] and layout["extent"].tolist() == [160, 192, 160]
    assert layout["cell"].tolist() == [32, 32, 32]
    assert [plane["shape"] for plane in layout["anatomy"]] == [(5, 24, 20), (6, 20, 20), (5, 20, 24)]
    assert "read scans of 20 × 24 × 20 voxels" in methods(run)["text"]


@pytest.mark.parametrize(("rates", "name"), [([0.1, 0.5], ""), ([0.5], "selected values, ")])
def test_the_controls_other_learning_rate_is_not_sold_as_the_effect_of_a_loss(tmp_path, rates, name):
    points = {"ADN": [{"learning_rate": rate} for rate in rates], "MMD": [{"learning_rate": 0.1}]}
    results = planted.plant(
        tmp_path,
        planted.cohort(),
        lambda _, values: 8 * values["learning_rate"],
        points,
        variants=list(points),
    )
    [effect] = summarise(results).effects.to_dict("records")
    assert effect["effect"] == f"{name}adaptation with MMD loss" and effect["differs"] == bool(name)
