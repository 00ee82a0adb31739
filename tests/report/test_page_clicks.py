"""report.html under a real mouse: where the page moves, what its address keeps, and what it tells a newcomer."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect
from sklearn.metrics import roc_auc_score

from ad2a.models.variants import VARIANTS
from ad2a.report.page import write_page
from ad2a.report.summary import summarise
from ad2a.runs.results import Results
from tests.helpers.browser import Reader
from tests.helpers.fake_runs import fake_run

DESCRIPTION = "Our <b>own</b> way to align features"
BETWEEN, BETWEEN_LEAKY, POOLED, POOLED_LEAKY = range(4)  # the lines of the search


@pytest.fixture(scope="module")
def opened(browser, tmp_path_factory):
    """A search with folds, leaky splits, failed trials, a variant of the user's, and a true gain."""
    keys = {"transfers": ["A -> B", "pooled"], "splits": ["patient", "scan"], "folds": 2, "visits_each": 2}
    keys |= {"variants": ["LR", "TCA", "Ours"], "seeds": [0, 1, 2], "people": 120, "gain": 3, "points": 3}
    keys["variant"] = {"Ours": {"network": "ADN", "description": DESCRIPTION}}
    keys |= {"search": {"C": [0.1, 1, 10]}, "states": ("complete", "complete", "failed")}
    reader = Reader(browser, fake_run(tmp_path_factory.mktemp("search"), **keys))
    yield reader
    reader.page.close()


@pytest.fixture
def reader(opened):
    opened.reset()
    yield opened
    assert not opened.problems


@pytest.fixture(scope="module")
def baselines(browser, tmp_path_factory):
    """An ablation of feature baselines, on three classes and very few people."""
    keys = {"command": "ablate", "variants": ["LR", "CORAL"], "tasks": ["AD vs MCI vs CN"], "people": 9}
    keys |= {"ablate": {"C": [0.1, 1]}, "fewest_people": 2, "signal": 0.6}
    reader = Reader(browser, fake_run(tmp_path_factory.mktemp("ablation"), **keys))
    yield reader
    reader.page.close()


def top(reader, selector):
    return reader.page.locator(selector).first.bounding_box()["y"]


def is_at(reader, section):
    bar = reader.page.locator("#pickers").bounding_box()
    return top(reader, f"#{section}") == pytest.approx(bar["height"], abs=2)


def picked(reader, home, name):
    return reader.page.locator(f"#{home} select[name={name}] option:checked").inner_text()


def text(reader, selector):
    return reader.page.locator(selector).inner_text()


def rows_of(reader, transfer, split="patient"):
    table = reader.results.configurations
    return table[(table["transfer"] == transfer) & (table["split"] == split)]


def test_each_picker_of_the_top_bar_changes_the_figures_in_place(reader):
    reader.go_to("predictions")
    reader.page.mouse.wheel(0, 150)
    reader.page.wait_for_function("history.state.depth > 140")
    before = top(reader, "#predictions-roc")
    for name, value in {"metric": "sen", "transfer": "pooled", "split": "scan"}.items():
        reader.choose("pickers", name, value)
        assert top(reader, "#predictions-roc") == pytest.approx(before, abs=2), name
    assert "sensitivity" in text(reader, "#predictions-subgroups h3")
    assert "leaky split" in text(reader, "#predictions-roc h3")


def test_a_sections_picker_stays_under_the_mouse_while_the_sections_above_change(reader):
    reader.go_to("predictions")
    for variant in ("Ours", "TCA"):
        before = top(reader, "#predictions select[name=variant]")
        reader.choose("predictions", "variant", variant)
        assert top(reader, "#predictions select[name=variant]") == pytest.approx(before, abs=2)
        assert variant in text(reader, "#predictions-confusion h3")


def test_back_forward_and_a_bookmark_bring_their_figures_and_their_section(reader):
    page = reader.page
    reader.click(".verdicts details[open] summary")
    reader.go_to("trials")
    folded = page.locator("details:not([open])").count()
    reader.click(page.get_by_role("button", name="Seed", exact=True))
    reader.choose("pickers", "transfer", "pooled")
    reader.choose("trials", "only-variant", "TCA")
    bookmark, table = page.url, text(reader, "#trials-table")
    reader.go_to("compute")
    reader.choose("pickers", "transfer", "A -> B")

    page.go_back()
    assert picked(reader, "pickers", "transfer") == "pooled" and is_at(reader, "compute")
    page.go_back()
    assert is_at(reader, "trials") and text(reader, "#trials-table") == table
    page.go_back()
    assert picked(reader, "trials", "only-variant") == "all"
    page.go_forward()
    assert text(reader, "#trials-table") == table

    reader.reset()
    assert picked(reader, "pickers", "transfer") == "A → B" and not page.locator("[aria-sort]").count()
    for visit in (lambda: page.goto(bookmark), page.reload):
        visit()
        assert is_at(reader, "trials") and text(reader, "#trials-table") == table
        assert text(reader, "nav [aria-current]") == "Trials"
        assert page.locator("details:not([open])").count() == folded


def test_an_address_with_stale_keys_or_a_bare_section_opens(reader):
    reader.reset("transfer=gone&variant=constructor&trials-table-page=99")
    assert picked(reader, "pickers", "transfer") == "A → B"
    reader.page.goto(reader.page.url.partition("#")[0] + "#compute")
    assert is_at(reader, "compute")


def test_a_line_opens_on_its_own_choice_and_what_that_cost(reader):
    rows = rows_of(reader, "A -> B")
    [(choice, auc)] = rows.loc[rows["best"], ["variant", "target_auc"]].to_numpy()
    other = next(name for name in ("TCA", "LR") if name != choice)
    reader.choose("predictions", "variant", other)
    reader.click(f"[data-group='{BETWEEN}'] .oracle")

    assert is_at(reader, "variants" if choice == "Ours" else "surface")  # Ours has no parameter to draw
    for home in ("selectors", "splits", "predictions"):
        assert picked(reader, home, "variant") == f"{choice} (the choice)"
    for card in ("variants-table", "variants-ensembles", "trials-table"):
        marked = reader.page.locator(f"#{card} td:has(.choice) .term").all_inner_texts()
        assert marked == [choice] * (3 if card == "trials-table" else 1)
    regret = reader.traces("selectors-overall")[0]["x"][0]
    assert regret == pytest.approx(rows["target_auc"].max() - auc, abs=1e-5)
    reader.page.go_back()
    assert picked(reader, "predictions", "variant") == other


def test_a_section_that_cannot_show_the_variant_says_so(reader):
    reader.choose("predictions", "variant", "TCA")
    assert re.fullmatch(
        "This section has nothing on TCA.*, and shows Ours.", text(reader, "#learning .instead")
    )
    assert reader.page.locator("#predictions .instead").is_hidden()


def test_folds_each_have_their_choice_and_their_figures(reader):
    rows = rows_of(reader, "pooled")
    reader.click(f"[data-group='{POOLED}'] .oracle")
    choices = rows.loc[rows["best"], "variant"]
    assert set(reader.page.locator("#variants-table td:has(.choice) .term").all_inner_texts()) == set(choices)
    reader.choose("predictions", "variant", "LR")
    reader.choose("slices", "fold", "1")
    drawn = [y for trace in reader.traces("slices-C") if trace["name"] == "LR" for y in trace["y"]]
    expected = rows.query("variant == 'LR' and fold == 1")["target_auc"].dropna()
    assert sorted(drawn) == pytest.approx(sorted(expected), abs=1e-5)


def test_a_finding_beyond_noise_is_in_the_headline_its_line_and_the_pairs(reader):
    assert text(reader, "h1").startswith("Adaptation helped in")
    assert "gain beyond noise" in text(reader, f"[data-group='{BETWEEN}'] .verdict.gain")
    reader.click(f"[data-group='{BETWEEN}'] .oracle")
    [pair] = [
        own for own in reader.traces("variants-pairs") if own.get("hovertext", "").startswith("TCA − LR")
    ]
    assert "In AUC: a gain beyond noise" in pair["hovertext"] and pair["x"][0] > 0


def test_a_gain_is_in_bold_only_if_it_is_the_choices(reader):
    kinds = set()
    for line in reader.page.locator("[data-group]:has(.selected .large)").all():
        is_own = line.locator(".selected .large").inner_text() == "TCA"
        assert line.locator(".gain .large").count() == is_own
        assert line.locator(".verdict").inner_text().startswith("TCA: ") != is_own
        kinds.add(is_own)
    assert False in kinds


def test_pointing_at_a_variant_a_parameter_or_a_term_explains_it(reader):
    reader.go_to("variants")
    for key, meaning in {
        "variant:TCA": VARIANTS["TCA"].definition,
        "variant:Ours": DESCRIPTION,
        "parameter:C": "penalty",
        "term:configuration": "one value for each of its parameters",
    }.items():
        reader.point_at(f"#variants [data-term='{key}']")
        assert meaning in text(reader, "#meaning")
    reader.page.mouse.move(0, 0)
    assert reader.page.locator("#meaning").is_hidden()
    assert DESCRIPTION in text(reader, "#compared")
    reader.go_to("glossary")
    assert is_at(reader, "glossary") and "oracle" in text(reader, "#glossary")


def test_only_a_gap_that_is_beyond_noise_and_can_leak_is_called_leakage(reader):
    blame = "What it gains is leakage"
    reader.click(f"[data-group='{BETWEEN_LEAKY}'] .oracle")
    assert "the target cannot leak" in text(reader, "#splits-scores .note")
    assert not reader.page.locator(".choice").count()
    reader.click(f"[data-group='{POOLED_LEAKY}'] .oracle")
    for variant, is_beyond_noise in (("LR", True), ("TCA", False)):  # TCA is near 1 under both splits
        reader.choose("splits", "variant", variant)
        assert (blame in text(reader, "#splits-scores .note")) == is_beyond_noise


def test_failed_trials_are_counted_and_can_be_listed(reader):
    trials = reader.results.trials.query("state == 'failed'")
    assert f"{len(trials)} trials failed" in text(reader, ".flags")
    reader.go_to("trials")
    reader.choose("trials", "scope", "run")
    reader.choose("trials", "only-state", "failed")
    assert text(reader, "#trials-table h3").strip() == f"{len(trials)} trials"
    assert set(reader.page.locator("#trials-table td:last-child").all_inner_texts()) == {"OSError"}


def test_any_change_of_a_tables_rows_turns_it_back_to_its_first_page(reader):
    reader.choose("trials", "scope", "run")
    for change in (("trials", "only-state", "complete"), ("pickers", "transfer", "pooled")):
        reader.click("#trials-table [name=Next]")
        assert "21 to 40 of" in text(reader, "#trials-table .pager")
        reader.choose(*change)
        assert re.search(r"\b1 to 20 of", text(reader, "#trials-table .pager"))


def test_copy_copies_and_says_so(reader):
    reader.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    reader.click("#methods-text [name=Copy]")
    expect(reader.page.locator("#methods-text [name=Copy]")).to_have_text("Copied", timeout=60_000)
    assert reader.page.evaluate("navigator.clipboard.readText()") == text(reader, "#methods-text .prose")


@pytest.mark.parametrize("width", [1024, 1440])
def test_no_column_of_a_table_is_cut_off(reader, width):
    reader.page.set_viewport_size({"width": width, "height": 768})
    overflows = (
        "all => all.filter(own => own.scrollWidth > own.clientWidth).map(own => own.parentElement?.id)"
    )
    assert not reader.page.locator("html, #overview .card, .scroll").evaluate_all(overflows)


@pytest.mark.parametrize("positive", ["AD", "CN"])
def test_subgroups_follow_the_metric_and_the_class_and_hide_no_group(baselines, positive):
    reader, results = baselines, baselines.results
    reader.reset("variant=LR")
    reader.choose("predictions", "class", positive)
    config, index = results.chosen[results.study.all_settings()[0], "LR"], ["AD", "MCI", "CN"].index(positive)
    seeds = [results.predictions(f"{config}-{seed}") for seed in results.study.seeds]
    scans, cases = results.cohort.iloc[seeds[0].rows], seeds[0].labels == index
    groups = [scans["sex"] == "F", scans["sex"] == "M", scans["age"] < 70, scans["age"] >= 70]

    def auc(own, members):
        both = 0 < cases[members].sum() < members.sum()
        return roc_auc_score(cases[members], own.probabilities[members, index]) if both else np.nan

    def sensitivity(own, members):
        found = own.probabilities.argmax(1)[members & cases] == index
        return found.mean() if len(found) else np.nan

    for metric, score in (("sen", sensitivity), ("auc", auc)):
        reader.choose("pickers", "metric", metric)
        expected = [np.mean([score(own, members.to_numpy()) for own in seeds]) for members in groups]
        dots = reader.traces("predictions-subgroups")[: len(groups)]
        np.testing.assert_allclose(np.array([dot["x"][0] for dot in dots], float), expected, atol=1e-5)
    fewest = np.array([min(cases[members].sum(), (~cases[members]).sum()) for members in groups])
    shown = reader.look("predictions-subgroups").locator("svg text").all_text_contents()
    assert (fewest < 2).any() and shown.count("none") == (fewest == 0).sum()
    assert sum("no interval" in own for own in shown) == (fewest == 1).sum()
    assert [dot["marker"]["symbol"] == "circle" for dot in dots] == list(fewest > 1)


def test_sections_that_a_run_cannot_have_are_left_out_and_listed(baselines):
    baselines.reset()
    absent = ["Transfers", "Learning curves", "Saliency", "Attention", "Features"]
    assert baselines.page.locator("nav a[hidden]").all_text_contents() == absent
    assert baselines.page.locator("#left-out dt").all_inner_texts() == absent
    assert not baselines.page.locator(".empty:visible").count()
    baselines.reset("section=attention")  # a colleague's link
    assert "No variant with attention" in text(baselines, "#attention") and is_at(baselines, "attention")


def test_printing_draws_every_figure_at_the_width_of_its_card(baselines):
    baselines.reset()
    baselines.go_to("compute")
    # This listener comes after the page's own, and so sees what the printer gets.
    baselines.page.evaluate("""addEventListener("beforeprint", () => {
      window.printed = [...document.querySelectorAll(".plot")].map(plot => [
        plot.clientWidth, plot.querySelector(".main-svg")?.clientWidth, plot.querySelectorAll("text").length
      ]);
      window.canvases = document.querySelectorAll(".plot canvas").length;
    })""")
    assert baselines.page.pdf().startswith(b"%PDF")
    printed = baselines.page.evaluate("printed")
    assert len(printed) > 8 and all(drawn == width and labels for width, drawn, labels in printed)
    assert baselines.page.evaluate("canvases") == 0  # WebGL would print blank
    assert is_at(baselines, "compute") and baselines.look("compute").locator(".main-svg").count()


def test_an_unlabelled_target_has_a_choice_and_no_score(browser, tmp_path):
    keys = {"variants": ["LR", "CORAL"], "search": {"C": [0.1, 1]}, "unlabelled": "B"}
    reader = Reader(browser, fake_run(tmp_path, **keys))
    choice = text(reader, ".selected .large")
    reader.click("[data-group] .oracle")
    assert is_at(reader, "surface") and picked(reader, "surface", "variant") == f"{choice} (the choice)"
    assert "source validation AUC" in text(reader, "#surface-map h3")
    assert choice in text(reader, "#selectors-overall table")
    assert reader.page.locator("#predictions").is_hidden() and "lacks the labels" in text(reader, "#left-out")
    assert not reader.problems
    reader.page.close()


def test_a_live_page_refreshes_itself_and_keeps_the_pickers_and_the_place(browser, tmp_path):
    keys = {"variants": ["LR", "CORAL"], "search": {"C": [0.1, 1.0]}}
    running = fake_run(tmp_path / "run", progress="running", states=("unfinished",), **keys)
    later = Results(fake_run(tmp_path / "later", **keys))
    finished = write_page(later, summarise(later))
    reader = Reader(browser, running, clock=True)
    assert "Still running" in text(reader, "#overview")
    reader.go_to("trials")
    reader.choose("pickers", "metric", "spe")
    finished.replace(reader.results.folder.report)
    with reader.page.expect_navigation(wait_until="commit"):
        reader.page.clock.fast_forward(20_000)
    expect(reader.page.locator(".flags")).not_to_contain_text("Still running", timeout=60_000)
    reader.page.wait_for_load_state()
    assert is_at(reader, "trials") and "Target specificity" in text(reader, "#trials-table")
    reader.page.evaluate("window.stayed = true")
    reader.page.clock.fast_forward(20_000)
    assert reader.page.evaluate("window.stayed") and not reader.problems
    reader.page.close()
