"""The same search on real Ray, with different numbers of slots and across a kill."""

import subprocess

import pytest

from ad2a.runs.folder import RunFolder
from ad2a.runs.results import Results
from search.driver import search
from tests.helpers import clusters, runs

SEARCH = {"variants": ["AD2A"], "seeds": [0, 1], "search": {"trials": 14}}
COLUMNS = ["trial", "alpha", "beta", "state", "epochs", "objective", "selected", "best", "target_auc"]


@pytest.mark.slow
def test_trials_states_and_predictions_are_the_same_on_1_2_and_6_slots_and_across_kills(tiny, tmp_path):
    expected = runs.serially(search(runs.study(tiny, **SEARCH)), tmp_path / "calm")
    assert set(expected.trials["state"]) == {"complete", "pruned"}
    study = runs.study_file(tmp_path, tiny, **SEARCH)
    with clusters.Cluster(tmp_path) as cluster:
        environment = clusters.environment(RAY_AUTH_TOKEN_PATH=cluster.token)
        for slots in (1, 2, 6):
            run = RunFolder(tmp_path / str(slots))
            command = [*runs.CLI, "search", study, "--out", run.path, "--address", cluster.address]
            with cluster.workers(1, cpus=slots, gpus=0):
                if slots == 2:
                    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as driver:
                        clusters.until(lambda run=run: len(run.trial_names()) > 16, "TPE's first points")
                        driver.kill()
                    assert "unfinished" in {record.state for record in run.read_trials().values()}
                subprocess.run(command, env=environment, check=True, timeout=900)
            results = Results(run.path)
            assert results.progress.slots == slots
            assert results.trials[COLUMNS].equals(expected.trials[COLUMNS])
            assert runs.all_probabilities(results) == runs.all_probabilities(expected)
