"""ADNI and AIBL, as the LONI archive delivers them: image folders, joined to visits in the tables."""

import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import pandas as pd

from ad2a.data.importers.bids import sidecar_strength
from ad2a.data.importers.clinical import (
    KNOWN_COLUMNS,
    PTID,
    Clinical,
    Exam,
    Listed,
    Person,
    archive_of,
    month_of,
)
from ad2a.data.importers.records import Download, Options, Scan, is_nifti, unconverted, walk
from ad2a.data.tables import read_table
from ad2a.data.visits import parse_date
from ad2a.errors import InputError

NEAR_DAYS = 92  # a scan belongs to the nearest exam within this
SCREENING_DAYS = 183  # or to a baseline exam this long after it
SESSION_DAYS = 7  # how far a table's date of a scan may be from the image's
CODE_DAYS = 275  # a visit code is believed unless the dates are further apart
TABLES = {
    "ADNI": "the IDA collection CSV, ADNIMERGE or DXSUM",
    "AIBL": "aibl_pdxconv with aibl_mrimeta or aibl_mri3meta",
}

_T1 = re.compile(r"MP.?RAGE|MPR(?![a-z])|SPGR|(?<![a-z])M?T1", re.IGNORECASE)
_DERIVED = re.compile(r"mask|label|calibration|localizer|scout", re.IGNORECASE)
_REPEAT = re.compile(r"repeat|MPR-R(?![a-z])", re.IGNORECASE)
_CORRECTIONS = ("gradwarp", "b1", "n3", "scaled", "mt1")
# The collection's names for screening and baseline in ADNI-2, and in its numbered form.
_ENROLMENT_CODES = ("v01", "v02", "v03", "1", "2")
# ADNI gave each phase its own range of RIDs.
_FIRST_RIDS = {"ADNI-4": 10_000, "ADNI-3": 6000, "ADNI-2": 4000, "ADNI-GO": 2000, "ADNI-1": 0}


@dataclass
class Image:
    """What a file's path says."""

    path: Path
    rid: int
    subject: str
    image_id: str
    series: str
    description: str
    date: datetime | None


def read_adni(folder: Path, options: Options) -> Download:
    return _read("ADNI", folder, options)


def read_aibl(folder: Path, options: Options) -> Download:
    return _read("AIBL", folder, options)


def _read(archive: str, folder: Path, options: Options) -> Download:
    download = Download([], {})
    images: dict[int, list[Image]] = defaultdict(list)
    nearby = []
    for parent, names in walk(folder):
        download.scans += unconverted(parent, names)
        if len(parent.relative_to(folder).parts) <= 2:
            nearby += [parent / name for name in names if name.lower().endswith((".csv", ".xlsx"))]
        for path in (parent / name for name in names if is_nifti(name)):
            if image := _parse(archive, path):
                images[image.rid].append(image)
            else:
                download.scans.append(Scan(str(path), reason=f"not named like an {archive} image"))
    if not images:
        return download
    clinical = Clinical(_tables(archive, options, nearby, download.notes))
    for rid, own in images.items():
        person = clinical.people[rid]
        if person.group and (start := person.exams.get(0)) and not start.diagnosis:
            start.diagnosis = person.group
        download.histories[own[0].subject] = {m: e.diagnosis for m, e in person.exams.items() if e.diagnosis}
        series = {image.image_id: image.series for image in own if image.image_id}
        for image in own:
            listed = clinical.images.get(image.image_id, Listed()) if image.image_id else Listed()
            download.scans.append(_scan(archive, image, listed, person, series))
    return download


def _tables(archive: str, options: Options, nearby: list[Path], notes: list[str]) -> dict[Path, pd.DataFrame]:
    tables = {}
    for path in sorted(options.tables or nearby, key=lambda path: path.name):
        try:
            table = read_table(path, KNOWN_COLUMNS)
        except InputError as error:
            if options.tables:
                raise
            notes.append(f"Skipped a table. {str(error).splitlines()[0]}")
            continue
        if archive_of(path, table) == archive:
            tables[path] = table
        elif options.tables:
            raise InputError(
                f"{path} does not have the columns of an {archive} table. Give {TABLES[archive]}."
            )
    if not tables:
        raise InputError(
            "\n".join([f"Found no {archive} table. Give {TABLES[archive]} with --table.", *notes])
        )
    notes.append(f"Tables read: {', '.join(path.name for path in tables)}.")
    return tables


def _parse(archive: str, path: Path) -> Image | None:
    """Files converted with dcm2niix have other names, so the folders count too."""
    parts = path.parts[-5:]
    dated = next((i for i, part in enumerate(parts[:-1]) if re.match(r"\d{4}-\d\d-\d\d_\d", part)), 0)
    ptid = PTID.search(path.name) or PTID.search("/".join(parts))
    if archive == "ADNI":
        if not ptid:
            return None
        rid, subject = int(ptid[1]), ptid[0]
    else:
        named = re.match(r"AIBL_(\d+)_", path.name)
        number = named[1] if named else parts[dated - 2] if dated >= 2 else ""
        if ptid or not number.isdecimal():
            return None
        rid, subject = int(number), f"AIBL{int(number)}"

    def identifier(letter: str) -> str:
        found = re.findall(rf"[_/]{letter}(\d+)(?=[_/.])", "/" + "/".join(parts[-2:]))
        return found[-1] if found else ""

    in_name = re.search(r"_MR_(.+?)_+br_", path.name, re.IGNORECASE)
    description = in_name[1] if in_name else parts[dated - 1] if dated else path.name
    date = parse_date(parts[dated][:10]) if dated else None
    series = identifier("S") or str(path.parent)
    return Image(path, rid, subject, identifier("I"), series, description, date)


def _scan(archive: str, image: Image, listed: Listed, person: Person, series: dict[str, str]) -> Scan:
    date, description = image.date or listed.date, listed.description or image.description
    scan = Scan(str(image.path), image.subject, sex=person.sex, education=person.education)
    scan.image_id, scan.date = (
        image.image_id and f"I{image.image_id}",
        date.date().isoformat() if date else "",
    )
    if not _T1.search(description) or _DERIVED.search(description):
        scan.reason = f"not a T1 scan: {description}"
        return scan
    exam = _exam(person, image, listed.code, date, series)
    if exam is None:
        scan.reason = "no visit in the tables: " + (
            f"none is within {NEAR_DAYS} days" if person.exams else f"give all of {TABLES[archive]}"
        )
        return scan

    scan.month, scan.baseline = exam.month, exam.month == 0
    scan.visit = f"m{exam.month:02}" if exam.month else "bl"
    scan.diagnosis = "SMC" if person.group == "SMC" else exam.diagnosis
    scan.mmse, scan.age = exam.mmse, _age(person, exam, listed, date)
    if archive == "ADNI":
        scan.first_domain = _first_phase(person, image.rid)
        earlier = [e.phase for month, e in sorted(person.exams.items()) if month <= exam.month and e.phase]
        scan.domain = exam.phase or listed.phase or (earlier[-1] if earlier else scan.first_domain)
        scan.site = image.subject[:3]
    else:
        scan.domain, scan.site = archive, person.site

    # ADNI-1 scanned some people at both strengths, and ADNIMERGE describes only one series of a visit.
    measured = series.get(exam.image_id)
    of_visit = exam.field_strength if measured in (None, image.series) else None
    sessions = [(abs((day - date).days), tesla) for day, tesla in exam.dates.items() if date and tesla]
    of_day = min(sessions)[1] if sessions and min(sessions)[0] <= SESSION_DAYS else None
    scan.field_strength = listed.field_strength or sidecar_strength(image.path) or of_visit or of_day

    # At baseline the earliest is the screening scan, which everyone has. Later, the nearest is best.
    when = 0 if not date else date.toordinal() if scan.baseline else _days_from(exam, date) or 0
    scan.rank = (measured != image.series, when, *_preference(description), int(image.image_id or 0))
    return scan


def _preference(description: str) -> tuple[int, bool, bool]:
    """The most corrected image first, then an original before its repeat, then Scaled before Scaled_2."""
    words = re.split(r"[\W_]+", description.lower())
    corrections = sum(any(word.startswith(step) for word in words) for step in _CORRECTIONS)
    return -corrections, bool(_REPEAT.search(description)), words[-1] == "2"


def _exam(
    person: Person, image: Image, code: str, date: datetime | None, series: dict[str, str]
) -> Exam | None:
    """By ADNIMERGE's image id, else by the collection's visit code, else by date."""
    exams = list(person.exams.values())
    for exam in exams:
        if series.get(exam.image_id) == image.series:
            return exam
    month = month_of(code)
    for exam in exams:
        if (exam.month == month or code in exam.codes) and (_days_from(exam, date) or 0) <= CODE_DAYS:
            return exam
    if month and month not in person.exams:  # such as m03, which has a scan and no exam
        return Exam(month)
    dated = [(days, exam.month) for exam in exams if (days := _days_from(exam, date)) is not None]
    if dated and date:
        days, nearest = min(dated)
        before_baseline = nearest == 0 and date < max(person.exams[0].dates)
        if days <= (SCREENING_DAYS if before_baseline else NEAR_DAYS):
            return person.exams[nearest]
    if not person.baseline_date and (month == 0 or (code in _ENROLMENT_CODES and PTID.match(image.subject))):
        return person.exams.get(0) or Exam(0, diagnosis=person.group)
    return None


def _days_from(exam: Exam, date: datetime | None) -> int | None:
    return min((abs((day - date).days) for day in exam.dates), default=None) if date else None


def _first_phase(person: Person, rid: int) -> str:
    at_baseline = person.exams[0].phase if 0 in person.exams else ""
    return (
        person.first_phase or at_baseline or next(name for name, first in _FIRST_RIDS.items() if rid >= first)
    )


def _age(person: Person, exam: Exam, listed: Listed, date: datetime | None) -> float | None:
    if person.baseline_age:  # ADNIMERGE's AGE stays at baseline
        start = person.baseline_date
        years = (date - start).days / 365.25 if date and start and exam.month else exam.month / 12
        return round(person.baseline_age + years, 1)
    if not listed.age and person.birth_year and date:  # only the year of birth is given, so take its middle
        return round((date - datetime(int(person.birth_year), 7, 1)).days / 365.25, 1)
    return listed.age
