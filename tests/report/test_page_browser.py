"""report.html in a real browser, offline."""

import io
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from ad2a.report.page.sections import SECTIONS
from ad2a.runs.tables import write_trials
from ad2a.study_file import load_study
from search.driver import search
from tests.helpers import runs
from tests.helpers.browser import LAPTOP, Reader
from tests.helpers.fake_runs import fake_run

MARKUP, FORMULA = "</script><b>x", "=SUM(1,1)"
TASK, TRANSFER = f"{MARKUP} vs {FORMULA}", f"{FORMULA} -> {MARKUP}"
SHOWN = """section => JSON.stringify([
  [...section.querySelectorAll(".plot")].map(plot => plot.data),
  [...section.querySelectorAll("td")].map(td => td.textContent)
])"""


@pytest.fixture(scope="module")
def opened(browser, tmp_path_factory):
    path = fake_run(
        tmp_path_factory.mktemp("run"),
        settings=[
            {"task": TASK, "transfers": [TRANSFER, "pooled"]},
            {"task": "a vs b", "transfers": [TRANSFER]},
        ],
        tasks=None,
        transfers=None,
        splits=["patient", "scan"],
        variants=["ADN-T", "AD2A-S", "AD2A"],
        folds=2,
        visits_each=2,
        people=100,
        states=("complete", "pruned", "complete"),
        search={"alpha": [0, 0.01, 0.5], "beta": [0, 0.1, 1]},
        points=9,
    )
    reader = Reader(browser, path)
    write_trials(reader.results)
    yield reader
    reader.page.close()


@pytest.fixture
def reader(opened):
    opened.reset("variant=AD2A")
    yield opened
    assert not opened.problems


def configurations(reader, metric="auc", **setting):
    """Means over seeds of trials.csv, for AD2A in the setting that the page opens with."""
    trials = pd.read_csv(reader.results.folder.csv("trials"))
    wanted = {"task": TASK, "transfer": f"'{TRANSFER}", "split": "patient", "variant": "AD2A"} | setting
    trials = trials[(trials[list(wanted)] == list(wanted.values())).all(axis=1)]
    means = trials.groupby(["alpha", "beta", "state", "selected", "oracle"], as_index=False)[
        f"target_{metric}"
    ]
    return means.mean().rename(columns={f"target_{metric}": "value"})


def test_figures_are_drawn_only_when_in_view_and_without_an_error(reader):
    assert reader.page.locator("#compute .plot").first.inner_html() == ""
    for section in SECTIONS:
        shown = reader.look(section.name)
        if section.name == "saliency":  # a simulated run has no networks to compute it from
            assert shown.is_hidden() and "This setting has no maps" in reader.look("left-out").inner_text()
        else:
            assert shown.locator(".plot svg, table, .prose").count()


def test_every_picker_of_a_section_changes_what_it_shows(reader):
    tried = []
    for section in SECTIONS:
        home = reader.page.locator(f"#{section.name}")
        for name in home.locator("select:enabled").evaluate_all("all => all.map(own => own.name)"):
            picker, before = home.locator(f"select[name={name}]"), reader.look(section.name).evaluate(SHOWN)
            first = picker.evaluate("own => own.selectedIndex")
            picker.select_option(index=0 if first else 1)
            assert reader.look(section.name).evaluate(SHOWN) != before, (section.name, name)
            if name in ("variant", "show"):  # other pickers come and go with these
                picker.select_option(index=first)
            tried.append(name)
    assert {"variant", "show", "bars", "hold-alpha", "series", "role", "axial", "scope", "only-state"} <= set(
        tried
    )


@pytest.mark.parametrize(
    ("choices", "setting"),
    [
        ({}, {}),
        ({"metric": "sen"}, {"metric": "sen"}),
        ({"task": "a vs b"}, {"task": "a vs b"}),
        ({"split": "scan"}, {"split": "scan"}),
        ({"transfer": "pooled", "fold": "1"}, {"transfer": "pooled", "fold": 1}),
    ],
)
def test_the_heat_map_holds_the_values_of_trials_csv(reader, choices, setting):
    reader.pick(**choices)
    expected = configurations(reader, **setting)
    grid = expected.pivot(index="beta", columns="alpha", values="value")
    assert grid.isna().any(axis=None)  # the pruned
    np.testing.assert_allclose(np.array(reader.trace("surface-map", "tiles")["z"], float), grid, atol=1e-6)
    assert len(reader.trace("surface-map", "pruned")["x"]) == (expected["state"] == "pruned").sum()


def test_other_figures_hold_the_values_of_trials_csv(reader):
    complete = configurations(reader).query("state == 'complete'")
    values, [selected] = sorted(complete["value"]), complete.loc[complete["selected"], "value"]
    assert sorted(reader.trace("surface-3d", "measured")["z"]) == pytest.approx(values, abs=1e-6)
    assert reader.trace("surface-3d", "selected")["z"] == pytest.approx([selected], abs=1e-6)
    assert reader.trace("surface-3d", "oracle (optimistic)")["z"] == pytest.approx(values[-1:], abs=1e-6)
    assert max(reader.trace("surface-3d", "pruned (on the floor)")["z"]) < values[0]
    sliced = [
        y for trace in reader.traces("slices-alpha") if trace["name"].startswith("AD2A") for y in trace["y"]
    ]
    assert sorted(sliced) == pytest.approx(values, abs=1e-6)
    assert reader.traces("variants-scores")[2]["x"] == pytest.approx([selected], abs=1e-6)
    assert reader.traces("selectors-regret")[0]["x"][0] == pytest.approx(values[-1] - selected, abs=1e-6)
    roc = reader.trace("predictions-roc", "AD2A")
    assert np.trapezoid(roc["y"], roc["x"]) == pytest.approx(selected, abs=0.01)
    [lines] = reader.traces("parameters-parallel")
    assert sorted(lines["dimensions"][-1]["values"]) == pytest.approx(values, abs=1e-6)


def test_attention_is_drawn_where_it_is(reader):
    """The simulation's first class attends to the cell that is second from the left, and third on y and z."""
    reader.pick(sagittal="1", coronal="2", axial="2")
    planes = [trace for trace in reader.traces("attention-maps") if trace.get("name") == "attention"]
    peaks = [np.unravel_index(np.argmax(plane["z"]), np.shape(plane["z"])) for plane in planes[:3]]
    assert peaks == [(2, 2), (2, 1), (2, 1)]
    assert np.max([np.max(plane["z"]) for plane in planes[3:]]) < 0.5
    assert planes[1]["x0"] + planes[1]["dx"] == -32
    assert "32 mm wide" in reader.look("attention").inner_text()


def test_early_scores_are_called_early(reader):
    reader.pick(show="early")
    assert not np.isnan(np.array(reader.trace("surface-map", "tiles")["z"], float)).any()
    assert "None is a final one" in reader.look("surface-map").inner_text()


def test_a_leaky_split_is_marked_and_recommends_nothing(reader):
    reader.page.locator("[data-group='1']").click()
    assert "No recommendation" in reader.page.locator("[data-group='1']").inner_text()
    assert "selected" not in [trace["name"] for trace in reader.traces("surface-map")]
    unmarked = reader.page.locator("figure:not(:has(mark))").evaluate_all("all => all.map(own => own.id)")
    assert {name.split("-")[0] for name in unmarked} == {"selectors", "splits", "compute", "methods"}
    heading = "".join(ElementTree.fromstring(reader.download("variants-scores", "SVG")).itertext())
    assert "scan (leaky); metric: AUC; synthetic data" in heading


def test_the_trial_table_sorts_with_empty_cells_last(reader):
    table, trials = reader.look("trials-table"), reader.results.trials
    own = trials[(trials["task"] == TASK) & (trials["transfer"] == TRANSFER) & (trials["split"] == "patient")]
    for best in (own["target_auc"].max(), own["target_auc"].min()):
        table.get_by_role("button", name="Target AUC").click()
        first = table.locator("td").first.inner_text()
        assert own.set_index("trial").loc[first, "target_auc"] == best
    table.get_by_role("button", name="Next").click()
    assert f"21 to {len(own)} of {len(own)}" in table.inner_text()
    assert "pruned" in table.locator("tr").last.inner_text()


def test_names_stay_text_in_the_page_and_in_downloads(reader):
    assert MARKUP in reader.page.locator("#overview").inner_text()
    assert MARKUP in reader.look("methods").inner_text()
    assert not reader.page.locator("b:text-is('x')").count()
    for card in ("predictions-confusion", "transfers-score", "attention-maps", "features-after"):
        labels = reader.look(card).locator("svg text").all_text_contents()
        assert any(MARKUP in label for label in labels), card
    svg = ElementTree.fromstring(reader.download("predictions-confusion", "SVG"))
    assert MARKUP in svg.itertext()
    table = pd.read_csv(io.BytesIO(reader.download("predictions-confusion", "CSV")))
    assert set(table["true"]) == {MARKUP, f"'{FORMULA}"}
    assert set(table["transfer"]) == {f"'{TRANSFER}"}


def test_the_surface_downloads_with_its_data(reader):
    assert reader.download("surface-map", "PNG").startswith(b"\x89PNG")
    table = pd.read_csv(io.BytesIO(reader.download("surface-map", "CSV"))).sort_values(["alpha", "beta"])
    np.testing.assert_allclose(table["auc"], configurations(reader)["value"], atol=1e-6)


EDGES = {
    "one trial": (
        {"variants": ["AD2A"], "seeds": [0], "points": 1, "flat_attention": True},
        "collapsed to a constant",
    ),
    "all failed": ({"states": ("failed",), "points": 2}, "Every trial failed."),
    "no labels": ({"unlabelled": "B", "points": 3, "variants": ["AD2A"]}, "AD2A: source validation AUC"),
    "three classes of baselines": (
        {"tasks": ["AD vs MCI vs CN"], "variants": ["LR", "CORAL"], "command": "ablate"}
        | {"ablate": {"target_scans": [10, 20, 0]}},
        "Target AUC over target scans",
    ),
}


@pytest.mark.parametrize("name", EDGES)
def test_an_unusual_run_draws_without_an_error(browser, tmp_path, name):
    keys, expected = EDGES[name]
    reader = Reader(browser, fake_run(tmp_path, **keys))
    text = "\n".join(reader.look(own).inner_text() for own in ("overview", *(own.name for own in SECTIONS)))
    reader.page.close()
    assert expected in text
    assert not any(word in text for word in ("NaN", "undefined", "null", "nan ", "Infinity", "false"))


OWN_CODE = """
import torch

class Net(torch.nn.Module):
    def __init__(self, width, smooth, strides, act):
        super().__init__()
        layers = [torch.nn.AvgPool3d(3, 1, 1)] * smooth
        for at, stride in enumerate(strides):
            layers += [torch.nn.Conv3d(width if at else 1, width, 3, stride, 1), torch.nn.BatchNorm3d(width)]
            layers += [torch.nn.ReLU() if act == "relu" else torch.nn.Tanh()]
        self.layers = torch.nn.Sequential(*layers)

    def forward(self, x):
        return self.layers(x)

class Gap(torch.nn.Module):
    def forward(self, source, target):
        gap = (source.features.mean(0) - target.features.mean(0)).square()
        self.measures = {"widest_gap": gap.max().detach()}
        return gap.mean()
"""


@pytest.mark.slow
def test_a_real_search_of_an_own_variant_reaches_the_page(browser, tiny, tmp_path):
    (code := tmp_path / "mine.py").write_text(OWN_CODE)
    options = {"width": 2, "smooth": False, "strides": [2, 2], "act": "relu"}
    ours = {
        "network": f"{code}:Net",
        "options": options,
        "attention": True,
        "losses": {"gamma": f"{code}:Gap"},
    }
    space = {"gamma": {"low": 0.01, "high": 10, "log": True}, "width": [2, 3], "smooth": [False, True]}
    space |= {"strides": [[2, 2], [3]], "act": ["relu", "<b>x"], "batch_size": [4, 8]}
    keys = {"variant": {"Ours": ours}, "variants": ["Ours"], "train": {"epochs": 2}}
    keys["search"] = space | {"trials": 12, "sampler": "random", "pruner": "none"}
    out = runs.serially(search(load_study(runs.study_file(tmp_path, tiny, **keys))), tmp_path / "run").folder
    for copy in tmp_path.rglob("mine.py"):
        copy.write_text("raise SystemExit('the code was run')")
    for command in ("report", "status"):
        subprocess.run([*runs.CLI, command, out.path], check=True, capture_output=True)
    assert str(tmp_path) not in out.report.read_text("utf-8")

    reader, trials = Reader(browser, out.path), pd.read_csv(out.csv("trials"))
    text = "\n".join(reader.look(own).inner_text() for own in ("overview", *(own.name for own in SECTIONS)))
    assert not any(word in text for word in ("NaN", "undefined", "null", "nan ", "Infinity"))
    assert "<b>x" in reader.look("slices-act").locator("svg text").all_text_contents()
    dots = reader.trace("slices-strides", "Ours")
    expected = zip(trials["strides"].map({"[2, 2]": 0, "[3]": 1}), trials["target_auc"], strict=True)
    np.testing.assert_allclose(sorted(zip(dots["x"], dots["y"], strict=True)), sorted(expected), atol=1e-5)
    reader.pick(plane="gamma × strides")
    dots = reader.trace("surface-map", "measured")
    assert sorted(dots["y"]) == sorted(trials["strides"] == "[3]")
    assert "<b>x" in reader.look("parameters-parallel").locator("svg text").all_text_contents()
    bars = reader.look("parameters-importance").inner_text()
    assert all(name in bars for name in ("gamma", "width", "smooth", "strides", "act", "batch size"))

    [trial] = trials.loc[trials["selected"], "trial"]
    for series in ("loss_gamma", "widest_gap"):
        reader.pick(series=series)
        recorded = reader.results.history(trial)[-1][series]
        assert reader.trace("learning-training", "selected")["y"][1] == pytest.approx(recorded, rel=1e-3)
    # The cells of an own network cover the whole scan.
    grid, cells = reader.results.info.frame.grid, reader.results.inspection(trial)["attention/test"].shape[1:]
    sagittal = reader.trace("attention-maps", "attention")
    assert np.shape(sagittal["z"]) == (cells[2], cells[1])
    assert sagittal["dx"] * cells[1] == pytest.approx(grid.shape[1] * grid.spacing[1], rel=1e-4)
    reader.page.close()


def test_leave_one_out_over_twenty_sites_has_its_result_on_the_first_screen(browser, tmp_path):
    sites = [MARKUP, *(f"site {number:02}" for number in range(19))]
    keys = {"transfers": ["leave-one-out"], "left_out": sites, "variants": ["ADN", "GroupDRO", "AD2A-S"]}
    reader = Reader(browser, fake_run(tmp_path, people=12, points=1, gain=0.8, **keys))
    assert reader.page.locator("h1").inner_text() == "Over 20 sites, AD2A-S gained beyond noise."
    assert "ADN, GroupDRO saw no target scan" in reader.page.locator(".flags").inner_text()
    box = reader.page.locator("#sites").bounding_box()
    assert (
        box["y"] + box["height"] < LAPTOP["height"] and reader.page.locator("[data-group]").first.is_hidden()
    )
    (cells,) = reader.traces("transfers-sites")
    assert np.shape(cells["z"]) == (20, 3) and len(reader.traces("transfers-site-intervals")) == 21
    reader.page.close()


def test_a_regression_is_drawn_in_its_own_scores(browser, regressed):
    reader = Reader(browser, regressed.folder.path)
    for section in SECTIONS:
        reader.look(section.name)
    text = reader.page.locator("main").inner_text().replace(reader.look("features").inner_text(), "")
    assert "Target MAE" in text and not any(
        word in text for word in ("AUC", "undefined", "NaN", "classified")
    )

    table = regressed.configurations.query("variant == 'AD2A' and state == 'complete'")
    tiles = np.array(reader.trace("surface-map", "tiles")["z"], float)
    np.testing.assert_allclose(np.sort(tiles[~np.isnan(tiles)]), np.sort(table["target_mae"]), rtol=1e-5)

    config = regressed.chosen[regressed.study.all_settings()[0], "AD2A"]
    seeds = [regressed.predictions(f"{config}-{seed}") for seed in regressed.study.seeds]
    truth, predicted = seeds[0].labels, np.mean([own.probabilities[:, 0] for own in seeds], axis=0)
    dots, line = (reader.trace("predictions-bias", name) for name in ("scans", "least squares"))
    np.testing.assert_allclose(dots["x"], np.sort(truth), rtol=1e-5)
    np.testing.assert_allclose(np.sort(dots["y"]), np.sort(predicted - truth), atol=0.02)
    np.testing.assert_allclose(
        line["y"], np.polyval(np.polyfit(truth, predicted - truth, 1), line["x"]), atol=0.02
    )
    reader.page.close()
