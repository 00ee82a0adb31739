import pytest
from rich.console import Console

from ad2a import machine
from ad2a.training.pace import Pace
from search import duration
from search.driver import search
from search.dry_run import dry_run
from tests.helpers import runs


def test_a_dry_run_times_this_machine_and_leaves_out_what_is_trained(tiny, tmp_path):
    study = runs.study(tiny, variants=["AD2A"], search={"trials": 1})
    plan, console = dry_run(search(study), tmp_path / "run", on_cpus=True), Console(record=True, width=200)
    console.print(plan)
    assert plan.duration.seconds > 0 and "on 1 CPU core" in console.export_text()
    study = runs.study(tiny, variants=["AD2A"], search={"trials": 4})
    results = runs.serially(search(study), tmp_path / "run")
    again = dry_run(search(study), tmp_path / "run")
    assert (again.trained, again.left, again.duration) == (results.compute["trained"], 0, None)
    assert dry_run(search(runs.study(tiny, variants=["AD2A"])), tmp_path / "run").left > 0


def test_the_time_is_the_scans_to_train_at_the_timed_pace_over_the_cores(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(duration, "pace", lambda *_: Pace(trained=1, scored=0))
    monkeypatch.setattr(machine, "cpus", lambda: 2)
    study = runs.study(tiny, variants=["ADN", "AD2A"], seeds=[0, 1], train={"epochs": 50})
    plan, console = dry_run(search(study), tmp_path / "run", on_cpus=True), Console(record=True, width=200)
    assert plan.duration.seconds == pytest.approx(plan.workload.cost / 2)
    console.print(plan)
    assert f"about {plan.workload.cost / 120:.0f} minutes, on 2 CPU cores" in console.export_text()
