"""What the tables of ADNI and AIBL say about people, visits and images. Columns are found by name."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from pathlib import Path

import pandas as pd

from ad2a.data.importers.records import diagnosis_name, phase_name, tesla
from ad2a.data.manifest import SEXES
from ad2a.data.numerals import read_numbers
from ad2a.data.tables import is_missing
from ad2a.data.visits import parse_date
from ad2a.errors import InputError, listing

DAYS_IN_MONTH = 365.25 / 12
BASELINE_CODES = ("bl", "sc", "scmri", "4_bl", "4_sc")
PTID = re.compile(r"(?<!\d)\d{3}_S_(\d{4,5})(?!\d)")

_CODED = {
    "diagnosis": {"1": "CN", "2": "MCI", "3": "AD"},
    "dxcurren": {"1": "CN", "2": "MCI", "3": "AD"},
    "dxchange": dict(zip("179248356", ["CN"] * 3 + ["MCI"] * 3 + ["AD"] * 3, strict=True)),
    "dx": {},
}
_IMAGE_IDS = ("image_data_id", "image_id", "imageuid")
_FACTS = {*_CODED, "mmscore", "ptgender"}
_DESCRIPTIVE = (
    *("visit", "description", "phase", "imaging_protocol", "sex", "group", "research_group", "subject_id"),
    *("dx_bl", "dx.bl", "origprot", "colprot", "siteid", "ptdobyy", "ptdob", "fldstreng"),
)
KNOWN_COLUMNS = {"rid", "ptid", "viscode", "viscode2", "examdate", "subject", *_IMAGE_IDS, *_FACTS}

Row = dict[str, str]


@dataclass
class Exam:
    """One visit. Screening is part of the baseline."""

    month: int
    codes: set[str] = field(default_factory=set)
    dates: dict[datetime, float | None] = field(
        default_factory=dict
    )  # with the strength of a scan on that day
    diagnosis: str = ""
    phase: str = ""
    mmse: float | None = None
    image_id: str = ""  # the image that ADNIMERGE's measures come from
    field_strength: float | None = None  # of that image


@dataclass
class Person:
    exams: dict[int, Exam] = field(default_factory=dict)
    group: str = ""  # at enrolment
    first_phase: str = ""
    site: str = ""
    sex: str = ""
    baseline_age: float | None = None
    birth_year: float | None = None
    education: float | None = None

    @property
    def baseline_date(self) -> datetime | None:
        return max(self.exams[0].dates, default=None) if 0 in self.exams else None


@dataclass
class Listed:
    """An image as a collection or an image list describes it."""

    code: str = ""
    description: str = ""
    date: datetime | None = None
    phase: str = ""
    age: float | None = None
    field_strength: float | None = None


def archive_of(path: Path, table: pd.DataFrame) -> str:
    """Whose table it is: ADNI, AIBL, or empty if it is of no use. Their RIDs overlap, so it matters."""
    if _lists_images(table):
        return "ADNI" if table[_subject_column(table)].str.contains("_S_").any() else "AIBL"
    if {"rid", "ptid"}.isdisjoint(table) or (_FACTS.isdisjoint(table) and not _strength_of(path)):
        return ""
    return "AIBL" if {"ptid", "colprot", "phase", "viscode2", "dx_bl"}.isdisjoint(table) else "ADNI"


def _strength_of(table: Path) -> float | None:
    """The two tables of scan dates have the same columns, and only their names tell the field strength."""
    name = table.name.lower()
    return 3.0 if "mri3meta" in name else 1.5 if "mrimeta" in name else None


def month_of(code: str) -> int | None:
    """Codes such as v11, init and y1 count from the start of a phase, and so give no month."""
    if code in BASELINE_CODES:
        return 0
    return int(code[1:]) if re.fullmatch(r"m\d+", code) else None


class Clinical:
    def __init__(self, tables: dict[Path, pd.DataFrame]) -> None:
        self.people: dict[int, Person] = defaultdict(Person)  # by RID
        self.images: dict[str, Listed] = defaultdict(Listed)
        visits = []
        for path, table in tables.items():
            for rid, row in _rows(path, table):
                if _lists_images(table):
                    self._add_image(self.people[rid], row)
                else:
                    visits.append((self.people[rid], row, path))
        # Screening first, so that the baseline overrules it, and last the visits that only a date can place.
        order = {"bl": 1, "4_bl": 1}
        visits.sort(key=lambda v: 2 if month_of(_code(v[1])) is None else order.get(_code(v[1]), 0))
        for person, row, path in visits:
            _add_person(person, row)
            _add_exam(person, row, path)

    def _add_image(self, person: Person, row: Row) -> None:
        image = self.images[_first(row, *_IMAGE_IDS).upper().removeprefix("I")]
        image.code = _first(row, "visit").lower() or image.code
        image.description = _first(row, "description") or image.description
        image.date = _date(_first(row, "acq_date", "study_date", "scandate")) or image.date
        image.phase = phase_name(_first(row, "phase")) or image.phase
        image.age = _number(row, "age") or image.age
        protocol = re.search(r"Field Strength=([\d.]+)", _first(row, "imaging_protocol"))
        if (
            strength := _number(row, "magstrength")
            or _number(row, "field_strength")
            or (protocol and protocol[1])
        ):
            image.field_strength = tesla(float(strength))
        person.sex = SEXES.get(_first(row, "sex").lower()) or person.sex
        person.group = diagnosis_name(_first(row, "group", "research_group")) or person.group


def _add_person(person: Person, row: Row) -> None:
    sex = _first(row, "ptgender").lower()
    person.sex = {**SEXES, "1": "M", "2": "F"}.get(sex) or person.sex
    person.group = diagnosis_name(_first(row, "dx_bl", "dx.bl")) or person.group
    person.first_phase = phase_name(_first(row, "origprot")) or person.first_phase
    person.site = person.site or _first(row, "siteid")
    person.baseline_age = _number(row, "age") or person.baseline_age
    person.education = _number(row, "pteducat") or person.education
    if year := re.search(r"\d{4}", _first(row, "ptdobyy", "ptdob")):
        person.birth_year = float(year[0])


def _add_exam(person: Person, row: Row, table: Path) -> None:
    date, month = _date(_first(row, "examdate")), month_of(_code(row))
    if month is None:
        if not date or not (start := person.baseline_date) or date < start:
            return
        month = round((date - start).days / DAYS_IN_MONTH)
    exam = person.exams.setdefault(month, Exam(month))
    exam.codes |= {_code(row), _first(row, "viscode").lower()} - {""}
    exam.phase = phase_name(_first(row, "colprot", "phase")) or exam.phase
    for name, codes in _CODED.items():
        value = _first(row, name).removesuffix(".0")
        exam.diagnosis = codes.get(value) or diagnosis_name(value) or exam.diagnosis
    if score := _first(row, "mmse", "mmscore"):
        exam.mmse = float(score)
    if date:
        exam.dates[date] = _strength_of(table) or exam.dates.get(date)
    exam.image_id = _first(row, "imageuid").removesuffix(".0") or exam.image_id
    if strength := re.match(r"\d+(\.\d+)?", _first(row, "fldstreng")):
        exam.field_strength = float(strength[0])


def _rows(path: Path, table: pd.DataFrame) -> Iterator[tuple[int, Row]]:
    """Each row with its RID. Missing cells are empty, numbers have a decimal point, and dates are sound."""
    numeric = ["age", "pteducat", "mmse", "mmscore", "magstrength", "field_strength"]
    dates = ["examdate", "acq_date", "study_date", "scandate"]
    wanted = [*KNOWN_COLUMNS, *numeric, *dates, *_DESCRIPTIVE]
    cells = table[table.columns.intersection(wanted)]
    cells = cells.apply(
        lambda column: column.mask(is_missing(column) | column.isin(["-1", "-4", "-4.0"]), "")
    )
    cells.attrs = table.attrs
    numeric = [name for name in numeric if name in cells]
    values, problems = read_numbers(cells, numeric)
    for name, column in zip(numeric, values.T, strict=True):
        cells[name] = [str(value) if value >= 0 else "" for value in column]
    for name in cells.columns.intersection(dates):
        problems += [
            (row, f"{name} {text!r} is not a date as YYYY-MM-DD or month/day/year")
            for row, text in cells[name].items()
            if text and not _date(text)
        ]
    if problems:
        raise InputError(listing(f"Mend {path}:", [f"row {row}: {text}" for row, text in sorted(problems)]))
    for row in cells.to_dict("records"):
        name = _first(row, "ptid", "subject", "subject_id", "rid").removesuffix(".0")
        if name.isdecimal():
            yield int(name), row
        elif ptid := PTID.fullmatch(name):
            yield int(ptid[1]), row


def _subject_column(table: pd.DataFrame) -> str:
    return next((name for name in ("subject", "subject_id") if name in table), "")


def _lists_images(table: pd.DataFrame) -> bool:
    # A manifest of ours has `subject` and `image_id` too.
    return bool(_subject_column(table)) and "path" not in table and any(name in table for name in _IMAGE_IDS)


def _first(row: Row, *names: str) -> str:
    return next((row[name] for name in names if row.get(name)), "")


def _code(row: Row) -> str:
    return _first(row, "viscode2", "viscode").lower()


def _number(row: Row, name: str) -> float | None:
    return float(row[name]) if row.get(name) else None


@lru_cache(maxsize=2**14)
def _date(text: str) -> datetime | None:
    return parse_date(text) if re.search(r"\d\W+\w+\W+\d", text) else None
