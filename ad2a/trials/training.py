"""A job on a network: restore, train to the asked epoch with a checkpoint after each, and score."""

import time

from safetensors.torch import load_file

from ad2a.evaluation.evidence import Outputs
from ad2a.models.networks import SOURCE, TARGET, Network
from ad2a.models.resnets import ResNet18
from ad2a.runs.folder import RunFolder, load_arrays, save_arrays
from ad2a.training import checkpoint
from ad2a.training.batches import Volumes
from ad2a.training.device import prepare
from ad2a.training.loop import Trainer
from ad2a.training.scoring import score
from ad2a.training.stage import Stage
from ad2a.trials.job import Job, Outcome, Scoring, Site
from ad2a.trials.worker import inspection, record_scores, scored_roles


def train(job: Job, site: Site) -> Outcome:
    assert isinstance(job.work, Stage) and site.volumes
    folder, stage, scoring = RunFolder(site.run), job.work, job.scoring
    path = site.local_volumes if site.local_volumes and site.local_volumes.exists() else site.volumes
    trainer = _restore(folder, stage, Volumes(path, prepare(site.threads)), site)

    def arrived() -> bool:
        return trainer.history.done or trainer.epoch >= job.until

    while not arrived():
        trainer.train_epoch()
        if scoring and scoring.every and (trainer.epoch - stage.start) % scoring.every == 0 and not arrived():
            _score(folder, trainer, scoring)
        save_arrays(folder.checkpoint(stage.key), *checkpoint.save(trainer))
        folder.write_history(stage.key, trainer.history)
    return Outcome("done", scores=_score(folder, trainer, scoring) if scoring else {})


def _restore(folder: RunFolder, stage: Stage, volumes: Volumes, site: Site) -> Trainer:
    trainer = Trainer(stage, volumes)
    if folder.checkpoint(stage.key).exists():
        checkpoint.resume(trainer, *load_arrays(folder.checkpoint(stage.key)))
        if folder.read_history(stage.key).epochs != trainer.history.epochs:  # killed between the two writes
            folder.write_history(stage.key, trainer.history)
    elif stage.parent:
        checkpoint.inherit(trainer, load_arrays(folder.checkpoint(stage.parent.key))[0])
    elif isinstance(trainer.network.encoder, ResNet18):
        assert site.weights
        trainer.network.encoder.load_imagenet(load_file(site.weights))
    return trainer


def _score(folder: RunFolder, trainer: Trainer, scoring: Scoring) -> dict[str, float]:
    started, final = time.perf_counter(), trainer.history.done
    outputs = {"val": trainer.val()}
    for role, scans in scored_roles(scoring, final).items():
        outputs[role] = score(
            trainer.network, trainer.volumes, scans.rows, SOURCE if role == "train" else TARGET
        )
    if final and scoring.before and not folder.read_inspection(scoring.before):
        folder.write_inspection(scoring.before, inspection(_before(folder, trainer, scoring)))
    return record_scores(folder, scoring, trainer.epoch, outputs, final, started)


def _before(folder: RunFolder, trainer: Trainer, scoring: Scoring) -> dict[str, Outputs]:
    first = trainer.stage.chain[0]
    network = Network(first.recipe.architecture).to(trainer.volumes.device)
    checkpoint.load_weights(network, load_arrays(folder.checkpoint(first.key))[0])
    roles = {"val": scoring.val, "test": scoring.test}
    return {role: score(network, trainer.volumes, scans.rows, SOURCE) for role, scans in roles.items()}
