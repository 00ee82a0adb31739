"""`plan`, and the simulations behind it and behind the primary variant's verdicts."""

import numpy as np
import pytest
from typer.testing import CliRunner

from ad2a.errors import InputError
from ad2a.report.plan import plan
from ad2a.runs.results import Results
from benchmarks.findings import Scenario, achieved_power, false_findings
from cli import app
from tests.helpers.fake_runs import fake_run
from tests.helpers.planted import cohort, plant


def test_equal_variants_are_seldom_called_different_though_settings_share_people_and_models():
    found = false_findings(Scenario(30, 30, 5, 0.02), 400)
    # 5%, and two standard errors of 400 runs.
    assert max(found["any of 12, Holm"], found["a mean over settings"], found["any of 3 means, Holm"]) < 0.072
    assert found["a mean, if independent"] > 0.1


@pytest.mark.parametrize("scenario", [Scenario(30, 30, 3, 0.04, 0.1), Scenario(60, 0, 3, 0.05, 0.2)])
def test_the_advised_study_has_its_power(scenario):
    found = achieved_power(scenario, 80)
    assert found["advised"] > 0.95 and 0.8 <= found["power"] < 1


@pytest.fixture(scope="module")
def pilot(tmp_path_factory):
    keys = {"variants": ["ADN", "ADN-T", "AD2A"], "transfers": ["A -> B", "A -> C"], "seeds": [0, 1, 2]}
    return fake_run(tmp_path_factory.mktemp("pilot"), points=1, primary="AD2A", **keys)


def test_a_smaller_difference_or_more_power_needs_more(pilot):
    usual, smaller, surer = (plan(str(pilot), *own).table for own in ((0.1,), (0.07,), (0.1, 0.9)))
    assert usual.other.tolist() == ["ADN", "ADN-T"] * 3 and usual.pilot_people.tolist() == [40] * 4 + [80] * 2
    for harder in (smaller, surer):
        assert not (harder.seeds * harder.people <= usual.seeds * usual.people).any() and harder.seeds.count()
    assert plan(pilot, 1e-4).table.seeds.isna().all() and set(plan(pilot).table.difference) == {0.02}


def test_hours_grow_with_seeds_and_with_people_only_where_those_are_trained_on(pilot, tmp_path):
    pooled = fake_run(tmp_path, points=1, variants=["ADN-T", "AD2A"], transfers=["pooled"], seeds=[0, 1, 2])
    for run in (pilot, pooled):
        table, hours = plan(run, 0.08).table, Results(run).trials.seconds.sum() / 3600
        growth = table.people / table.pilot_people
        assert (growth > 1).any()
        np.testing.assert_allclose(
            table.hours, hours * table.seeds / 3 * (growth if run == pooled else 1), 0.05
        )


def test_the_command_prints_the_advice(pilot, regressed):
    done = CliRunner().invoke(app, ["plan", str(pilot), "--difference", "0.1"])
    row = plan(pilot, 0.1).table.iloc[0]
    assert done.exit_code == 0 and f"AD2A − ADN {row.seeds:.0f} {row.people:.0f} " in " ".join(
        done.stdout.split()
    )
    assert "0.1 in AUC" in done.stdout and "in MAE" in plan(regressed.folder.path).notes[0]


@pytest.mark.parametrize(
    ("keys", "options", "message"),
    [
        ({"seeds": [0]}, {}, "has one seed"),
        ({"variants": ["ADN"]}, {}, "no comparison"),
        ({"state": lambda _: "failed"}, {}, "no comparison"),
        ({}, {"difference": 2}, "such as 0.02"),
        ({}, {"difference": float("nan")}, "such as 0.02"),
        ({}, {"power": 80}, "from 0.5 to 0.99"),
    ],
)
def test_what_cannot_be_planned_is_refused(tmp_path, keys, options, message):
    plant(tmp_path, cohort(people=20), **{"variants": ["ADN-T", "AD2A"]} | keys)
    with pytest.raises(InputError, match=message):
        plan(tmp_path, **options)
