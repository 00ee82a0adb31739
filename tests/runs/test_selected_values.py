from rich.console import Console

from ad2a.report.publish import publish
from ad2a.runs.selected_values import selected_values
from ad2a.runs.status import status
from search.driver import search
from tests.helpers import runs


def test_status_and_the_summary_print_what_the_selector_chose_and_not_the_objective(tiny, tmp_path):
    keys = {"variants": ["ADN", "AD2A"], "train": {"epochs": 2}}
    grid = {"trials": 5, "pruner": "none", "alpha": [0.5, 0.123456], "beta": [0.1, 1]}
    for select in ("paper", "entropy", "ensemble"):
        results = runs.serially(
            search(runs.study(tiny, **keys, search=grid | {"select": select})), tmp_path / "run"
        )
        chosen = results.trials.query("selected and variant == 'AD2A'")
        expected = (
            f"the ensemble of {len(chosen)} configurations"
            if select == "ensemble"
            else f"alpha={chosen['alpha'].item():g} beta={chosen['beta'].item():g}"
        )
        assert list(selected_values(results).values()) == [expected]  # ADN has nothing to choose
        console = Console(record=True, width=200)
        console.print(status(str(tmp_path / "run")))
        assert expected in console.export_text().partition("selected")[2]
    publish(tmp_path / "run", console)
    assert expected in console.export_text()
