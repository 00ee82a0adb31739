"""The queue, Optuna and the workers' code together, one job at a time."""

import dataclasses
import errno
import os
import shutil
import time

import numpy as np
import optuna
import pytest
from optuna.trial import TrialState

from ablations.grid import ablation
from ad2a import files
from ad2a.cohort.loading import load_cohort
from ad2a.errors import InputError
from ad2a.runs import tables
from ad2a.runs.arrays import load_arrays
from ad2a.runs.folder import RunFolder
from ad2a.runs.results import Results
from ad2a.study_tables import PRUNERS, SAMPLERS
from ad2a.trials import worker
from ad2a.trials.job import Outcome, WarmUp
from search.choosing.journal import open_journal
from search.choosing.studies import budgets
from search.driver import search
from tests.helpers import runs
from tests.helpers.jobs import drain, instant, recording, weight

CHOICES = ["trial", "alpha", "beta", "state", "epochs", "objective", "selected", "best"]


def journal(results):
    storage = open_journal(results.folder.journal)
    names = optuna.get_all_study_names(storage)
    return {name: optuna.load_study(study_name=name, storage=storage).trials for name in names}


@pytest.fixture(scope="module")
def searched(tiny, tmp_path_factory):
    study = runs.study(tiny, seeds=[0, 1], search={"trials": 12})
    return runs.serially(search(study), tmp_path_factory.mktemp("search") / "run")


def test_the_journal_holds_pruned_trials_and_they_ran_fewer_epochs(searched):
    trials = [trial for own in journal(searched).values() for trial in own]
    assert {trial.state for trial in trials} == {TrialState.PRUNED, TrialState.COMPLETE}
    for trial in trials:
        seeds = searched.trials[searched.trials["config"] == trial.user_attrs["config"]]
        assert set(seeds["state"]) == {trial.state.name.lower()} and len(seeds) == 2
        assert trial.value == pytest.approx(seeds["objective"].mean())
        if trial.state == TrialState.PRUNED:
            assert set(seeds["epochs"]) == {1 + trial.last_step} and trial.last_step in (1, 3)
            assert seeds["target_auc"].isna().all()
        else:
            assert set(seeds["epochs"]) == {5}


def test_every_variant_and_the_papers_point_are_trained_to_the_end(searched):
    complete = searched.configurations.query("state == 'complete'")
    assert len(complete.query("variant == 'AD2A' and alpha == 0.5 and beta == 0.1")) == 1
    assert len(complete.query("variant == 'AD2A-S' and alpha != alpha and beta == 0.1")) == 1
    assert complete.groupby("variant")["selected"].sum().to_dict() == dict.fromkeys(
        searched.study.variants, 1
    )
    assert complete["best"].sum() == 1
    assert searched.configurations["variant"].value_counts().to_dict() == {
        "AD2A": 6,
        "AD2A-S": 6,
        "ADN": 1,
        "ADN-T": 1,
    }


def test_only_weights_that_can_still_be_used_are_kept(searched):
    for record in searched.records.values():
        assert searched.folder.checkpoint(record.stages[-1]).exists() == (record.state == "complete")


def test_a_small_space_leaves_its_budget_to_the_others(tiny):
    assert budgets(runs.study(tiny, search={"trials": 64})) == {"ADN": 1, "ADN-T": 1, "AD2A-S": 8, "AD2A": 56}


def permuted(labels, rows):
    labels = labels.copy()
    labels.iloc[rows] = np.random.default_rng(0).permutation(labels.iloc[rows].to_numpy())
    return labels


def assert_same_choices(first, second):
    assert first.trials[CHOICES].equals(second.trials[CHOICES])
    assert "pruned" in set(first.trials["state"])
    assert runs.all_probabilities(first) == runs.all_probabilities(second)
    assert first.picks["config"].equals(second.picks["config"])


def test_target_labels_steer_nothing(tiny, tmp_path):
    def shuffle(table):
        table["label"] = permuted(table["label"], np.flatnonzero(table["domain"] == "site-B"))

    def erase(table):
        table.loc[table["domain"] == "site-B", "label"] = ""

    manifests = [
        tiny,
        runs.edited(tiny, tmp_path / "shuffled.csv", shuffle),
        runs.edited(tiny, tmp_path / "bare.csv", erase),
    ]
    changes = {
        "variants": ["ADN", "AD2A"],
        "search": {"trials": 9, "alpha": {"low": 0.01, "high": 1.0, "log": True}},
    }
    true, shuffled, bare = (
        runs.serially(search(runs.study(m, **changes)), tmp_path / m.stem) for m in manifests
    )
    assert_same_choices(true, shuffled)
    assert_same_choices(true, bare)
    assert not true.trials["target_auc"].equals(shuffled.trials["target_auc"])
    assert bare.trials["target_auc"].isna().all()
    assert tables.predictions(bare).query("role == 'test'")["p_AD"].between(0, 1).sum() >= 32


def test_pooled_test_labels_steer_nothing_once_the_split_is_made(tiny, tmp_path):
    study = runs.study(
        tiny, transfers=["pooled"], variants=["AD2A"], train={"class_weights": True, "threshold": "youden"}
    )
    cohort = load_cohort(study, tmp_path)
    (split,) = cohort.splits.values()
    other = dataclasses.replace(
        cohort, scans=cohort.scans.assign(label=permuted(cohort.scans["label"], split.rows("test")))
    )
    true, shuffled = (
        runs.serially(search(study), tmp_path / name, own) for name, own in (("a", cohort), ("b", other))
    )
    assert_same_choices(true, shuffled)
    assert not true.cohort["label"].equals(shuffled.cohort["label"])


@pytest.mark.parametrize("pruner", PRUNERS)
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_no_work_is_done_twice_or_lost_in_any_order(tiny, tmp_path, sampler, pruner):
    space = {"trials": 14, "sampler": sampler, "pruner": pruner, "alpha": [0, 0.1, 0.5], "beta": [0, 0.1, 1]}
    study = runs.study(
        tiny,
        seeds=[0, 1],
        transfers=["site-A -> site-B", "site-A -> site-C"],
        train={"epochs": 12},
        search=space,
    )
    queue, jobs = drain(study, tmp_path / "run", slots=len(sampler + pruner) % 7 + 1)
    assert len(queue.states) == 2 * 2 * (1 + 1 + 3 + 9)
    assert set(queue.states.values()) == ({"complete"} if pruner == "none" else {"complete", "pruned"})
    done = [(job.work.key, job.until, job.scoring and job.scoring.trial) for job in jobs]
    assert len(done) == len(set(done))
    assert (
        sum(job.work.kind == "pretrain" for job in jobs) == 2 * 2
    )  # with and without attention, for each seed
    assert len({job.work.key for job in jobs if job.work.kind == "source"}) == 2 * 2


def test_sampling_waits_for_pretraining(tiny, tmp_path):
    queue, _ = runs.open_queue(
        search(runs.study(tiny, variants=["AD2A"], search={"trials": 30})), tmp_path / "run"
    )
    assert [job.work.kind for job in iter(queue.next_job, None)] == ["pretrain"]
    assert len(queue.states) == 2


def test_a_lost_worker_costs_no_trial_unless_the_same_work_keeps_killing_it(tiny, tmp_path):
    losses = iter([True, True])

    def flaky(job, context):
        return (
            Outcome("lost", "died")
            if weight(job, "beta") == 1 or next(losses, False)
            else instant(job, context)
        )

    study = runs.study(tiny, variants=["AD2A-S"], search={"beta": [0.1, 1]})
    queue, jobs = drain(study, tmp_path / "run", 1, work=flaky)
    assert sorted(queue.states.values()) == ["complete", "failed"]
    assert sum(weight(job, "beta") == 1 for job in jobs) == 3


def test_a_variant_that_always_fails_is_given_up_and_tried_again_on_resume(tiny, tmp_path):
    def faulty(job, context):
        return (
            Outcome("memory", "out of memory")
            if job.work.recipe.architecture.attention
            else instant(job, context)
        )

    study = runs.study(tiny, variants=["AD2A-S", "AD2A"], search={"trials": 16})
    queue, _ = drain(study, tmp_path / "run", 1, work=faulty)
    assert queue.faults.abandoned == {"AD2A": "out of memory"}
    assert list(queue.states.values()).count("failed") == 3 and len(queue.states) == 3 + 8
    queue, _ = drain(study, tmp_path / "run", 1)
    assert set(queue.states.values()) == {"complete", "pruned"} and len(queue.states) == 16


def test_a_diverged_trial_is_recorded_and_the_rest_go_on(tiny, tmp_path):
    study = runs.study(tiny, variants=["ADN"], search={"learning_rate": [0.003, 1e30]})
    for _ in range(2):
        results = runs.serially(search(study), tmp_path / "run")
        table = results.trials.sort_values("learning_rate")
        assert table["state"].tolist() == ["complete", "failed"] and table["selected"].tolist() == [
            True,
            False,
        ]
        assert "diverged in epoch 1" in table["reason"].iloc[1]
    assert len(*journal(results).values()) == 2


def test_running_out_of_memory_is_a_reason_and_not_a_crash(tiny, tmp_path, monkeypatch):
    import torch

    monkeypatch.setattr("ad2a.training.learner.Learner.step", lambda *_: torch.empty(1 << 50))
    results = runs.serially(search(runs.study(tiny, variants=["ADN"])), tmp_path / "run")
    assert results.trials["reason"].item().startswith("out of memory")


class Killed(BaseException):
    pass


def test_a_search_killed_at_any_write_resumes_to_the_same_result(tiny, tmp_path, monkeypatch):
    study = runs.study(
        tiny, variants=["ADN-T", "AD2A"], seeds=[0, 1], search={"trials": 4, "sampler": "random"}
    )
    undisturbed = runs.serially(search(study), tmp_path / "calm")
    rng, fsync, kills = np.random.default_rng(0), os.fsync, 0
    cohort = load_cohort(study, tmp_path)

    def fatal(descriptor):
        nonlocal countdown
        if (countdown := countdown - 1) == 0:
            raise Killed
        fsync(descriptor)

    monkeypatch.setattr("os.fsync", fatal)
    while True:
        countdown = rng.integers(6, 16)
        try:
            resumed = runs.serially(search(study), tmp_path / "killed", cohort)
            break
        except Killed:
            kills += 1
            with (tmp_path / "killed" / "optuna.journal").open("ab") as file:
                file.write(b'{"op_code": 5, "torn')
    assert kills > 20
    assert all(trial.state.is_finished() for own in journal(resumed).values() for trial in own)
    assert_same_choices(resumed, undisturbed)


def test_a_slow_disk_changes_nothing_and_scores_wait_for_their_checkpoint(tiny, tmp_path, monkeypatch):
    study = runs.study(tiny, variants=["AD2A"], train={"epochs": 8})
    calm, saved, write_scores = runs.serially(ablation(study), tmp_path / "calm"), [], RunFolder.write_scores

    def slowly(path, content):
        time.sleep(0.3)
        files.write(path, content)

    def witnessed(folder, trial, record):
        stage = folder.read_trials()[trial].stages[-1]
        saved.append(load_arrays(folder.checkpoint(stage))[1]["epochs"][-1]["epoch"])
        write_scores(folder, trial, record)

    monkeypatch.setattr("ad2a.trials.training.write", slowly)
    monkeypatch.setattr(RunFolder, "write_scores", witnessed)
    slow = runs.serially(ablation(study), tmp_path / "slow")
    assert saved == [8] and runs.all_probabilities(slow) == runs.all_probabilities(calm)


def test_a_checkpoint_that_cannot_be_written_stops_the_run(tiny, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("ad2a.trials.training.write", full)
    with pytest.raises(OSError, match="No space"):
        runs.serially(ablation(runs.study(tiny, variants=["ADN"])), tmp_path / "run")
    assert not list(tmp_path.glob("run/stages/*/history*")) and not list(
        tmp_path.glob("run/trials/*.scores.*")
    )


def test_warming_up_changes_no_result(tiny, tmp_path):
    experiment = ablation(runs.study(tiny, variants=["AD2A"]))
    cold = runs.serially(experiment, tmp_path / "cold")

    def after_warming_up(job, context):
        assert worker.perform(WarmUp(job.work.method), context).status == "done"
        return worker.perform(job, context)

    warm = runs.serially(experiment, tmp_path / "warm", work=after_warming_up)
    assert runs.all_probabilities(warm) == runs.all_probabilities(cold)


def test_more_seeds_extend_complete_configurations_only(tiny, tmp_path):
    first = runs.serially(search(runs.study(tiny, variants=["AD2A"])), tmp_path / "run")
    jobs = []
    second = runs.serially(
        search(runs.study(tiny, variants=["AD2A"], seeds=[0, 1])), tmp_path / "run", work=recording(jobs)
    )
    assert {job.work.recipe.seed for job in jobs} == {1}
    assert set(second.trials.query("seed == 1")["config"]) == set(
        first.trials.query("state == 'complete'")["config"]
    )
    more = runs.study(tiny, variants=["AD2A"], seeds=[0, 1], search={"trials": 10})
    assert len(runs.serially(search(more), tmp_path / "run").configurations) == 10


def test_an_ablation_takes_a_searchs_choices_and_its_work(searched, tiny, tmp_path):
    jobs, study = [], runs.study(tiny, seeds=[0, 1, 2])
    results = runs.serially(ablation(study, searched.folder.path), tmp_path / "run", work=recording(jobs))
    assert set(results.trials["config"]) == set(searched.trials.query("selected")["config"])
    assert set(results.trials["state"]) == {"complete"} and len(results.trials) == 12
    assert {job.work.recipe.seed for job in jobs} == {2}


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"train": {"epochs": 4}}, "train.epochs was 5, and is now 4"),
        ({"seeds": [0]}, "the seed 1 was removed"),
        ({"search": {"trials": 12, "beta": [0.1]}}, "search.beta was None"),
        ({"model": {"channels": [4, 4]}}, "model.channels"),
    ],
)
def test_a_change_that_alters_results_is_refused_by_name(searched, tiny, changes, named):
    with pytest.raises(InputError, match=named):
        runs.open_queue(search(runs.study(tiny, **{"seeds": [0, 1], **changes})), searched.folder.path)


def test_changed_data_is_refused_by_row_and_moved_data_is_not(searched, tiny, tmp_path):
    def relabel(table):
        table.loc[3, "label"] = "MCI"

    def swap(table):
        table.loc[[0, 1], "path"] = table.loc[[1, 0], "path"].to_numpy()

    for change, named in (
        (relabel, r"row 5 \(A0004\): label was"),
        (swap, "the image changed"),
        (lambda t: t[1:], "A0001 in site-A was removed"),
    ):
        study = runs.study(runs.edited(tiny, tmp_path / "m.csv", change), seeds=[0, 1])
        with pytest.raises(InputError, match=named):
            runs.open_queue(search(study), searched.folder.path)

    shutil.copytree(tiny.parent, tmp_path / "data"), shutil.copytree(searched.folder.path, tmp_path / "moved")
    assert Results(tmp_path / "moved").trials.equals(searched.trials)
    study = runs.study(tmp_path / "data" / "manifest.csv", seeds=[0, 1], search={"trials": 12})
    assert runs.open_queue(search(study), tmp_path / "moved")[0].next_job() is None
