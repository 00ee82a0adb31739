"""The stock and the expert stack: nibabel in a DataLoader, plain PyTorch, and Ray Tune with OptunaSearch and ASHA.

benchmarks.whole_run starts this as a command, on the scans and splits of a run of ad2a.
"""

import json
import time
from functools import cache
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
import torch
import typer
from sklearn.metrics import log_loss, roc_auc_score
from torch.utils.data import DataLoader, Dataset, RandomSampler

from benchmarks import plain
from search.running import cluster
from search.running.probe import MOST_PER_GPU

# Attention, and whether it adapts.
VARIANTS = {"ADN": (False, False), "ADN-T": (True, False), "AD2A-S": (False, True), "AD2A": (True, True)}


def load(path: str) -> torch.Tensor:
    data = nib.load(path).get_fdata(dtype=np.float32)  # type: ignore[attr-defined]
    brain = data != 0
    return torch.from_numpy(
        np.where(brain, (data - data[brain].mean()) / data[brain].std(), 0).copy(order="C")
    )[None]


@cache
def cached(path: str) -> torch.Tensor:
    return load(path).cuda() if torch.cuda.is_available() else load(path)


class Scans(Dataset):
    def __init__(self, table: pd.DataFrame, positive: str, in_memory: bool) -> None:
        self.paths, self.labels = table["path"].tolist(), (table["label"] == positive).astype(int).tolist()
        self.load, self.seconds = cached if in_memory else load, 0.0

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        started = time.perf_counter()
        volume = self.load(self.paths[index])
        self.seconds += time.perf_counter() - started
        return volume, self.labels[index]


@torch.no_grad()
def evaluate(learner: plain.Learner, loader: DataLoader, target: bool) -> tuple[float, float]:
    network, scans = learner.network.eval(), loader.dataset
    assert isinstance(scans, Scans)
    batches = (learner.upload(x) for x, _ in loader)
    positive = torch.cat([network.classifier(network(x, target)[0]).softmax(1)[:, 1] for x in batches]).cpu()
    network.train()
    return roc_auc_score(scans.labels, positive), log_loss(scans.labels, positive)


def trial(config: dict[str, Any], plan: dict[str, Any], splits: pd.DataFrame) -> None:
    from ray import tune

    started, setup = time.perf_counter(), plain.SETUPS[plan["setup"]]
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    own = splits[splits["transfer"] == config["transfer"]]
    sets = [
        Scans(own[own["role"] == role], plan["positive"], setup.tuned) for role in ("train", "val", "test")
    ]
    # Beside a GPU, idle cores decode. On a CPU every core already trains.
    workers = 4 if device.type == "cuda" and not setup.tuned else 0
    options: dict[str, Any] = {"batch_size": 2, "num_workers": workers, "persistent_workers": bool(workers)}
    options["pin_memory"] = bool(workers)
    train = DataLoader(sets[0], shuffle=True, **options)
    val, test = DataLoader(sets[1], **options), DataLoader(sets[2], **options)
    unlabelled = DataLoader(sets[2], sampler=RandomSampler(sets[2], num_samples=len(sets[0])), **options)
    attention, adapts = VARIANTS[config["variant"]]
    torch.manual_seed(0)
    learner = plain.Learner(
        plain.Network(sets[0][0][0].shape[1:], plan["channels"], attention=attention), setup, device
    )

    for epoch in range(1, plan["epochs"] + 1):
        adapted = epoch - plan["pretrain_epochs"]
        targets = iter(unlabelled) if adapts and adapted > 0 else None
        for x, labels in train:
            learner.step(
                x,
                labels.to(device, non_blocking=True),
                next(targets)[0] if targets else None,
                config["alpha"],
                config["beta"],
            )
        auc, loss = evaluate(learner, val, target=False)
        if adapted > 0:
            result = {"adapted": adapted, "epochs": epoch, "objective": auc - 1e-7 * np.tanh(loss / 4)}
            if epoch == plan["epochs"]:
                result["target_auc"] = evaluate(learner, test, target=adapts)[0]
            tune.report(
                result | {"seconds": time.perf_counter() - started, "loading": sum(s.seconds for s in sets)}
            )


def main(plan_file: Path, out: Path) -> None:
    plan = json.loads(plan_file.read_text())
    splits = pd.read_csv(plan["splits"], dtype=str)
    transfers = splits["transfer"].unique().tolist()
    with cluster.session() as scratch:
        import ray
        from ray import tune
        from ray.tune.schedulers import ASHAScheduler
        from ray.tune.search.optuna import OptunaSearch

        gpus, cpus = (ray.cluster_resources().get(kind, 0) for kind in ("GPU", "CPU"))
        options: dict[str, Any] = {"metric": "objective", "mode": "max", "reuse_actors": True}
        if plan["trials"]:
            weight = tune.loguniform(0.01, 1)
            space = {"variant": "AD2A", "transfer": transfers[0], "alpha": weight, "beta": weight}
            options |= {
                "search_alg": OptunaSearch(seed=0, points_to_evaluate=[{"alpha": 0.5, "beta": 0.1}]),
                "scheduler": ASHAScheduler(
                    "adapted", max_t=plan["epochs"], grace_period=1, reduction_factor=3
                ),
                "num_samples": plan["trials"],
                "max_concurrent_trials": int(min(cpus, gpus * MOST_PER_GPU) or cpus),
            }
        else:
            space = {"variant": tune.grid_search(list(VARIANTS)), "transfer": tune.grid_search(transfers)}
            space |= {"alpha": 0.5, "beta": 0.1}
        trainable = tune.with_resources(
            tune.with_parameters(trial, plan=plan, splits=splits),
            {"cpu": 1, "gpu": min(gpus, 1) / MOST_PER_GPU},
        )
        run = tune.RunConfig(storage_path=str(scratch), verbose=0)
        results = tune.Tuner(
            trainable, param_space=space, tune_config=tune.TuneConfig(**options), run_config=run
        ).fit()
        if results.errors:
            raise results.errors[0]
        results.get_dataframe().to_csv(out, index=False)


if __name__ == "__main__":
    from benchmarks import baseline  # by name, so that a worker keeps its cache of volumes between trials

    typer.run(baseline.main)
