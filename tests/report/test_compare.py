"""`compare`, and a report outside its run."""

import io
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from rich.console import Console
from typer.testing import CliRunner

from ad2a.errors import InputError
from ad2a.report import verdicts
from ad2a.report.compare import compare
from ad2a.report.publish import publish
from ad2a.report.summary import summarise
from ad2a.runs.results import Results
from cli import app
from tests.helpers.fake_runs import SECRET, fake_run
from tests.helpers.planted import cohort, plant

pytestmark = pytest.mark.filterwarnings("error")
DIFFERENCE = ["auc_diff", "auc_diff_low", "auc_diff_high", "p"]


def files(folder):
    return {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}


def test_two_runs_differ_as_their_variants_would_in_one_run_whatever_the_order_of_scans(tmp_path):
    keys = {"transfers": ["A -> B", "B -> A"]}
    both = summarise(plant(tmp_path / "both", cohort(people=40), variants=["ADN", "AD2A"], **keys))
    plant(tmp_path / "a", cohort(people=40), variants=["ADN"], **keys)
    second = plant(tmp_path / "b", cohort(people=40), variants=["AD2A"], seeds=[7, 2, 1, 0], **keys)
    # As from a manifest that lists its scans from last to first.
    second.folder.write_cohort(second.cohort[::-1].assign(person=second.cohort.person.to_numpy()), None)
    second.folder.write_splits({key: type(own)(own.roles[::-1]) for key, own in second.splits.items()})
    for trial, scores in second.scores.items():
        scores.probabilities = {key: own[::-1].copy() for key, own in scores.probabilities.items()}
        second.folder.write_scores(trial, scores)

    found = compare([str(tmp_path / "a"), tmp_path / "b"])
    assert set(found.pairs.variant + " − " + found.pairs.other) == {"AD2A (b) − ADN (a)"}
    np.testing.assert_allclose(found.pairs[DIFFERENCE], both.pairs[DIFFERENCE])
    np.testing.assert_allclose(found.over_settings[DIFFERENCE], both.over_settings[DIFFERENCE])
    assert set(found.keys.key) == {"variants", "seeds"} and "scored: 0, 1, 2." in " ".join(found.notes)


def test_the_command_names_the_keys_and_finds_the_gain(tmp_path):
    scans, name = cohort(people=200).assign(subject=lambda own: SECRET + own.subject), "<b>new & _"
    keys = {"variants": ["ADN", "AD2A"], "transfers": ["pooled"], "folds": 2}
    plant(tmp_path / "old", scans, **keys)
    keys |= {"train": {"learning_rate": 0.5}, "manifest": f"/data/{SECRET}/other.csv"}
    plant(tmp_path / name, scans, lambda variant, _: 1 + (variant == "AD2A"), **keys)
    before = files(tmp_path / "old")
    for _ in range(2):
        done = CliRunner().invoke(
            app, ["compare", *(str(tmp_path / own) for own in ("old", name)), "--out", str(tmp_path / "out")]
        )
        assert done.exit_code == 0 and done.stdout.splitlines()[-1] == str(tmp_path / "out/report.html")
    assert "train.learning_rate" in done.stdout and files(tmp_path / "old") == before
    pairs, differing = (pd.read_csv(tmp_path / f"out/tables/{own}.csv") for own in ("pairs", "keys"))
    assert pairs.differs.tolist() == [False, True] and pairs.verdict[1] == verdicts.GAIN
    assert set(differing.key) == {"manifest", "train.learning_rate"}
    text = (tmp_path / "out/report.html").read_text()
    page = BeautifulSoup(text, "html.parser")
    assert page.h1.text == "Beyond noise: 1 of 2 comparisons." and SECRET not in text
    assert [row.text for row in page.select("th[scope=row]") if row.parent.b] == [f"AD2A ({name})"]


def test_another_source_is_paired_on_the_same_target_and_other_settings_are_named(tmp_path):
    for name, transfers in (("x/run", ["A -> C", "A -> B"]), ("y/run", ["A + B -> C"])):
        plant(tmp_path / name, cohort("ABC", 20), variants=["ADN"], transfers=transfers)
    found = compare([tmp_path / "x/run", tmp_path / "y/run"])
    assert found.pairs[["transfer", "variant"]].to_numpy().tolist() == [["A -> C", "ADN (2: run)"]]
    assert "A -> B" in found.notes[0] and "A + B -> C is set against A -> C" in found.notes[1]


def test_a_regression_and_its_copy_do_not_differ(regressed, tmp_path):
    console, copy = Console(file=io.StringIO()), shutil.copytree(regressed.folder.path, tmp_path / "copy")
    found = compare([regressed.folder.path, copy], str(tmp_path / "out"), console)
    assert (found.pairs.mae_diff == 0).all() and set(found.pairs.verdict) == {verdicts.NO_GAIN}
    assert "No key differs" in console.file.getvalue() and "AUC" not in console.file.getvalue()


def relabelled(scans):
    return scans.assign(label=scans.label.mask(scans.subject == "1-0", "CN"))


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        (lambda scans: scans[scans.subject != "1-3"], {}, "test 20 and 19 people, and only one tests 1-3"),
        (lambda scans: scans[:-1], {}, "different numbers of scans of 1-19"),
        (relabelled, {}, "labels differ for 1-0"),
        (None, {"target": {"labelled": 0.5}}, "may be the cause: target.labelled"),
        (None, {"seeds": [5, 6]}, "share no seed"),
        (None, {"transfers": ["B -> A"]}, "no task and split with the same test people"),
        (None, {"state": lambda _: "failed"}, "no complete configuration"),
    ],
)
def test_runs_that_cannot_be_paired_are_refused_with_the_cause(tmp_path, change, keys, message):
    scans = cohort(people=20)
    plant(tmp_path / "a", scans, variants=["ADN"])
    plant(
        tmp_path / "b", (change(scans) if change else scans).reset_index(drop=True), variants=["ADN"], **keys
    )
    with pytest.raises(InputError, match=message):
        compare([tmp_path / "a", tmp_path / "b"], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_mistaken_arguments_lose_nothing(tmp_path):
    scans = cohort(people=20)
    a, b = (plant(tmp_path / name, scans, variants=["ADN"]).folder.path for name in "ab")
    blind = scans.assign(label=scans.label.mask(scans.domain == "B", ""))
    unlabelled = [plant(tmp_path / name, blind, variants=["ADN"]).folder.path for name in "cd"]
    (tmp_path / "report.html").write_text("mine")
    for runs, out, message in (
        (str(a), None, "two or more runs"),
        ([a, f"{a}/."], None, "given twice"),
        ([a, tmp_path], None, "not a run folder"),
        (unlabelled, None, "lack labels"),
        ([a, b], b, "is a run"),
        ([a, b], tmp_path, "did not write"),
        ([a, b], tmp_path / "report.html", "Cannot write"),
    ):
        with pytest.raises(InputError, match=message):
            compare(runs, out)
    assert (tmp_path / "report.html").read_text() == "mine" and not Results(b).folder.report.exists()


def test_a_report_elsewhere_writes_nothing_in_the_run(tmp_path, monkeypatch):
    run, out = fake_run(tmp_path / "run", variants=["LR", "CORAL"], points=2), tmp_path / "out"
    before = files(run)
    done = CliRunner().invoke(app, ["report", str(run), "--out", str(out)])
    assert done.stdout.splitlines()[-1] == str(out / "report.html") and files(run) == before
    publish(run)
    written = [path.relative_to(out) for path in out.rglob("[!.]*.*")]
    assert len(written) > 30 and all((out / own).read_bytes() == (run / own).read_bytes() for own in written)

    monkeypatch.setattr(os, "access", lambda *_: False)  # no permission stops root
    with pytest.raises(InputError, match=r"read-only.*--out"):
        publish(run)
