"""What a run records of its inputs and its starts, and what it has to show when it is stopped early."""

import errno
import json
import math
from collections import Counter

import pytest
from rich.console import Console
from safetensors.torch import save_file

from ablations.grid import ablation
from ad2a.errors import InputError
from ad2a.inference.model import load_model
from ad2a.models.resnets import ResNet18
from ad2a.runs.folder import RunFolder
from ad2a.runs.results import Results
from ad2a.trials.job import Outcome
from search.choosing.workload import Workload, passes
from search.driver import search
from search.dry_run import dry_run
from search.progress import Monitor
from tests.helpers import runs
from tests.helpers.jobs import drain, instant, recording, weight


@pytest.mark.parametrize("listed", [[0], [0, 0.1], [0.75]])
def test_a_search_fine_tunes_on_the_share_that_it_records(tiny, tmp_path, listed):
    changes = {"target": {"finetune": 0.5, "finetune_epochs": 1}, "ablate": {"finetune": listed}}
    study, jobs = runs.study(tiny, variants=["ADN"], **changes), []
    results = runs.serially(search(study), tmp_path / "search", work=recording(jobs))
    assert results.trials["finetune"].tolist() == [0.5] and len(jobs[-1].work.train.rows) == 8
    (first,), (second,) = (
        results.splits.values(),
        runs.serially(ablation(study), tmp_path / "b").splits.values(),
    )
    assert not set(jobs[-1].work.train.rows) & set(first.rows("test")) and (first.roles == second.roles).all()


def test_nobody_is_both_chosen_on_and_fine_tuned_on(tiny):
    changes = {"target": {"finetune": 0.3, "labelled": 0.3}, "ablate": {"finetune": [0]}}
    with pytest.raises(ValueError, match="would choose on the people that finetune trains on"):
        runs.study(tiny, search={"select": "target_val_auc"}, **changes)


def as_of_0_2(run, **tables):
    """That release set people aside for [ablate] alone, as this one does without `target.finetune`."""
    keys = json.loads((run / "run.json").read_text())
    del keys["begun_by"]
    for table, changes in tables.items():
        keys["study"][table] |= changes
    (run / "run.json").write_text(json.dumps(keys))


def test_an_ablation_of_0_2_keeps_the_people_that_it_set_aside(tiny, tmp_path):
    changes = {"variants": ["ADN"], "ablate": {"finetune": [0, 0.25]}}
    first = runs.serially(ablation(runs.study(tiny, **changes)), tmp_path / "run")
    as_of_0_2(tmp_path / "run", target={"finetune": 0.5})
    for seeds in ([0, 1], [0, 1, 2]):
        study, jobs = runs.study(tiny, **changes, target={"finetune": 0.5}, seeds=seeds), []
        more = runs.serially(ablation(study), tmp_path / "run", work=recording(jobs))
        assert {job.work.recipe.seed for job in jobs} == {seeds[-1]}
    assert runs.all_probabilities(first).items() < runs.all_probabilities(more).items()


def test_a_search_of_0_2_that_fine_tuned_on_too_few_opens_and_is_not_extended(tiny, tmp_path):
    changes = {"variants": ["ADN"], "ablate": {"finetune": [0]}}
    runs.serially(search(runs.study(tiny, **changes, target={"labelled": 0.5})), tmp_path / "run")
    as_of_0_2(tmp_path / "run", target={"finetune": 0.3}, search={"select": "target_val_auc"})
    assert Results(tmp_path / "run").trials["selected"].all()
    study = runs.study(tiny, **changes, target={"labelled": 0.5, "finetune": 0.3})
    with pytest.raises(InputError, match="fine-tuned on fewer people"):
        runs.serially(search(study), tmp_path / "run")


def test_other_weights_are_refused_and_moved_weights_are_not(tiny, tmp_path):
    def study(name):
        model = {"weights": str(tmp_path / name)}
        return runs.study(tiny, variants=["ResNet18-2D"], model=model, train={"epochs": 2})

    for name in ("first", "other"):
        save_file({k: v for k, v in ResNet18(0).state_dict().items() if "target_" not in k}, tmp_path / name)
    run = runs.serially(ablation(study("first")), tmp_path / "run").folder.path
    before = (run / "run.json").read_bytes()
    for start in (runs.serially, dry_run):
        with pytest.raises(InputError, match=r"other weights than those of model\.weights"):
            start(ablation(study("other")), run)
    assert (run / "run.json").read_bytes() == before
    (tmp_path / "first").replace(tmp_path / "other")
    assert runs.open_queue(ablation(study("other")), run)[0].next_job() is None


def test_a_run_cites_the_versions_that_trained_it_and_no_others(tiny, tmp_path, monkeypatch):
    def start(torch, out="run", source=None, **changes):
        monkeypatch.setattr("ad2a.runs.provenance.installed_versions", lambda: {"torch": torch})
        experiment = ablation(runs.study(tiny, variants=["ADN"], **changes), source)
        info = runs.serially(experiment, tmp_path / out).info
        return [versions["torch"] for versions in (info.versions, *info.later_versions)]

    runs.open_queue(ablation(runs.study(tiny, variants=["ADN"])), tmp_path / "run")  # trains nothing
    assert start("1") == ["1"]
    assert start("2") == ["1"]
    assert start("3", seeds=[0, 1]) == ["1", "3"]
    assert start("1", seeds=[0, 1, 2]) == ["1", "3"]
    assert start("4", "other", tmp_path / "run", seeds=[0, 3]) == ["1", "3", "4"]


def test_elapsed_time_adds_up_over_starts(tiny, tmp_path):
    experiment = ablation(runs.study(tiny, variants=["ADN"]))
    first = runs.serially(experiment, tmp_path / "run")
    first.folder.write_progress(first.progress.model_copy(update={"elapsed": 1000.0}))
    assert 1000 <= runs.serially(experiment, tmp_path / "run").progress.elapsed < 1100


def test_a_heartbeat_that_cannot_be_written_leaves_a_stopped_run(tiny, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    queue, _ = runs.open_queue(ablation(runs.study(tiny)), tmp_path / "run")
    running = Monitor(queue, Workload(), Console(quiet=True)).measure("running")
    queue.folder.write_progress(running)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr("ad2a.runs.folder.write", full)
        queue.folder.write_progress(running)
    assert queue.folder.read_progress().state == "stopped"
    queue.folder.write_progress(running)
    assert queue.folder.read_progress() == running


def complete(run, seeds):
    records = [record for record in RunFolder(run).read_trials().values() if record.state == "complete"]
    counts = Counter(record.config for record in records)
    return {(record.setting, record.variant) for record in records if counts[record.config] == seeds}


SETTINGS = {"transfers": ["site-A -> site-B", "site-B -> site-C", "site-C -> site-A"], "seeds": [0, 1]}


def test_nothing_is_pruned_before_every_variant_has_a_model(tiny, tmp_path):
    study = runs.study(tiny, **SETTINGS, train={"epochs": 12}, search={"trials": 20})
    queue, context = runs.open_queue(search(study), tmp_path / "run")
    while "pruned" not in queue.states.values():
        job = queue.next_job()
        queue.finish(job, instant(job, context))
    assert len(complete(tmp_path / "run", 2)) == 3 * 4


@pytest.mark.parametrize("slots", [1, 4])
@pytest.mark.parametrize(("command", "variants"), [(search, ["AD2A"]), (ablation, ["AD2A", "AD2A-S", "ADN"])])
def test_a_run_stopped_at_half_time_has_a_model_for_each_setting(tiny, tmp_path, command, variants, slots):
    train = {"epochs": 100, "pretrain_epochs": 30}
    experiment = command(runs.study(tiny, **SETTINGS, variants=variants, train=train, search={"trials": 32}))

    def play(out, limit):
        """On a simulated clock, which counts the scans that are trained on."""
        (queue, context), now, ends, reached = runs.open_queue(experiment, out), 0, {}, {}
        while True:
            while len(ends) < slots and (job := queue.next_job()):
                stage, end = job.work, min(job.until, job.work.end)
                ends[job] = now + (end - reached.get(stage.key, stage.start)) * passes(stage)
                reached[stage.key] = end
            if not ends or min(ends.values()) > limit:
                return now
            now = ends.pop(job := min(ends, key=ends.get))
            queue.finish(job, instant(job, context))

    play(tmp_path / "half", play(tmp_path / "whole", math.inf) / 2)
    assert len({setting for setting, _ in complete(tmp_path / "half", 2)}) == 3


def test_if_the_first_configuration_fails_the_next_is_finished_first(tiny, tmp_path):
    def work(job, context):
        return (
            Outcome("diverged")
            if (weight(job, "alpha"), weight(job, "beta")) == (0.5, 0.1)
            else instant(job, context)
        )

    queue, _ = drain(
        runs.study(tiny, variants=["AD2A"], search={"trials": 20}), tmp_path / "run", 1, 0, work, 5
    )
    assert list(queue.states.values()) == ["failed", "complete"]


def test_an_ablation_of_0_2_keeps_its_values_when_the_searchs_choice_changes(tiny, tmp_path):
    def chosen(select):
        study = runs.study(tiny, variants=["AD2A"], search={"trials": 4, "pruner": "none", "select": select})
        return set(runs.serially(search(study), tmp_path / "search").trials.query("selected")["config"])

    first = chosen("paper")
    runs.serially(ablation(runs.study(tiny, variants=["AD2A"]), tmp_path / "search"), tmp_path / "run")
    assert any(chosen(select) != first for select in ("source_loss", "entropy", "iwcv"))
    experiment = ablation(runs.study(tiny, variants=["AD2A"], seeds=[0, 1]), tmp_path / "search")
    with pytest.raises(InputError, match="no longer lists"):
        runs.serially(experiment, tmp_path / "run")
    as_of_0_2(tmp_path / "run")
    assert runs.serially(experiment, tmp_path / "run").trials["config"].tolist() == [*first] * 2


def test_a_flat_first_seed_is_not_the_model(tiny, tmp_path):
    results = runs.serially(ablation(runs.study(tiny, variants=["ADN"], seeds=[0, 1])), tmp_path / "run")
    first, second = results.records
    results.scores[first].probabilities["test", 5][:] = 0.5
    results.folder.write_scores(first, results.scores[first])
    assert load_model(tmp_path / "run").card.trial == second
