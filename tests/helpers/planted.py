"""Run folders whose predictions are planted, so that tests know what a summary must find."""

import io

import numpy as np
import pandas as pd
from rich.console import Console
from scipy.special import softmax

from ad2a.cohort.splitting import make_splits
from ad2a.data.tasks import class_indices
from ad2a.evaluation.metrics import auc
from ad2a.identity import digest, stream
from ad2a.report.export import write_tables
from ad2a.report.summary import summarise
from ad2a.report.terminal import print_summary
from ad2a.runs.folder import RunFolder
from ad2a.runs.records import RunInfo, TrialRecord, TrialScores
from ad2a.runs.results import Results
from ad2a.study import Study


def cohort(domains=("A", "B"), people=80, visits=2, labels=("AD", "CN")):
    rows = [
        {
            "path": f"{d}-{n}-{visit}.nii",
            "subject": f"{d}-{n}",
            "person": d * people + n,
            "visit": str(visit),
            "visit_order": float(visit),
            "domain": domain,
            "label": labels[n % len(labels)],
            "age": 62.0 + n // 6 % 16,
            "sex": "FM"[n // 6 % 2],
            "digest": f"{d}-{n}-{visit}",
        }
        for d, domain in enumerate(domains)
        for n in range(people)
        for visit in range(visits)
    ]
    return pd.DataFrame(rows)


def plant(path, scans, skill=None, points=None, state=None, named_before="", **keys):
    """`skill` separates the classes, by variant and parameters. `points` lists each variant's values."""
    keys = {"manifest": "manifest.csv", "tasks": ["AD vs CN"], "transfers": ["A -> B"]} | keys
    study, folder = Study(**keys), RunFolder(path)
    splits = make_splits(study, scans)
    folder.write_cohort(scans, None)
    folder.write_splits(splits)
    blank = {"fingerprint": "", "matrices": {}, "frame": None, "versions": {}, "created": ""}
    blank["primary_before_training"] = named_before
    folder.write_info(RunInfo(command="ablate", study=study, precision="float32", **blank))
    for (setting, seed), split in splits.items():
        labels = class_indices(setting.task, scans["label"], study.names)
        truth = labels[:, None] == np.arange(len(setting.classes))
        for variant in study.variants:
            for point in (points or {}).get(variant, [{}]):
                parameters = study.point(study.variant_named(variant), point)
                config = "c" + digest(setting.key, variant, parameters)
                noise = stream("person").normal(size=(len(scans), truth.shape[1]))[scans["person"]]
                noise += 0.4 * stream(config, seed).normal(size=truth.shape)
                found = softmax((skill(variant, parameters) if skill else 1) * truth + noise, 1).astype("f4")
                source = auc(labels[split.rows("val")], found[split.rows("val")])
                names = {"trial": f"{config}-{seed}", "config": config, "variant": variant, "inputs": ""}
                record = TrialRecord(**names, setting=setting, seed=seed, parameters=parameters, stages=())
                record.state = state(record) if state else "complete"
                folder.write_trial(record)
                if record.state in ("complete", "pruned"):
                    scores = {"source_auc": source, "source_loss": 0.5, "collapsed": 0.0, "threshold": 0.5}
                    roles = {(role, 0): found[split.rows(role)] for role in ("train", "val", "test")}
                    folder.write_scores(record.trial, TrialScores({0: scores}, roles, True))
    return Results(path)


def reported(results, width=80):
    """The summary and the terminal's text, with every table written."""
    summary, console = summarise(results), Console(file=io.StringIO(), width=width)
    write_tables(results, summary)
    print_summary(results, summary, console)
    return summary, " ".join(console.file.getvalue().split())
