"""Writing a first study file that fits a manifest."""

import logging
import os
import re
from pathlib import Path

import pandas as pd
import tomlkit

from ad2a.data.manifest import read_manifest
from ad2a.data.spelling import near_spellings
from ad2a.data.tasks import MERGE, class_indices
from ad2a.data.volumes import read_grid
from ad2a.errors import InputError, first_few
from ad2a.files import write
from ad2a.study import Study
from ad2a.study_tables import ModelTable, Search

CONTROL = re.compile(
    r"cn|nc|hc|cu|none|normal|healthy|controls?|non[ _-]?demented|(cdr[ _-]?)?0", re.IGNORECASE
)
FEWEST_PEOPLE = Study.model_fields["fewest_people"].default

log = logging.getLogger(__name__)

TEMPLATE = """\
# A study for `ad2a search` and `ad2a ablate`. Paths are relative to this file.
manifest = {manifest}

# The first class is the positive one, and "A + B vs C" merges two labels. The manifest's labels: {labels}
# "regress age" predicts a column of numbers instead.
tasks = {tasks}{left_out}

# "A -> B", "A + B -> C", "pooled" or "leave-one-out". The manifest's domains: {domains}
transfers = {transfers}

splits = ["patient"]        # "scan" and "visit" leak people, and serve to measure leakage
variants = {variants}
# primary = {primary}  # the variant that the study is about. Name it before training
seeds = [0, 1, 2]           # with one seed, a difference cannot be told from noise
folds = 1                   # 5 cross-validates "pooled"
visits = "all"              # or "baseline"
{features}
# feature_columns = ["lh_*", "rh_*"]  # of that table; by default all that hold numbers

[model]
channels = {channels}  # one entry for each stage of two convolutions

[train]
epochs = 100                # in all, pretraining included
pretrain_epochs = 30
# recipe = "tuned"          # or "paper". It sets the batch size, rate, schedule, head and augmentation
# batch_size = 8            # for each domain
# learning_rate = 2e-3

[search]
trials = 64                 # configurations in each setting, each run with every seed
sampler = "tpe"             # or "random", "grid"
pruner = "{search.pruner}"          # "halving", "hyperband", "median" or "none"
select = "{search.select}"       # no selector sees a test label
# A list, one value, or a range. Without these keys, a search takes the paper's eight values of each.
# alpha = {{ low = 0.01, high = 1.0, log = true }}
# beta = [0, 0.01, 0.1, 1]
"""


def write_study(manifest: Path | str, out: Path | str) -> Path:
    manifest, out = Path(manifest), Path(out)
    if out.exists():
        raise InputError(f"{out} exists, and is left as it is. Name another file with --out.")
    scans = read_manifest([manifest], required=("subject", "domain", "label"))
    labelled = scans[scans["label"] != ""]
    labels, domains = labelled["label"].value_counts(), scans["domain"].unique().tolist()
    if len(labels) < 2:
        raise InputError(f"{manifest} needs at least two different labels, and has {len(labels)}.")
    classes = _classes(labelled)
    task = " vs ".join(MERGE.join(own) for own in classes)
    y = class_indices(task, labelled["label"], {})
    # The source is the domain with the most of its rarest class.
    counts = pd.crosstab(labelled["domain"][y >= 0], y[y >= 0]).min(axis=1)
    # Named in a transfer, a slip would count as meant. Left out, it is refused with its rows.
    slips = {name for name, _ in near_spellings(scans["domain"], domains, [counts.idxmax()])}
    transfers = [
        f"{counts.idxmax()} -> {other}" for other in domains if other not in {counts.idxmax(), *slips}
    ]
    has_scans = bool(scans["path"].iloc[0])
    stages = min(read_grid(scans["path"].iloc[0]).shape).bit_length() - 2 if has_scans else None
    values = {
        "manifest": Path(os.path.relpath(manifest.resolve(), out.resolve().parent)).as_posix(),
        "labels": labels.index.tolist(),
        "domains": domains,
        "tasks": [task],
        "transfers": transfers or ["pooled"],
        "variants": ["ADN", "ADN-T", "AD2A-S", "AD2A"] if has_scans else ["LR", "ComBat", "CORAL"],
        "primary": "AD2A" if has_scans else "CORAL",
        "channels": list(ModelTable().channels[:stages]),
    }
    features = (
        "# " * has_scans + 'features = "features.csv"  # or atlas = "aal.nii.gz": for the ROI baselines'
    )
    written = {key: tomlkit.item(value).as_string() for key, value in values.items()}
    left_out = _left_out(classes, labelled["label"][y < 0])
    comment = f"\n# {left_out}" * bool(left_out)
    write(out, TEMPLATE.format(**written, features=features, left_out=comment, search=Search()))
    if left_out:
        log.warning(left_out)
    return out


def _classes(labelled: pd.DataFrame) -> list[list[str]]:
    """Each class's labels: AD against CN, or else all others against the controls, or else each by itself."""
    labels = list(labelled["label"].value_counts().index)
    known = {label.casefold(): label for label in labels}
    if {"ad", "cn"} <= set(known):
        return [[known["ad"]], [known["cn"]]]
    # Named in a task, a slip would count as meant. Left out, it is refused with its rows.
    slips = {name for name, _ in near_spellings(labelled["label"], labels, labels[:2])}
    labels = [label for label in labels if label not in slips]
    controls = [label for label in labels if CONTROL.fullmatch(label)]
    if controls and (others := sorted(set(labels) - set(controls))):
        return [others, controls]
    people = labelled.groupby("label")["subject"].nunique()
    common = labels[:2] + [label for label in labels[2:] if people[label] >= FEWEST_PEOPLE]
    return [[label] for label in reversed(common)]


def _left_out(classes: list[list[str]], unused: pd.Series) -> str:
    if unused.empty:
        return ""
    counts = unused.value_counts()
    named = first_few([f"{label!r} ({count})" for label, count in counts.items()], 20)
    first, *others = (MERGE.join(own) for own in classes)
    example = " vs ".join([MERGE.join([first, counts.index[0]]), *others])
    return (
        f"The task leaves out {len(unused)} labelled scans: {named}. "
        f"To use them, add a task, or merge labels as in {example!r}."
    )
