"""Each command's function takes its files as strings."""

from pathlib import Path

from ablations.grid import ablation
from ad2a.data.synth import synthesise
from ad2a.runs.preview import split
from ad2a.study_template import write_study
from search.driver import search


def test_from_a_cohort_to_a_planned_run_with_strings_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    synthesise("cohort", subjects=12, domains=2, resolution=24, classes=("CN", "AD"))
    assert write_study("cohort/manifest.csv", "study.toml") == Path("study.toml")
    assert len(split("study.toml", "run").audit) == 1
    assert search("study.toml").study == ablation("study.toml").study
