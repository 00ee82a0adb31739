"""Each kind of file in a run folder is emptied, cut short, filled with NUL bytes and deleted in turn."""

import os
import shutil

import optuna
import pytest
from rich.console import Console

from ablations.grid import ablation
from ad2a.cohort.loading import load_cohort
from ad2a.errors import InputError
from ad2a.inference.model import load_model
from ad2a.report.publish import publish
from ad2a.runs.folder import RunFolder
from ad2a.runs.results import Results
from ad2a.runs.status import status
from ad2a.trials import worker
from ad2a.trials.job import Outcome
from search.choosing.journal import open_journal
from search.driver import search
from tests.helpers import runs
from tests.helpers.jobs import recording

COLUMNS = ["trial", "state", "epochs", "objective", "selected", "best", "target_auc"]
HARMS = {
    "emptied": lambda path: path.write_bytes(b""),
    "cut": lambda path: os.truncate(path, path.stat().st_size * 2 // 3),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "deleted": lambda path: path.unlink(),
}
# Each kind of file, and the kinds of stage that must be trained to replace it.
FILES = {
    "run.json": set(),
    "cohort.json": set(),
    "splits.safetensors": set(),
    "anatomy.safetensors": set(),
    "progress.json": set(),
    "optuna.journal": set(),
    "trials/{complete.trial}.json": set(),
    "trials/{pruned.trial}.json": set(),
    "trials/{complete.trial}.scores.safetensors": set(),
    "trials/{pruned.trial}.scores.safetensors": {"adapt"},
    "trials/{complete.trial}.inspection.safetensors": set(),
    "trials/{complete.before}.inspection.safetensors": set(),
    "stages/{complete.stages[0]}/weights.safetensors": {"pretrain"},
    "stages/{complete.stages[1]}/weights.safetensors": {"adapt"},
    "stages/{complete.stages[1]}/history.safetensors": set(),
    "stages/{pruned.stages[1]}/history.safetensors": {"adapt"},
}


@pytest.fixture(scope="module")
def whole(tiny, tmp_path_factory):
    home = tmp_path_factory.mktemp("whole")
    study = runs.study(tiny, variants=["AD2A"], seeds=[0, 1], store=str(home / "store"))
    return runs.serially(search(study), home / "run")


@pytest.fixture(scope="module")
def cohort(whole):
    return load_cohort(whole.study, whole.folder.path.parent)


def copy(whole, tmp_path, kind):
    shutil.copytree(whole.folder.path, tmp_path / "run")
    best, pruned = (whole.trials.query(rule)["trial"].iloc[0] for rule in ("best", "state == 'pruned'"))
    return tmp_path / "run" / kind.format(complete=whole.records[best], pruned=whole.records[pruned])


def printed(thing):
    console = Console(width=200)
    with console.capture() as capture:
        console.print(thing)
    return capture.get()


def decisions(results):
    storage = open_journal(results.folder.journal)
    (name,) = optuna.get_all_study_names(storage)
    trials = optuna.load_study(study_name=name, storage=storage).trials
    return {
        tuple(sorted(trial.params.items())): (trial.state, trial.value, trial.intermediate_values)
        for trial in trials
        if trial.state != optuna.trial.TrialState.FAIL
    }


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("kind", FILES)
def test_the_same_command_restores_a_lost_file_and_trains_no_more_than_it_must(
    whole, cohort, tmp_path, monkeypatch, kind, harm
):
    from ad2a.training.loop import Trainer

    HARMS[harm](path := copy(whole, tmp_path, kind))
    run, trained, train_epoch = tmp_path / "run", set(), Trainer.train_epoch
    monkeypatch.setattr(Trainer, "train_epoch", lambda own: (trained.add(own.stage.key), train_epoch(own)))
    # A run is whole without these two, and the journal is only read once the run goes on.
    optional = harm == "deleted" and kind in ("progress.json", "anatomy.safetensors")
    assert (path.name in printed(status(run))) == (not optional and kind != "optuna.journal")

    mended = runs.serially(search(whole.study), run, cohort)
    assert mended.trials[COLUMNS].equals(whole.trials[COLUMNS]) and not mended.damage
    assert {stage.partition("-")[0] for stage in trained} == FILES[kind] and len(trained) <= 1
    assert runs.all_probabilities(mended).items() <= runs.all_probabilities(whole).items()
    assert decisions(mended) == decisions(whole)
    files = [{path.relative_to(own) for path in own.rglob("*")} for own in (run, whole.folder.path)]
    assert files[0] == files[1]
    first, second = load_model(run).weights, load_model(whole.folder.path).weights
    assert all((first[name] == second[name]).all() for name in second)


@pytest.mark.parametrize("kind", [kind for kind in FILES if kind != "optuna.journal"])
def test_a_report_is_written_without_a_lost_file_and_names_it(whole, tmp_path, kind):
    HARMS["emptied"](path := copy(whole, tmp_path, kind))
    console = Console(width=200)
    with console.capture() as capture:
        results = publish(tmp_path / "run", console)
    assert path.name in capture.get() and path.name in results.folder.report.read_text()
    if "left out" not in results.damage:
        assert results.trials["target_auc"].equals(whole.trials["target_auc"])


def test_a_start_says_what_it_repairs(whole, cohort, tmp_path):
    HARMS["emptied"](path := copy(whole, tmp_path, "stages/{complete.stages[1]}/weights.safetensors"))
    console = Console(width=200)
    with console.capture() as capture:
        runs.serially(search(whole.study), tmp_path / "run", cohort, console=console)
    assert f"{path.parent.name}/weights.safetensors: trained again" in capture.get()


def test_no_model_is_chosen_while_a_trial_is_missing(whole, tmp_path):
    HARMS["emptied"](copy(whole, tmp_path, "trials/{complete.trial}.scores.safetensors"))
    for choose in (load_model, lambda run: ablation(whole.study, run)):
        with pytest.raises(InputError, match="lost the results of some trials"):
            choose(tmp_path / "run")


def test_a_journal_is_restored_from_any_line_and_the_search_can_grow(whole, cohort, tmp_path):
    lines = copy(whole, tmp_path, "optuna.journal").read_bytes().splitlines(keepends=True)
    for at in range(0, len(lines), 3):
        (tmp_path / "run/optuna.journal").write_bytes(b"".join([*lines[:at], bytes(40), *lines[at:]]))
        assert runs.open_queue(search(whole.study), tmp_path / "run", cohort)[0].next_job() is None
        assert decisions(Results(tmp_path / "run")) == decisions(whole)
    more = whole.study.model_copy(update={"search": whole.study.search.model_copy(update={"trials": 10})})
    assert len(runs.serially(search(more), tmp_path / "run").configurations) == 10


def test_a_changed_label_is_noticed_without_the_stored_cohort(whole, tiny, tmp_path):
    HARMS["deleted"](copy(whole, tmp_path, "cohort.json"))
    manifest = runs.edited(tiny, tmp_path / "m.csv", lambda table: table.assign(age="70"))
    with pytest.raises(InputError, match="the scans or their labels changed"):
        runs.serially(search(whole.study.model_copy(update={"manifest": (manifest,)})), tmp_path / "run")


def test_checkpoints_that_are_damaged_during_a_run_cost_no_trial(whole, cohort, tmp_path):
    harmed = set()

    def harming(job, context):
        for stage in job.work.chain:
            if (path := RunFolder(context.run).checkpoint(stage.key)).exists() and stage.key not in harmed:
                harmed.add(stage.key)
                path.write_bytes(b"")
        return worker.perform(job, context)

    results = runs.serially(ablation(whole.study), tmp_path / "run", cohort, harming)
    assert harmed and set(results.trials["state"]) == {"complete"}
    assert runs.all_probabilities(results).items() <= runs.all_probabilities(whole).items()


def test_an_ablation_takes_no_damaged_file_from_its_search(whole, cohort, tmp_path):
    HARMS["cut"](copy(whole, tmp_path, "stages/{complete.stages[1]}/weights.safetensors"))
    jobs = []
    results = runs.serially(ablation(whole.study, tmp_path / "run"), tmp_path / "b", cohort, recording(jobs))
    assert len(jobs) == 1 and not results.damage and set(results.trials["state"]) == {"complete"}


@pytest.mark.parametrize("harm", ["cut", "deleted"])
@pytest.mark.parametrize("dies", [False, True])
def test_a_store_that_is_lost_stops_the_run_and_blames_no_trial(tiny, tmp_path, harm, dies):
    def harming(job, context):
        if job.scoring:
            HARMS[harm](context.volumes)
        return Outcome("lost") if dies and job.scoring else worker.perform(job, context)

    experiment = ablation(runs.study(tiny, variants=["AD2A"]))
    progress = runs.serially(experiment, tmp_path / "run", work=harming).progress
    assert progress.state == "stopped" and "volumes.npy" in progress.message
    assert Results(tmp_path / "run").trials["state"].tolist() == ["unfinished"]
    assert runs.serially(experiment, tmp_path / "run").trials["state"].tolist() == ["complete"]
