"""What every importer is given, and what it hands to the rules that they share."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ad2a.data.volumes import DICOM_ADVICE

DIAGNOSES = {
    **dict.fromkeys(["cn", "nl"], "CN"),
    **dict.fromkeys(["mci", "emci", "lmci"], "MCI"),
    **dict.fromkeys(["ad", "dementia"], "AD"),
    "smc": "SMC",
}


@dataclass(frozen=True)
class Options:
    tables: tuple[Path, ...] = ()  # none: those in the download's folder
    visits: str = "all"  # or "baseline"
    horizon: float = 36  # months, for pMCI and sMCI
    phases: str = "first"  # or "all"
    field_strength: str = "default"  # or "1.5", "3", "any"
    keep_unlabelled: bool = False
    domain: str = ""  # one name in place of the importer's own
    prefix: str = ""  # put before each subject's name
    image: str = ""  # CAPS: which pipeline's output


@dataclass
class Scan:
    """One image file. The fields down to `grey_matter` become the manifest's columns."""

    path: str
    subject: str = ""
    domain: str = ""
    label: str = ""
    visit: str = ""
    age: float | None = None
    sex: str = ""
    diagnosis: str = ""
    site: str = ""
    field_strength: float | None = None
    mmse: float | None = None
    education: float | None = None
    date: str = ""
    image_id: str = ""
    grey_matter: str = ""

    month: float | None = None  # since baseline, where that is known
    baseline: bool = False
    first_domain: str = ""  # the phase of enrolment, where a study has phases
    rank: tuple = ()  # among the images of one visit, the lowest is kept
    reason: str = ""  # why it is left out


@dataclass
class Download:
    scans: list[Scan]
    histories: dict[str, dict[float, str]]  # subject, month: diagnosis, at visits with or without a scan
    notes: list[str] = field(default_factory=list)


def diagnosis_name(text: str) -> str:
    """CN, MCI, AD or SMC for their usual spellings (`MCI to Dementia` is AD), and otherwise empty."""
    return DIAGNOSES.get(text.lower().rpartition(" to ")[2], "")


def phase_name(text: str) -> str:
    """`ADNI2` as the domain `ADNI-2`. Other names stay."""
    phase = re.fullmatch(r"ADNI[ _-]?(\d|GO)", text.upper())
    return f"ADNI-{phase[1]}" if phase else text


def tesla(value: float) -> float:
    """The nominal strength: scanners report 1.494 and 2.89362, and a few report gauss."""
    value = value / 10_000 if value > 100 else value
    return next((nominal for nominal in (1.5, 3.0, 7.0) if abs(value / nominal - 1) < 0.1), value)


def walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder and its visible files, in a fixed order. Links are followed, once."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        yield Path(parent), sorted(name for name in names if not name.startswith((".", "~$")))


def is_nifti(name: str) -> bool:
    return name.lower().endswith((".nii", ".nii.gz"))


def unconverted(parent: Path, names: list[str]) -> list[Scan]:
    """A left-out entry for a folder of DICOM files with no NIfTI beside them."""
    if any(name.lower().endswith((".dcm", ".ima")) for name in names) and not any(map(is_nifti, names)):
        return [Scan(str(parent), reason=DICOM_ADVICE)]
    return []
