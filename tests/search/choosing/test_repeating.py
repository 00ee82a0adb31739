"""A search is a function of its study: slots, the order of arrival and kills change nothing."""

import math
from collections import Counter

import numpy as np
import pytest

from ad2a.cohort.loading import load_cohort
from ad2a.identity import stream
from ad2a.runs.arrays import save_arrays
from ad2a.runs.folder import RunFolder
from ad2a.study_tables import PRUNERS, SAMPLERS
from ad2a.training.stage import History
from ad2a.trials.job import Outcome
from search.driver import search
from tests.helpers import runs
from tests.helpers.jobs import drain, instant, weight


class Killed(BaseException):
    pass


def simulated(job, context):
    """Leaves the files that training would. Scores are noisy and often tie, and some seeds diverge."""
    folder, stage = RunFolder(context.run), job.work
    epoch, rng = (
        min(job.until, stage.end),
        stream(weight(job, "alpha"), weight(job, "beta"), stage.recipe.seed),
    )
    if stage.adaptation and rng.random() < 0.12 and epoch > stage.start + rng.integers(10):
        return Outcome("diverged", "diverged")
    done, count, arrays = epoch == stage.end, epoch - stage.start, {"val": np.zeros((epoch - stage.start, 1))}
    save_arrays(folder.checkpoint(stage.key), arrays, {"epochs": [{}] * count, "done": done})
    folder.write_history(stage.key, History([{}] * count, list(arrays["val"]), done))
    if not job.scoring:
        return Outcome("done")
    record = folder.read_scores(job.scoring.trial)
    auc = round(rng.random(stage.end + 1)[epoch] - abs(weight(job, "beta") - 0.3), 1)
    record.scores[epoch], record.final = {"source_auc": auc, "source_loss": 1.0}, done
    for name in filter(None, [job.scoring.trial, job.scoring.before] * done):
        folder.write_inspection(name, arrays)
    folder.write_scores(job.scoring.trial, record)
    return Outcome("done", scores=record.scores[epoch])


def ending(out):
    folder = RunFolder(out)
    return {
        trial: (record, folder.read_scores(trial).scores, folder.checkpoint(record.stages[-1]).exists())
        for trial, record in folder.read_trials().items()
    }


@pytest.fixture(scope="module")
def cohort(tiny, tmp_path_factory):
    return load_cohort(runs.study(tiny, seeds=[0, 1]), tmp_path_factory.mktemp("cohort"))


@pytest.fixture(autouse=True)
def quick_writes(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)


@pytest.fixture
def killing(monkeypatch, cohort):
    """Runs a study with new slots at each start. A kill comes at any write, and may cost part of the journal."""

    def run(study, out, rng):
        def fatal(_):
            nonlocal writes
            if (writes := writes - 1) == 0:
                raise Killed

        with monkeypatch.context() as patch:
            patch.setattr("os.fsync", fatal)
            for kills in range(1000):
                writes = rng.integers(20, 120)
                try:
                    drain(study, out, rng.choice([1, 2, 6, 40]), rng, simulated, cohort=cohort)
                    return kills
                except Killed:
                    if rng.random() < 0.5 and (journal := RunFolder(out).journal).exists():
                        content = journal.read_bytes()
                        journal.write_bytes(content[: int(len(content) * rng.choice([0, 0.6, 0.95]))])
        raise AssertionError("it never ended")

    return run


def small(tiny, trials=15, seeds=(0, 1), **keys):
    keys = {"trials": trials, "alpha": [0, 0.1, 0.5, 1], "beta": [0.02, 0.1, 0.2, 0.5, 1], **keys}
    return runs.study(tiny, variants=["AD2A"], seeds=list(seeds), train={"epochs": 12}, search=keys)


@pytest.mark.parametrize("pruner", PRUNERS)
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_slots_arrivals_and_kills_change_nothing(tiny, cohort, killing, tmp_path, sampler, pruner):
    rng = stream(sampler, pruner)
    study = small(tiny, sampler=sampler, pruner=pruner, seed=int(rng.integers(1000)))
    for slots in (1, 2, 6):
        drain(study, tmp_path / str(slots), slots, rng, simulated, cohort=cohort)
    assert killing(study, tmp_path / "killed", rng) >= 2
    expected = ending(tmp_path / "1")
    assert len(expected) == 30
    states = {record.state for record, *_ in expected.values()}
    assert states - {"failed"} == ({"complete"} if pruner == "none" else {"complete", "pruned"})
    for other in ("2", "6", "killed"):
        assert ending(tmp_path / other) == expected


def test_ranges_several_rounds_and_added_trials_repeat_too(tiny, cohort, killing, tmp_path, monkeypatch):
    monkeypatch.setattr("search.choosing.rounds.LARGEST_ROUND", 8)
    first, more = (small(tiny, trials, alpha={"low": 0.01, "high": 1, "log": True}) for trials in (14, 20))
    drain(first, tmp_path / "calm", 1, 0, simulated, cohort=cohort)
    before = ending(tmp_path / "calm")
    drain(more, tmp_path / "calm", 1, 0, simulated, cohort=cohort)
    after = ending(tmp_path / "calm")
    assert all(after[trial] == before[trial] for trial in before)
    assert {record.turn.round for record, *_ in after.values()} == {(0, 7), (7, 14), (14, 20)}
    drain(first, tmp_path / "killed", 6, 1, simulated, most=32, cohort=cohort)  # in its second round
    killing(more, tmp_path / "killed", stream(0))
    assert ending(tmp_path / "killed") == after


def adaptation_epochs(jobs):
    return sum(
        {job.work.key: min(job.until, job.work.end) - job.work.start for job in jobs if job.scoring}.values()
    )


@pytest.mark.parametrize("scores", ["noise", "ties", "undefined"])
def test_halving_costs_the_same_whatever_the_scores(tiny, cohort, tmp_path, scores):
    def work(job, context):
        auc = {"noise": stream(job.work.key, job.until).random(), "ties": 0.5, "undefined": math.nan}[scores]
        return Outcome("done", scores={"source_auc": auc, "source_loss": 1.0})

    study = runs.study(tiny, variants=["AD2A"], train={"epochs": 10}, search={"trials": 32})
    queue, jobs = drain(study, tmp_path / "run", 6, work=work, cohort=cohort)
    assert adaptation_epochs(jobs) == 32 * 1 + 10 * 2 + 3 * 6
    assert Counter(queue.states.values()) == {"complete": 3, "pruned": 29}


@pytest.mark.parametrize("pruner", ["halving", "hyperband", "median"])
def test_the_best_of_each_rung_is_never_pruned(tiny, cohort, tmp_path, pruner):
    queue, _ = drain(small(tiny, 20, [0], pruner=pruner), tmp_path / "run", 3, cohort=cohort)
    complete = [own.parameters for own in queue.folder.read_trials().values() if own.state == "complete"]
    points = {(own["alpha"], own["beta"]) for own in complete}
    assert {(0.1, 0.02), (0.5, 0.1)} <= points and len(points) < 12


def test_the_first_configuration_waits_for_no_other(tiny, cohort, tmp_path):
    queue, context = runs.open_queue(search(small(tiny, seeds=[0])), tmp_path / "run", cohort)
    while "complete" not in queue.states.values():
        list(iter(queue.next_job, None))
        job = next(job for job in queue.running if not job.scoring or queue.running[job].group.place == 0)
        queue.finish(job, instant(job, context))
    assert Counter(queue.states.values()) == {"complete": 1, "unfinished": 5}


def test_if_all_survivors_diverge_one_more_configuration_is_trained(tiny, cohort, tmp_path):
    def work(job, context):
        number = RunFolder(context.run).read_trial(job.scoring.trial).turn.number if job.scoring else 0
        return Outcome("diverged") if job.scoring and job.until > 10 and number < 9 else instant(job, context)

    queue, _ = drain(small(tiny, 9, [0]), tmp_path / "run", 4, work=work, cohort=cohort)
    assert len(queue.states) == 10 and Counter(queue.states.values())["complete"] == 1


def test_configurations_that_fail_before_the_first_has_worked_do_not_end_the_variant(tiny, cohort, tmp_path):
    queue, context = runs.open_queue(search(small(tiny, seeds=[0])), tmp_path / "run", cohort)
    while list(iter(queue.next_job, None)) or queue.running:
        job = list(queue.running)[-1]
        fits = not job.scoring or (weight(job, "alpha"), weight(job, "beta")) == (0.5, 0.1)
        queue.finish(job, instant(job, context) if fits else Outcome("memory", "out of memory"))
    assert not queue.faults.abandoned and Counter(queue.states.values()) == {"complete": 1, "failed": 14}


@pytest.mark.parametrize("most", [9, 25, 40])
def test_an_interrupted_search_takes_more_seeds_or_fewer_trials(tiny, cohort, tmp_path, most):
    drain(small(tiny, seeds=[0]), tmp_path / "run", 3, 0, simulated, most // 2, cohort)
    before = ending(tmp_path / "run")
    queue, _ = drain(small(tiny, 8), tmp_path / "run", 3, 0, simulated, cohort=cohort)
    records = queue.folder.read_trials()
    assert "unfinished" not in queue.states.values()
    assert len({record.config for record in records.values()}) == max(8, len(before))
    assert all(records[trial] == record for trial, (record, *_) in before.items() if record.state == "pruned")
    complete = Counter(record.config for record in records.values() if record.state == "complete")
    assert 2 in complete.values()


def test_trials_that_share_their_training_do_not_see_each_others_later_epochs(tiny, tmp_path):
    """The threshold changes only the scoring. The first configuration ends before the other begins."""
    keys = {"alpha": 0.5, "beta": 0.1, "threshold": ["0.5", "youden"]}
    results = runs.serially(search(runs.study(tiny, variants=["AD2A"], search=keys)), tmp_path / "run")
    first, second = sorted(results.records.values(), key=lambda record: record.turn.number)
    assert first.stages == second.stages and (first.state, second.state) == ("complete", "pruned")
    ours, theirs = (results.scores[own.trial].probabilities for own in (first, second))
    assert {epoch for _, epoch in theirs} == {2} and all((ours[key] == theirs[key]).all() for key in theirs)
    assert results.folder.has_finished(first.stages[-1]) and not results.damage
