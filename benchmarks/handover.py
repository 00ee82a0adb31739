"""How exported models do on another scanner: as they are, after `adapt`, and in flagging unusual scans.

python -m benchmarks.handover RUN... [--workers 2]

Each run is finished, has a task of two classes and transfers between domains, and its scans are still in place.
It should have `Voxels` to compare with, and a network that does not adapt.
"""

import itertools
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer

from ad2a.data.scaling import scale
from ad2a.data.settings import Setting
from ad2a.data.volumes import Volume, read_volume
from ad2a.evaluation import metrics
from ad2a.evaluation.calibration import calibration_error
from ad2a.evaluation.ensembles import combine
from ad2a.identity import stream
from ad2a.inference.adapt import adapt
from ad2a.inference.model import Choice, Model, load_model
from ad2a.inference.running import running
from ad2a.inference.scans import Scan, read_scan
from ad2a.models.network import TARGET
from ad2a.runs.ensembles import ensemble_of, trials_of
from ad2a.runs.results import Results
from ad2a.study import Study
from benchmarks.sites import side_by_side
from benchmarks.spoiled import SPOILED, shaded

Rows = list[dict[str, Any]]
BASELINE = "Voxels"
USUAL_SEEDS = len(Study.model_fields["seeds"].default)
SPOILED_SCANS, SHADED_SCANS = 6, 40
TITLES = {
    "exported": "The selected ensemble of each variant, on the test scans. `default` is what `export` takes.",
    "adapted": "A source-only ensemble, adapted to some test scans. `error` is on those, and the rest on all.",
    "unusual": "Scans of the other scanner that are flagged.",
}


def _figures(labels: np.ndarray, probabilities: np.ndarray, threshold: float) -> dict[str, float]:
    found = metrics.score(labels, probabilities, threshold)
    best = metrics.score(labels, probabilities, metrics.youden(labels, probabilities))["bacc"]
    return {"auc": found["auc"], "balanced": found["bacc"], "best threshold": best}


def _gain(labels: np.ndarray, ours: np.ndarray, theirs: np.ndarray) -> dict[str, float]:
    """In AUC, with a 95% interval over scans that are drawn again."""
    draws = stream("handover").integers(len(labels), size=(1000, len(labels)))
    gains = [metrics.auc(labels[own], ours[own]) - metrics.auc(labels[own], theirs[own]) for own in draws]
    low, high = np.nanpercentile(gains, [2.5, 97.5])
    return {
        f"over {BASELINE}": metrics.auc(labels, ours) - metrics.auc(labels, theirs),
        "low": low,
        "high": high,
    }


def _exported(results: Results, configs: dict[str, str], default: str) -> Rows:
    ensembles = {name: ensemble_of(results, trials_of(results, config)) for name, config in configs.items()}
    rows = []
    for name, ensemble in ensembles.items():
        test = ensemble.predictions()
        row = {
            "members": len(ensemble.members),
            "one member": np.mean([metrics.auc(test.labels, own) for own in ensemble.each()]),
            **_figures(test.labels, test.probabilities, test.threshold),
            "error": calibration_error(test.labels, test.probabilities),
        }
        if BASELINE in ensembles:
            row |= _gain(test.labels, test.probabilities, ensembles[BASELINE].predictions().probabilities)
        rows += [{"case": case} | row for case in [name] + ["default"] * (name == default)]
    if BASELINE in configs and len(results.study.seeds) > USUAL_SEEDS:
        rows.append(_fewer_seeds(results, configs[default], configs[BASELINE]))
    return rows


def _fewer_seeds(results: Results, config: str, baseline: str) -> dict[str, Any]:
    """Means over every ensemble of as many seeds as a study has by default."""
    rows, pairs = [], zip(trials_of(results, config), trials_of(results, baseline), strict=True)
    for chosen in itertools.combinations(pairs, USUAL_SEEDS):
        ours, theirs = (ensemble_of(results, list(own)).predictions() for own in zip(*chosen, strict=True))
        row = _figures(ours.labels, ours.probabilities, ours.threshold)
        gain = row["auc"] - metrics.auc(ours.labels, theirs.probabilities)
        rows.append(
            row | {"error": calibration_error(ours.labels, ours.probabilities), f"over {BASELINE}": gain}
        )
    return {"case": "default, of fewer seeds", "members": USUAL_SEEDS, **pd.DataFrame(rows).mean()}


def _adapted(model: Model, scans: pd.DataFrame, labels: np.ndarray) -> Rows:
    volumes = [read_scan(path, model.card.frame).volume for path in scans["path"]]
    model = replace(model, reference=None)  # unusual scans are counted apart

    def row(case: str, own: Model, seen: np.ndarray) -> dict[str, Any]:
        with running(own, trust_code=False) as members:
            each = [one.member.calibrated(one.outputs(volumes, TARGET).probabilities) for one in members]
        found = combine(np.stack(each))
        return {
            "case": f"{model.card.variant}, {case}",
            "share": np.mean(labels[seen] == 0),
            "taken as": (own.card.site.shares if own.card.site else own.card.source_shares)[0],
            **_figures(labels, found, own.card.threshold),
            "error": calibration_error(labels[seen], found[seen]),
        }

    everyone = np.arange(len(labels))
    rows = [row("not adapted", model, everyone), row("all scans", adapt(model, scans), everyone)]
    for index, name in enumerate(model.card.setting.classes):
        rest, rare = everyone[labels != index], stream("rare").permutation(everyone[labels == index])
        seen = np.append(rest, rare[: round(len(rest) / 6)])
        shares = {
            "": None,
            ", --share": np.mean(labels[seen] == 0),
            ", source's mix": model.card.source_shares,
        }
        for how, share in shares.items():
            rows.append(row(f"1 in 7 {name}{how}", adapt(model, scans.iloc[seen], share=share), seen))
    return rows


def _unusual(model: Model, paths: list[str]) -> Rows:
    reference = model.reference
    assert reference, "the training scans are gone"
    volumes = [read_volume(path) for path in paths]
    kinds = {
        "sound": [own.data for own in volumes],
        "sound, with simulated shading": [
            shaded(own.data, n) for n, own in enumerate(volumes[:SHADED_SCANS])
        ],
    }
    for kind, (spoil, _) in SPOILED.items():
        kinds[kind] = [spoil(own.data, n) for n, own in enumerate(volumes[:SPOILED_SCANS])]
    rows = []
    for kind, arrays in kinds.items():
        copies = (Volume(np.array(own, np.float32, order="C"), volumes[0].affine) for own in arrays)
        measured = [
            reference.measure(Scan(*scale(own, reference.frame.scaling, Path(kind)))) for own in copies
        ]
        flagged = np.mean([bool(reference.reason(own)) for own in measured])
        rows.append(
            {
                "case": kind,
                "scans": len(arrays),
                "flagged": flagged,
                "site": bool(reference.site_reason(measured)),
            }
        )
    return rows


def _measure(task: tuple[Path, Setting]) -> dict[str, pd.DataFrame]:
    run, setting = task
    results, choice = Results(run), Choice(task=setting.task, transfer=setting.transfer)
    configs = {
        name: config
        for (own, name), config in results.choose(results.study.search.select).items()
        if name and own == setting
    }
    default = load_model(run, choice)
    test = results.predictions(default.card.trial)
    scans = results.cohort.iloc[test.rows][["path", "subject"]]
    tables = {"exported": _exported(results, configs, default.card.variant)}
    variants = map(results.study.variant_named, configs)
    if plain := next((own.name for own in variants if own.is_network and not own.adapts), None):
        tables["adapted"] = _adapted(load_model(run, replace(choice, variant=plain)), scans, test.labels)
    tables["unusual"] = _unusual(default, list(scans["path"]))
    return {name: pd.DataFrame(rows).assign(transfer=setting.transfer) for name, rows in tables.items()}


def main(runs: list[Path], workers: int = 2) -> None:
    tasks = [(run, own) for run in runs for own in Results(run).study.all_settings() if not own.pooled]
    found = list(side_by_side(_measure, tasks, workers, minutes=60))
    for name, title in TITLES.items():
        if parts := [own[name] for own in found if name in own]:
            table = pd.concat(parts).set_index(["transfer", "case"])
            print(f"\n{title}\n{table.round(3).to_string()}")
            if len(parts) > 1 and name != "unusual":
                means = (
                    table.drop(columns=["low", "high"], errors="ignore").groupby("case", sort=False).mean()
                )
                print(f"Means over the transfers:\n{means.round(3).to_string()}")


if __name__ == "__main__":
    typer.run(main)
