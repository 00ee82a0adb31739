"""Commands that start no Ray. tests/whole_runs/test_whole_runs.py has the others."""

import contextlib
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import cli
from ad2a.runs.folder import RunFolder
from search.running.in_process import InProcess
from tests.helpers import runs


def invoke(*arguments):
    return CliRunner().invoke(cli.app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(autouse=True)
def no_ray(monkeypatch):
    refusing = InProcess(lambda *_: pytest.fail("training began"))
    monkeypatch.setattr("search.running.dispatch.dispatcher", lambda _: contextlib.nullcontext(refusing))


def test_help_imports_no_heavy_library():
    code = "import cli, sys; cli.app(['search', '--help'], standalone_mode=False); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], cwd=runs.ROOT, capture_output=True, text=True, check=True
    )
    assert not {"numpy", "pandas", "torch", "ray", "optuna"} & set(loaded.stdout.split())


def test_synth_init_and_split_follow_each_other(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "synthetic" in invoke("synth", "data", "--subjects", 15, "--resolution", 16).output
    assert invoke("init", "data/manifest.csv").exit_code == 0
    assert invoke("init", "data/manifest.csv").exit_code == 2
    shown = invoke("split", "study.toml", "--out", "run", "--set", "splits=[patient, scan]")
    assert "0% of val scans are of a person in training" in shown.output and "(leaky)" in shown.output
    table = pd.read_csv("run/splits.csv")
    assert {"task", "transfer", "split", "fold", "seed", "path", "subject", "visit", "domain", "role"} <= set(
        table
    )
    assert set(table["role"]) == {"train", "val", "test"} and table["transfer"].nunique() == 2


def test_all_bad_scans_are_listed_in_one_message(tiny, tmp_path):
    def spoil(table):
        source = table.loc[0, "path"]
        (tmp_path / "cut.nii.gz").write_bytes(Path(source).read_bytes()[:-300])
        image = nib.load(source)
        nib.save(nib.Nifti1Image(np.asarray(image.dataobj)[1:], image.affine), tmp_path / "small.nii")
        nib.save(
            nib.Nifti1Image(np.asarray(image.dataobj), image.affine + np.eye(4, k=3) * 9),
            tmp_path / "moved.nii",
        )
        table.loc[1:4, "path"] = [
            str(tmp_path / name) for name in ("gone.nii", "cut.nii.gz", "small.nii", "moved.nii")
        ]

    study = runs.study_file(tmp_path, runs.edited(tiny, tmp_path / "m.csv", spoil))
    result = invoke("search", study, "--out", tmp_path / "run")
    heading, *rows = result.output.splitlines()
    assert result.exit_code == 2 and heading == "4 of 48 scans cannot be used:"
    for row, (number, name) in zip(rows, enumerate(["gone", "cut", "small", "moved"], 3), strict=True):
        assert f"m.csv row {number}" in row and name in row
    assert "different grid" in rows[2] and "different grid" in rows[3]
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "transfers=[site-A -> site-X]"], "no domain 'site-X'"),
        (["--set", "tasks=[AD vs NC]"], "no scan has the class 'NC'"),
        (["--set", "transfers=[pooled]", "--set", "folds=30"], "class 'AD' is too small to split"),
        (["--set", "splits=[visit]"], "two or more visits"),
        (["--set", "search.trails=3"], "Did you mean 'trials'?"),
        (["--set", "model.channels=[8,16,32,64,128]"], "model.channels has 5 stages"),
        (["--set", "variants=[VoxCNN]"], "VoxCNN needs at least 16 voxels"),
        (["--set", "manifest=absent.csv"], "absent.csv"),
        (
            ["--set", "search.trials=100000", "--set", "search.beta={low=0,high=1}", "--set", "seeds=[0,1]"],
            "at most 100,000",
        ),
        (["--preset", "tabel2"], "Did you mean 'table2'?"),
        (["--time-limit", "soon"], "--time-limit"),
        (["--gpus-per-trial", "2"], "--gpus-per-trial"),
    ],
)
def test_a_mistake_is_exit_2_and_one_message(tiny, tmp_path, options, message):
    result = invoke("search", runs.study_file(tmp_path, tiny), "--out", tmp_path / "run", *options)
    assert result.exit_code == 2 and message in result.output


def test_a_second_driver_and_somebody_elses_folder_are_refused(tiny, tmp_path):
    study = runs.study_file(tmp_path, tiny)
    with RunFolder(tmp_path / "run").locked():
        second = runs.cli("search", study, "--out", tmp_path / "run")
    assert second.returncode == 2 and "Another driver" in second.stderr
    (tmp_path / "trials.csv").write_text("mine")
    assert "would overwrite its trials.csv" in invoke("search", study, "--out", tmp_path).output
    assert (tmp_path / "trials.csv").read_text() == "mine"
    assert "is not a run folder" in invoke("report", tmp_path).output
