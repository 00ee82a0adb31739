"""Starting a run, or checking that a study and its data may continue one."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, Literal

import numpy as np
import pandas as pd

from ad2a import __version__
from ad2a.cohort.loading import Cohort, Earlier, load_cohort
from ad2a.cohort.splitting import make_splits
from ad2a.data.splits import Splits
from ad2a.data.synth.cohort import RECORD
from ad2a.errors import Damaged, InputError, listing
from ad2a.identity import digest
from ad2a.runs.folder import COHORT_COLUMNS, RunFolder
from ad2a.runs.provenance import installed_versions
from ad2a.runs.records import RunInfo
from ad2a.study import Study
from ad2a.study_parameters import PARAMETERS

FACTS = ["subject", "domain", "visit", "label", "age", "sex", "digest"]
# These alter no trial's result. Files are compared by their content, and not by where they lie.
FREE = {
    *("manifest", "features", "atlas", "store", "model.weights", "preset", "tasks", "transfers", "settings"),
    *("splits", "variants", "seeds", "train.written", "search.select", "search.trials"),
    *("feature_columns", "distinct", "fewest_people", "model.mask", "left_out", "track"),
    *("primary", "worthwhile"),
}
KEPT = ("precision", "created", "begun_by", "hardware", "versions", "later_versions")
FEWEST_FOR_A_MEAN = 10  # people, below which the mean scan would show somebody's anatomy


def describe_run(command: Literal["search", "ablate"], study: Study, cohort: Cohort) -> RunInfo:
    return RunInfo(
        command=command,
        study=study,
        fingerprint=digest(_facts(cohort.scans, _columns(study))),
        matrices={name: path.stem for name, path in cohort.matrices.items()},
        frame=cohort.store.frame if cohort.store else None,
        other_frames={name: store.frame for name, store in cohort.other_stores.items()},
        precision=study.train.precision,
        versions=installed_versions(),
        begun_by=__version__,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        synthetic=any(path.with_name(RECORD).exists() for path in study.manifest),
    )


def continued(folder: RunFolder, new: RunInfo, cohort: Cohort) -> RunInfo:
    """`new`, with what the folder's first start froze. Refuses a change that would alter results."""
    if not folder.exists():
        return new
    old = folder.read_info()
    if old.command != new.command:
        mend = (
            f"`ablate --from {folder.path}` with another --out"
            if old.command == "search"
            else "another --out"
        )
        raise InputError(f"{folder.path} was made by `{old.command}`. Use {mend}.")
    differences = list(_study_changes(old, new)) or list(_data_changes(folder, old, new, cohort))
    if differences:
        raise refusal(folder, differences)
    frame = old.frame or new.frame  # what was stored keeps its scaling
    return new.model_copy(update={key: getattr(old, key) for key in KEPT} | {"frame": frame})


def refusal(folder: RunFolder, differences: list[str]) -> InputError:
    heading = f"{folder.path} cannot go on, as this would alter its results. Undo it, or use another --out:"
    return InputError(listing(heading, differences))


def as_begun(folder: RunFolder, study: Study) -> Study:
    """The study as the release that began the run read it, with the recipe that was the default then.

    Up to 0.2.0, an ablation that lists `finetune` set no people aside for the `target.finetune` that it ignores.
    """
    if not folder.exists():
        return study
    info = folder.read_info()
    study, shares = study.begun_under(info.study.train.recipe), study.listed(PARAMETERS["finetune"])
    if shares and info.command == "ablate" and not info.begun_by:
        share = min(study.target.finetune, max(shares))
        return study.model_copy(update={"target": study.target.model_copy(update={"finetune": share})})
    return study


def stored_data(folder: RunFolder, info: RunInfo) -> tuple[pd.DataFrame, Splits]:
    """A run's scans and splits. If either file is lost, they are derived from the study's manifest again."""
    try:
        return folder.read_cohort(), folder.read_splits(info.study)
    except Damaged as damage:
        try:
            earlier = Earlier(info.study, info.frame, info.matrices)
            cohort = load_cohort(as_begun(folder, info.study), folder.path.resolve().parent, earlier)
        except InputError as error:
            raise Damaged(f"{damage}\nIt cannot be derived again: {error}") from None
        if digest(_facts(cohort.scans, _columns(info.study))) != info.fingerprint:
            raise Damaged(f"{damage}\nIt cannot be derived again, as the data has changed since.") from None
        return cohort.scans[list(dict.fromkeys([*COHORT_COLUMNS, *info.study.columns]))], cohort.splits


def begin(folder: RunFolder, info: RunInfo, cohort: Cohort) -> None:
    """run.json comes last: a folder that has it has all that it refers to."""
    shown = cohort.store and cohort.scans["person"].nunique() >= FEWEST_FOR_A_MEAN
    folder.write_cohort(
        cohort.scans, cohort.store.mean() if cohort.store and shown else None, info.study.columns
    )
    folder.write_splits(cohort.splits)
    folder.write_info(info)


def _columns(study: Study) -> list[str]:
    """Those that a run's results depend on."""
    return list(dict.fromkeys([*FACTS, *study.columns]))


def _facts(scans: pd.DataFrame, columns: list[str]) -> list[list[str]]:
    return [[str(cell) for cell in row] for row in scans[columns].itertuples(index=False)]


def _flat(study: Study) -> dict[str, Any]:
    """Without the study's own variants and the values to try, which trials.changes compares by their trials."""
    left_out: Any = {"variant": True, "search": set(study.search.model_extra or ()), "ablate": True}
    keys: dict[str, Any] = {}
    for name, value in study.model_dump(mode="json", exclude=left_out).items():
        nested = isinstance(value, dict) and name != "names"
        keys |= {f"{name}.{key}": inner for key, inner in value.items()} if nested else {name: value}
    return keys


def _study_changes(was: RunInfo, now: RunInfo) -> Iterator[str]:
    old, new = was.study, now.study
    for kind, before, after in (
        ("seed", old.seeds, new.seeds),
        ("variant", old.variants, new.variants),
        ("setting", old.all_settings(), new.all_settings()),
    ):
        yield from (f"the {kind} {item} was removed" for item in before if item not in after)
    shares = old.listed(PARAMETERS["finetune"])
    if was.command == "search" and not was.begun_by and old.target.finetune > max(shares or [1]):
        yield (
            f"ad2a {was.versions['ad2a']} fine-tuned on fewer people than target.finetune = "
            f"{old.target.finetune:g} says, as [ablate] finetune lists less. Only a new run can mend that"
        )
    before_keys, after_keys = _flat(old), _flat(new)
    free = set(FREE)
    if new.train.epochs > old.train.epochs:
        free |= {"train.epochs"} | ({"train.pretrain_epochs"} - {f"train.{key}" for key in new.train.written})
    if new.train.precision in ("auto", was.precision):
        free.add("train.precision")
    if was.command == "ablate":
        free |= {key for key in before_keys if key.startswith("search.")} - {"search.objective"}
        free |= (
            {"target.finetune"} if shares else set()
        )  # no trial has this value, and the splits are compared
    changed = [key for key in before_keys if key not in free and before_keys[key] != after_keys[key]]
    yield from (f"{key} was {before_keys[key]}, and is now {after_keys[key]}" for key in changed)
    for variant in map(old.variant_named, old.variants):
        for name in variant.defaults.keys() & type(old.train).model_fields.keys():
            first, second = getattr(old.training(variant), name), getattr(new.training(variant), name)
            if (
                first != second
                and f"train.{name}" not in changed
                and not (name == "epochs" and second > first)
            ):
                yield f"train.{name} of {variant.name} was {first}, and is now {second}"


def _data_changes(folder: RunFolder, old: RunInfo, new: RunInfo, cohort: Cohort) -> Iterator[str]:
    if old.frame and new.frame and old.frame.scaling.masks != new.frame.scaling.masks:
        yield f"model.mask: the template's mask was {'' if old.frame.scaling.masks else 'not '}applied"
        return
    # A run of feature baselines has decoded no scan, and may still gain a network.
    columns = [name for name in _columns(old.study) if old.frame or name != "digest"]
    try:
        earlier = folder.read_cohort()
    except Damaged:
        earlier = cohort.scans
        if old.fingerprint != new.fingerprint:
            yield "the scans or their labels changed (cohort.json, which would say how, is lost)"
    before, after = (_facts(scans, columns) for scans in (earlier, cohort.scans))
    if [row[:3] for row in before] != [row[:3] for row in after]:
        first, second = ({tuple(row[:3]) for row in rows} for rows in (before, after))
        yield f"the manifest had {len(before)} scans, and now has {len(after)}"
        for verb, names in (("added", second - first), ("removed", first - second)):
            yield from (f"a scan of {subject} in {domain} was {verb}" for subject, domain, _ in sorted(names))
        return
    for origin, first_row, second_row in zip(cohort.scans["origin"], before, after, strict=True):
        for column, was, now in zip(columns, first_row, second_row, strict=True):
            if was != now:
                change = (
                    "the image changed" if column == "digest" else f"{column} was {was!r}, and is now {now!r}"
                )
                yield f"{origin} ({second_row[0]}): {change}"
    if before != after:
        return
    if old.frame and new.frame and (old.frame.grid, old.frame.box) != (new.frame.grid, new.frame.box):
        yield "the scans' grid or crop box changed"
    yield from (f"the {name} changed" for name, key in old.matrices.items() if new.matrices.get(name) != key)
    try:
        splits = folder.read_splits(old.study)
    except Damaged:
        splits = make_splits(as_begun(folder, old.study), cohort.scans)
    for (setting, seed), split in splits.items():
        if not np.array_equal(split.roles, cohort.splits[setting, seed].roles):
            yield (
                f"the split of {setting}, seed {seed}, changed (adding the visit scheme or a larger "
                "finetune share resizes the held-out sets)"
            )
