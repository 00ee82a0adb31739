"""The table that papers print, and what a real TeX makes of all the tables."""

import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

from ad2a.report import paper_table, verdicts
from ad2a.report.export import write_tables
from ad2a.report.formats import latex, latex_text
from ad2a.report.summary import summarise
from ad2a.runs.folder import RunFolder
from tests.helpers.planted import cohort, plant, reported

needs_tex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
OURS = "Ours with_attention and a long name v2.0"
SITES = [
    "Hammersmith Hospital Philips 3T",
    "ADNI_GO_WWW_MMM_harmonised_2024",
    "Zürich 50% \\input{x} & 北京 $α$",
]
TASKS = ["AD vs CN", "progressive MCI vs stable MCI"]
VARIANTS = ["ADN", "ADN-T", "AD2A-S", "AD2A", "DANN", "DeepCORAL", OURS]


def compiled(folder, body, options=""):
    """The number of pages. No error and no overfull box is allowed."""
    preamble = rf"\documentclass[{options}]{{article}}\usepackage{{array,booktabs,graphicx}}"
    (folder / "main.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}")
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "main.tex"]
    status = subprocess.run(command, cwd=folder, capture_output=True).returncode
    log = (folder / "main.log").read_text("latin-1")
    assert (
        not re.findall(r"(?m)^!.*|^Overfull.*\n.*|.*Float too large.*|^Missing character.*", log)
        and not status
    )
    return int(re.search(r"\((\d+) pages?", log)[1])


def rows_of(markdown):
    """Each table's rows, with bold text between angle brackets."""
    rows = []
    for token in MarkdownIt("commonmark").enable("table").parse(markdown):
        if token.type == "tr_open":
            rows.append([])
        elif token.children and token.level > 1:
            signs = {"strong_open": "<", "strong_close": ">"}
            rows[-1].append("".join(signs.get(part.type, part.content) for part in token.children))
    return rows


@pytest.fixture(scope="module")
def twelve(tmp_path_factory):
    """Twelve settings and seven variants, with long names. Ours is better than ADN and worse than DANN."""
    transfers = [f"{a} -> {b}" for a in SITES for b in SITES if a != b]
    keys = {"tasks": TASKS, "transfers": transfers, "variants": VARIANTS, "primary": OURS}
    scans = cohort(SITES, 120, 1, ("AD", "CN", "progressive MCI", "stable MCI"))
    skills = {"ADN": -0.5, "DANN": 3}
    keys |= {"variant": {OURS: {"losses": {"gamma": "mmd"}}}, "named_before": OURS}
    results = plant(tmp_path_factory.mktemp("twelve"), scans, lambda name, _: skills.get(name, 1), **keys)
    write_tables(results, summary := summarise(results))
    return results.folder.tables, summary


def test_cells_hold_the_summarys_scores_with_the_best_in_bold_and_the_primarys_verdicts(twelve):
    tables, summary = twelve
    rows = rows_of((tables / "paper.md").read_text())
    first, second = rows[:8], rows[8:]
    headings, *body = (left + right[1:] for left, right in zip(first, second, strict=True))
    assert headings[1] == "AD vs CN, D1 → D2" and headings[-1] == "all tasks, Mean of 12"
    assert f"D1: {SITES[0]}; D2: " in (tables / "paper.md").read_text()
    for name, *shown in body:
        scores = pd.concat([summary.variants, summary.means]).query("variant == @name")
        pairs = pd.concat([summary.pairs, summary.over_settings]).query("variant == @OURS and other == @name")
        marks = [paper_table.MARKS.get(own, "") for own in pairs.verdict] or [""] * 13
        means = [f"<{100 * own:.1f}>" if name == "DANN" else f"{100 * own:.1f}" for own in scores.auc]
        expected = zip(means, scores.auc_sd, marks, strict=True)
        assert shown == [f"{mean} ± {100 * sd:.1f} {mark}".strip() for mean, sd, mark in expected]
    last = {row[0]: row[-1] for row in body}
    assert last["ADN"].endswith("*") and last["DANN"].endswith("†")
    numbers = pd.read_csv(tables / "paper.csv")
    assert len(numbers) == 7 * 13 and set(numbers.variant[numbers.best]) == {"DANN"}
    np.testing.assert_allclose(summary.means.auc, summary.variants.groupby("variant", sort=False).auc.mean())


@needs_tex
@pytest.mark.parametrize("name", ["paper", "paper_intervals"])
def test_twelve_settings_with_long_names_fit_a_page_unscaled(twelve, name):
    tables, _ = twelve
    assert not re.search(r"resizebox|scalebox|\\input\{", (tables / f"{name}.tex").read_text())
    assert compiled(tables, rf"\begin{{table}}\caption{{Scores}}\input{{{name}}}\end{{table}}") == 1
    assert compiled(tables, rf"\input{{{name}}}", "twocolumn,12pt") <= 2


@needs_tex
def test_every_table_compiles(twelve, regressed, tmp_path):
    write_tables(regressed, summarise(regressed), RunFolder(tmp_path))
    for tables in (twelve[0], tmp_path / "tables"):
        files = [path.stem for path in tables.glob("*.tex") if path.stem != "main"]
        assert {"paper", "effects", "variants"} < set(files)
        assert compiled(tables, "".join(rf"\input{{{name}}}" for name in files))


@needs_tex
def test_any_text_compiles_within_its_room(tmp_path):
    rng, signs = np.random.default_rng(0), list("\\{}$&#^_~%\"'`-,<>|[]*! \nWαé北🙂")
    texts = ["".join(rng.choice(signs, 20)) for _ in range(200)] + [chr(code) * 9 for code in range(1024)]
    boxes = (rf"\parbox{{32pt}}{{\raggedright {latex_text.escape(text, 32)}}}\par" for text in texts)
    assert compiled(tmp_path, r"\footnotesize " + "\n".join(boxes))


def test_without_a_primary_each_variant_is_set_against_its_control(tmp_path):
    def state(record):
        return "failed" if (record.variant, record.setting.fold) == ("ADN", 1) else "complete"

    keys = {"variants": ["ADN", "ADN-T", "AD2A"], "transfers": ["pooled"], "folds": 2, "splits": ["scan"]}
    reported(plant(tmp_path, cohort(), lambda name, _: 1 + 2 * (name == "AD2A"), state=state, **keys))
    text = (tmp_path / "tables/paper_intervals.md").read_text()
    headings, *body = rows_of(text)
    assert headings[1:] == [
        f"AD vs CN, scan split (leaky), pooled, {name}" for name in ("AUC", "ACC", "BACC")
    ]
    assert [row[1].partition("]")[2] for row in body] == [" §", "", " *"] and "ADN-T for AD2A" in text
    assert pd.read_csv(tmp_path / "tables/paper.csv").verdict.tolist()[-1] == verdicts.GAIN


def test_the_least_error_is_the_best_and_a_run_without_scores_has_no_table(regressed, tmp_path):
    summary = summarise(regressed)
    table = paper_table.of_run(regressed, summary)
    assert [name for name, row in table.rows if row[0].best] == [
        summary.variants.set_index("variant").mae.idxmin()
    ]
    failed = plant(tmp_path, cohort(people=20), state=lambda _: "failed")
    assert paper_table.of_run(failed, summarise(failed)) is None


@needs_tex
def test_a_table_that_no_page_can_hold_breaks_between_its_blocks(tmp_path):
    cell = paper_table.Cell("1234.5", "± 123.4", "[1000.0, 1469.0]", True, "*‡§")
    names = [f"{OURS} {number}" for number in range(30)]
    columns = [paper_table.Column(f"regress volume {at // 4}", f"site {at}", [cell] * 30) for at in range(9)]
    table = paper_table.PaperTable(names, columns, pd.DataFrame(), "Test MAE", [])
    for options in ("", "twocolumn"):
        assert compiled(tmp_path, latex.paper(table, "sd") + latex.paper(table, "interval"), options) > 2
