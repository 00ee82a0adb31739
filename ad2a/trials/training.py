"""A job on a network: restore, train to the asked epoch with a checkpoint after each, and score."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from typing import Any

from safetensors.torch import load_file

from ad2a.errors import Damaged
from ad2a.evaluation.evidence import Outputs
from ad2a.files import write
from ad2a.models.network import SOURCE, TARGET, Network
from ad2a.models.starting_weights import load_starting_weights
from ad2a.own_code.loading import importing_from
from ad2a.runs.arrays import Arrays, encode_arrays, load_arrays
from ad2a.runs.folder import RunFolder
from ad2a.training import checkpoint
from ad2a.training.batches import Volumes
from ad2a.training.device import prepare
from ad2a.training.loop import Trainer
from ad2a.training.scoring import score
from ad2a.training.stage import History, Stage
from ad2a.trials.job import Job, Outcome, Scoring, WorkerContext
from ad2a.trials.scores import inspection, record_scores, scored_roles


def train(job: Job, context: WorkerContext) -> Outcome:
    assert isinstance(job.work, Stage)
    folder, stage = RunFolder(context.run), job.work
    volumes = volumes_for(stage, context)
    with importing_from(stage.recipe.files.code):
        trainer = _restore(folder, stage, volumes, job.until)
        if trainer.epoch > job.until:
            return _score_earlier_rung(folder, _begin(folder, Trainer(stage, volumes)), job)
        return _train(folder, trainer, job)


def volumes_for(stage: Stage, context: WorkerContext) -> Volumes:
    assert context.volumes
    path = context.volumes
    with suppress(FileNotFoundError):  # the node's own copy may be absent or cut short
        if context.local_volumes and context.local_volumes.stat().st_size == path.stat().st_size:
            path = context.local_volumes
    return Volumes(stage.recipe.files.volumes or path, prepare(context.threads))


def _train(folder: RunFolder, trainer: Trainer, job: Job) -> Outcome:
    stage, scoring = trainer.stage, job.scoring

    def arrived() -> bool:
        return trainer.history.done or trainer.epoch >= job.until

    with _Saver(folder, trainer) as saver:
        if (
            trainer.history.epochs and not folder.checkpoint(stage.key).exists()
        ):  # it goes on from a shorter one
            saver.save()
        while not arrived():
            trainer.train_epoch()
            if (
                scoring
                and scoring.every
                and (trainer.epoch - stage.start) % scoring.every == 0
                and not arrived()
            ):
                _record(folder, trainer, scoring, *_outputs(trainer, scoring))
            if arrived() or not saver.busy():
                saver.save()
        if not scoring:
            return Outcome("done")
        outputs, seconds = _outputs(trainer, scoring)
    return Outcome("done", scores=_record(folder, trainer, scoring, outputs, seconds))


def _score_earlier_rung(folder: RunFolder, trainer: Trainer, job: Job) -> Outcome:
    """Another trial that shares the stage has taken it past this rung, so those epochs are repeated unsaved."""
    assert job.scoring
    while trainer.epoch < job.until:
        trainer.train_epoch()
    return Outcome("done", scores=_record(folder, trainer, job.scoring, *_outputs(trainer, job.scoring)))


class _Saver(AbstractContextManager["_Saver"]):
    """Writes checkpoints while the work goes on. On leaving, all are on disk or their error is raised."""

    def __init__(self, folder: RunFolder, trainer: Trainer) -> None:
        self.folder, self.trainer, self.thread = folder, trainer, ThreadPoolExecutor(1)
        self.writing: Future[None] | None = None

    def busy(self) -> bool:
        """Where an epoch is quicker than the disk, it is not worth waiting to save each one."""
        return bool(self.writing and not self.writing.done())

    def save(self) -> None:
        content, history = encode_arrays(*checkpoint.save(self.trainer)), self.trainer.history
        self._wait()
        self.writing = self.thread.submit(
            self._write, content, History(list(history.epochs), list(history.val), history.done)
        )

    def _write(self, content: bytes, history: History) -> None:
        write(self.folder.checkpoint(self.trainer.stage.key), content)
        self.folder.write_history(self.trainer.stage.key, history)

    def _wait(self) -> None:
        if self.writing:
            self.writing.result()

    def __exit__(self, *_: object) -> None:
        with self.thread:
            self._wait()


def _restore(folder: RunFolder, stage: Stage, volumes: Volumes, until: int) -> Trainer:
    trainer = Trainer(stage, volumes)
    if folder.checkpoint(stage.key).exists():
        checkpoint.resume(trainer, *load_arrays(folder.checkpoint(stage.key)))
        if folder.read_history(stage.key).epochs != trainer.history.epochs:  # killed between the two writes
            folder.write_history(stage.key, trainer.history)
    elif shorter := _shorter(folder, stage, until):
        checkpoint.resume(trainer, shorter[0], shorter[1] | {"done": False})
    else:
        _begin(folder, trainer)
    return trainer


def _begin(folder: RunFolder, trainer: Trainer) -> Trainer:
    stage = trainer.stage
    if stage.parent:
        checkpoint.inherit(trainer, load_arrays(folder.checkpoint(stage.parent.key))[0])
    elif stage.recipe.files.weights:
        load_starting_weights(trainer.network, load_file(stage.recipe.files.weights))
    return trainer


def _shorter(folder: RunFolder, stage: Stage, until: int) -> tuple[Arrays, dict[str, Any]] | None:
    """The checkpoint of the same stage under fewer `epochs`, which has trained what this one would."""
    for other in stage.shorter():
        with suppress(Damaged):
            arrays, notes = load_arrays(folder.checkpoint(other.key))
            if checkpoint.can_go_on(arrays) and stage.start + len(notes["epochs"]) <= until:
                return arrays, notes
    return None


def _outputs(trainer: Trainer, scoring: Scoring) -> tuple[dict[str, Outputs], float]:
    """With the seconds that they took."""
    started, outputs = time.perf_counter(), {"val": trainer.val()}
    for role, scans in scored_roles(scoring, trainer.history.done).items():
        outputs[role] = (
            trainer.on_source(scans)
            if role == "train"
            else score(trainer.network, trainer.volumes, scans.rows, TARGET, scans.covariates)
        )
    return outputs, time.perf_counter() - started


def _record(
    folder: RunFolder, trainer: Trainer, scoring: Scoring, outputs: dict[str, Outputs], seconds: float
) -> dict[str, float]:
    started, final = time.perf_counter() - seconds, trainer.history.done
    if final and scoring.before and not folder.read_inspection(scoring.before):
        folder.write_inspection(scoring.before, inspection(_before(folder, trainer, scoring)))
    return record_scores(folder, scoring, trainer.epoch, outputs, final, started)


def _before(folder: RunFolder, trainer: Trainer, scoring: Scoring) -> dict[str, Outputs]:
    adapting = next(stage for stage in trainer.stage.chain if stage.kind == "adapt")
    first = adapting.parent or adapting
    network = Network(first.recipe.architecture, first.recipe.seed).to(trainer.volumes.device)
    checkpoint.load_weights(network, load_arrays(folder.checkpoint(first.key))[0])
    roles = {"val": scoring.val, "test": scoring.test}
    return {
        role: score(network, trainer.volumes, scans.rows, SOURCE, scans.covariates)
        for role, scans in roles.items()
    }
