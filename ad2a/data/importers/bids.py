"""BIDS datasets and Clinica's CAPS folders, with BIDS or ClinicaDL tables."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ad2a.data.importers.records import (
    Download,
    Options,
    Scan,
    diagnosis_name,
    phase_name,
    tesla,
    unconverted,
    walk,
)
from ad2a.data.manifest import SEXES
from ad2a.data.numerals import read_numbers
from ad2a.data.tables import is_missing, read_table
from ad2a.data.visits import parse_visit
from ad2a.errors import InputError, listing, suggest

_LINEAR, _SPM = "_space-MNI152NLin2009cSym", "_space-Ixi549Space"
# In order of preference. One kind serves a whole import, so that all its scans share a grid.
CAPS_IMAGES = {
    "t1-linear": f"{_LINEAR}_desc-Crop_res-1x1x1_T1w.nii.gz",
    "t1-linear-uncropped": f"{_LINEAR}_res-1x1x1_T1w.nii.gz",
    "t1-spm": f"{_SPM}_T1w.nii.gz",
    "grey-matter": f"_segm-graymatter{_SPM}_modulated-on_probability.nii.gz",
    "grey-matter-unmodulated": f"_segm-graymatter{_SPM}_modulated-off_probability.nii.gz",
}
_COLUMNS = {
    "participant_id": ("participant_id", "subject"),
    "session_id": ("session_id", "session"),
    "diagnosis": ("diagnosis", "label", "dx", "group"),
    "diagnosis_bl": ("diagnosis_bl", "diagnosis_sc"),
    "domain": ("domain", "colprot", "original_study"),
    "site": ("site",),
    "sex": ("sex", "gender"),
    "date": ("acq_time", "examination_date"),
    "age": ("age", "age_bl"),
    "mmse": ("mmse", "mms"),
    "education": ("education", "education_level"),
    "field_strength": ("field_strength",),
}
_NUMERIC = ("age", "mmse", "education", "field_strength")

Facts = dict[str, Any]
People = dict[str, dict[str, Facts]]  # participant, session ("" for the person): what the tables say


def read_bids(folder: Path, options: Options) -> Download:
    files, dicom = _files(folder.glob("sub-*"))
    images = [p for p in files if p.parent.name == "anat" and re.search(r"_T1w\.nii(\.gz)?$", p.name)]
    download = _download(folder, images, [folder, *options.tables], options)
    download.scans += dicom if images else _files([folder])[1]
    return download


def read_caps(folder: Path, options: Options) -> Download:
    if options.image and options.image not in CAPS_IMAGES:
        raise InputError(f"Unknown --image {options.image!r}. {suggest(options.image, CAPS_IMAGES)}")
    files, _ = _files([*folder.glob("subjects/sub-*"), *folder.glob("sub-*")])
    found = {kind: [path for path in files if path.name.endswith(end)] for kind, end in CAPS_IMAGES.items()}
    kind = options.image or next((kind for kind in found if found[kind]), "t1-linear")
    download = _download(folder, found[kind], options.tables or [folder], options)
    download.notes.append(f"Images: {kind} (see --image).")
    maps = {(_ids(path), _run(path)): str(path) for path in found["grey-matter"]}
    for scan in download.scans:
        scan.grey_matter = maps.get((_ids(Path(scan.path)), _run(Path(scan.path))), "")
    covered = {_ids(path) for path in found[kind]}
    for (participant, session), path in {
        _ids(path): path for paths in found.values() for path in paths
    }.items():
        if (participant, session) not in covered:
            reason = f"no {kind} image of this visit: only other kinds (see --image)"
            download.scans.append(Scan(str(path), _subject(participant), visit=session, reason=reason))
    return download


def sidecar_strength(image: Path) -> float | None:
    """The field strength in the JSON file that dcm2niix writes beside an image."""
    try:
        sidecar = json.loads(image.with_name(re.sub(r"\.nii(\.gz)?$", ".json", image.name)).read_bytes())
        return tesla(float(sidecar["MagneticFieldStrength"]))
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _files(folders: Iterable[Path]) -> tuple[list[Path], list[Scan]]:
    listings = [entry for folder in sorted(folders) for entry in walk(folder)]
    files = [parent / name for parent, names in listings for name in names if name.startswith("sub-")]
    return files, [scan for entry in listings for scan in unconverted(*entry)]


def _ids(path: Path) -> tuple[str, str]:
    session = re.search(r"_(ses-[^_]+)", path.name)
    return path.name.partition("_")[0], session[1] if session else ""


def _run(path: Path) -> int:
    run = re.search(r"_run-(\d+)", path.name)
    return int(run[1]) if run else 0


def _subject(participant: str) -> str:
    """Clinica's names become those of `import adni` and `import aibl`, so that a person stays one person."""
    if adni := re.fullmatch(r"sub-ADNI(\d{3})S(\d+)", participant):
        return f"{adni[1]}_S_{adni[2]}"
    return participant.removeprefix("sub-") if re.fullmatch(r"sub-AIBL\d+", participant) else participant


def _session_key(session: str) -> str:
    """One spelling for ses-M00, M000 and ses-m0, or for ses-01 and the 1 that a spreadsheet makes of it."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", session.lower().removeprefix("ses-"))


def _month(session: str) -> float | None:
    visit = parse_visit(session)
    return max(visit.time, 0) if visit and visit.scale == "months" else None


def _download(folder: Path, images: list[Path], sources: Sequence[Path], options: Options) -> Download:
    download = Download([], {})
    people = _read_tables(sources) if images else {}
    by_person = defaultdict(list)
    for path in images:
        by_person[_ids(path)[0]].append(path)
    for participant, paths in by_person.items():
        sessions = people.get(participant, {})
        scans = [_scan(path, sessions, folder.name) for path in paths]
        _place_in_time(scans, sessions)
        download.scans += scans
        download.histories[_subject(participant)] = {
            month: name
            for session, facts in sessions.items()
            if (month := _month(session)) is not None and (name := diagnosis_name(facts.get("diagnosis", "")))
        }
    if images and not any(scan.diagnosis for scan in download.scans):
        download.notes.append("No scan has a diagnosis. To label them, give a table of them with --table.")
    return download


def _place_in_time(scans: list[Scan], sessions: Iterable[str]) -> None:
    """Find one person's baseline among sessions that are not named by month."""
    visits = [parse_visit(scan.visit) for scan in scans]
    if all(scan.date for scan in scans) and any(not visit or visit.scale[0] == "?" for visit in visits):
        for scan in scans:  # names such as ses-pre say nothing about time
            scan.visit = scan.date
    # A session in the tables can be earlier than any that has a scan.
    known = [visit for name in [*sessions, *(scan.visit for scan in scans)] if (visit := parse_visit(name))]
    for scan in scans:
        if scan.month is None and (visit := parse_visit(scan.visit)):
            scan.baseline = visit == min(other for other in known if other.scale == visit.scale)


def _scan(path: Path, sessions: dict[str, Facts], dataset: str) -> Scan:
    participant, session = _ids(path)
    person, own = sessions.get("", {}), sessions.get(_session_key(session), {})
    facts, month = person | own, _month(session)
    scan = Scan(str(path), _subject(participant), visit=session, month=month, baseline=month == 0)
    # Where visits have their own diagnoses, the person's says nothing about a later visit that lacks one.
    per_visit = any("diagnosis" in other for name, other in sessions.items() if name)
    diagnosis = (own if per_visit and month != 0 else facts).get("diagnosis", "")
    diagnosis = diagnosis or (facts.get("diagnosis_bl", "") if month == 0 or not session else "")
    at_enrolment = diagnosis_name(facts.get("diagnosis_bl", ""))
    scan.diagnosis = "SMC" if at_enrolment == "SMC" else diagnosis_name(diagnosis) or diagnosis
    scan.site, scan.date = facts.get("site", ""), own.get("date", "")[:10]
    named = (
        "AIBL" if participant.startswith("sub-AIBL") else "ADNI" if participant.startswith("sub-ADNI") else ""
    )
    scan.domain = phase_name(facts.get("domain", "")) or named or scan.site or dataset
    enrolled = phase_name((sessions.get("m0", {}) | person).get("domain", ""))
    scan.first_domain = enrolled if enrolled.startswith("ADNI-") else ""
    scan.sex = SEXES.get(facts.get("sex", "").lower(), "")
    scan.age = own.get("age") or (person.get("age") and round(person["age"] + (month or 0) / 12, 1))
    scan.mmse, scan.education = (own if month else facts).get("mmse"), facts.get("education")
    scan.field_strength = sidecar_strength(path) or (
        facts.get("field_strength") and tesla(facts["field_strength"])
    )
    scan.rank = (_run(path), path.name.count("_"))
    return scan


def _read_tables(sources: Sequence[Path]) -> People:
    """A folder stands for its BIDS tables. Later tables overrule earlier ones."""
    people: People = defaultdict(lambda: defaultdict(dict))
    for source in sources:
        found = [*source.glob("participants.tsv"), *sorted(source.glob("sub-*/sub-*_sessions.tsv"))]
        for path in found if source.is_dir() else [source]:
            for facts in _read_facts(path):
                participant = f"sub-{facts['participant_id'].removeprefix('sub-')}"
                people[participant][_session_key(facts.get("session_id", ""))].update(facts)
    return people


def _read_facts(path: Path) -> list[Facts]:
    """The cells that are filled in, under the names in `_COLUMNS`."""
    given = read_table(path, {name for names in _COLUMNS.values() for name in names})
    chosen = {ours: next((name for name in names if name in given), "") for ours, names in _COLUMNS.items()}
    table = given[[name for name in chosen.values() if name]].rename(
        columns={v: k for k, v in chosen.items()}
    )
    for name in table.columns.drop("participant_id", errors="ignore"):
        table[name] = table[name].mask(is_missing(table[name]) | (table[name] == "-4"), "")
    if "participant_id" not in table:
        if not path.name.endswith("_sessions.tsv"):
            raise InputError(
                f"{path} has no column 'participant_id'; its columns are {', '.join(given.columns)}."
            )
        table["participant_id"] = path.name.partition("_")[0]
    if "age" in table:
        table["age"] = table["age"].str.removesuffix("+")
    numeric = [name for name in _NUMERIC if name in table]
    values, problems = read_numbers(table, numeric)
    if problems:
        raise InputError(listing(f"Mend {path}:", [f"row {row}: {text}" for row, text in problems]))
    for name, column in zip(numeric, values.T, strict=True):
        table[name] = [value if value >= 0 else "" for value in column.tolist()]
    rows = [{name: cell for name, cell in row.items() if cell != ""} for row in table.to_dict("records")]
    return [row for row in rows if "participant_id" in row]
