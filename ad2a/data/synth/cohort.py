"""The cohort's folder: scans, an atlas, the manifest, and a record of the settings that made them."""

import csv
import gzip
import io
import json
import string
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ad2a import files
from ad2a.data.synth.people import enrol
from ad2a.errors import InputError, listing

RECORD = "synthetic.json"
COLUMNS = ("path", "subject", "domain", "label", "visit", "age", "sex")
LIMITS = {
    "subjects": (1, 9999),
    "domains": (1, len(string.ascii_uppercase)),
    "resolution": (0.5, 24),
    "visits": (1, 20),
    "effect": (0, 10),
    "shift": (0, 5),
}


def synthesise(
    folder: Path | str,
    *,
    subjects: int = 60,
    domains: int = 3,
    resolution: float = 4.0,
    visits: int = 1,
    classes: Sequence[str] = ("CN", "MCI", "AD"),
    shares: Sequence[float] | Sequence[Sequence[float]] | None = None,
    effect: float = 1.0,
    shift: float = 1.0,
    seed: int = 0,
) -> Path:
    """Write a cohort into a new or empty folder, and return its manifest.

    `subjects` is per domain, `resolution` is in millimetres, and `visits` is the most that a person has.
    `shares` gives each class's prevalence, for all domains or for each. `effect` scales the disease: at 0,
    labels are independent of anatomy and constant per person. `shift` scales how far the scanners differ.
    Called again with the same settings, it writes only the files that are missing.
    """
    from ad2a.data.synth import scanner  # scipy and nibabel are slow to import

    folder = Path(folder)
    settings: dict[str, Any] = {
        "subjects": subjects,
        "domains": domains,
        "resolution": resolution,
        "visits": visits,
        "classes": list(classes),
        "effect": effect,
        "shift": shift,
        "seed": seed,
    }
    _check(settings)
    prevalence = _prevalence(shares, domains, len(classes))
    folder = Path(folder)
    _claim(folder, settings | {"shares": prevalence.tolist()})

    def save(name: str, voxels: np.ndarray) -> None:
        files.write(folder / name, _nifti(voxels, scanner.affine(resolution)))

    manifest = io.StringIO()
    rows = csv.writer(manifest, lineterminator="\n")
    rows.writerow(COLUMNS)
    for index, site in enumerate(string.ascii_uppercase[:domains]):
        people = enrol(site, subjects, visits, classes, prevalence[index], effect, seed)
        rows.writerows([getattr(scan, column) for column in COLUMNS] for scans in people for scan in scans)
        waiting = [[scan for scan in scans if not (folder / scan.path).exists()] for scans in people]
        if waiting := [scans for scans in waiting if scans]:
            for scan, voxels in scanner.Scanner.at_site(index, shift).scan(waiting, resolution, seed):
                save(scan.path, voxels)
    if not (folder / "atlas.nii.gz").exists():
        save("atlas.nii.gz", scanner.atlas(resolution))
    if not (folder / "manifest.csv").exists():
        files.write(folder / "manifest.csv", manifest.getvalue())
    return folder / "manifest.csv"


def _check(settings: dict[str, Any]) -> None:
    problems = [
        f"{name} must be from {low} to {high}, not {settings[name]}"
        for name, (low, high) in LIMITS.items()
        if not low <= settings[name] <= high
    ]
    classes = settings["classes"]
    if len(classes) < 2 or len(set(classes)) < len(classes) or not all(classes):
        problems.append(f"classes must be two or more different names, not {classes}")
    if problems:
        raise InputError(listing("This synthetic cohort cannot be made:", problems))


def _prevalence(shares: Any, domains: int, classes: int) -> np.ndarray:
    """[domains, classes]"""
    rule = (
        f"shares must be {classes} positive numbers, one per class, or one such list per domain, not {shares}"
    )
    try:
        table = np.ones(classes) if shares is None else np.array(shares, dtype=float)
    except ValueError as error:
        raise InputError(rule) from error
    if table.shape not in ((classes,), (domains, classes)) or not (np.isfinite(table) & (table > 0)).all():
        raise InputError(rule)
    return np.broadcast_to(table, (domains, classes))


def _claim(folder: Path, settings: dict[str, Any]) -> None:
    """Take an empty folder, or one that already holds this very cohort: no file is ever replaced."""
    record = folder / RECORD
    try:
        if record.is_file():
            if json.loads(record.read_bytes()) != settings:
                raise InputError(
                    f"{folder} holds a synthetic cohort made with other settings (see {RECORD} there). "
                    "Choose another folder, or delete that one."
                )
        elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} is not an empty folder. Choose a new one for the synthetic cohort.")
        else:
            files.write(record, json.dumps(settings, indent=2) + "\n")
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot use {folder} for the synthetic cohort: {error}. Choose another folder."
        ) from error


def _nifti(voxels: np.ndarray, affine: np.ndarray) -> bytes:
    import nibabel as nib

    image = nib.Nifti1Image(voxels, affine)
    image.header.set_xyzt_units("mm")
    image.header["descrip"] = b"synthetic"
    return gzip.compress(image.to_bytes(), compresslevel=1, mtime=0)
