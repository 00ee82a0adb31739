"""From a download to a manifest. A new importer is one function and one line in `IMPORTERS`."""

import shlex
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import pandas as pd

from ad2a.data.cohort_table import cohort_table
from ad2a.data.importers import bids, loni, oasis
from ad2a.data.importers.doubts import doubts
from ad2a.data.importers.records import Download, Options, Scan
from ad2a.data.importers.rules import apply_rules
from ad2a.data.manifest import read_manifest, write_manifest
from ad2a.data.tables import write_table
from ad2a.errors import InputError, listing, suggest

__all__ = ["IMPORTERS", "Imported", "Options", "import_download"]

IMPORTERS: dict[str, Callable[[Path, Options], Download]] = {
    "adni": loni.read_adni,
    "aibl": loni.read_aibl,
    "oasis": oasis.read_oasis,
    "bids": bids.read_bids,
    "caps": bids.read_caps,
}
_CHOICES = {
    "visits": ("all", "baseline"),
    "phases": ("first", "all"),
    "field_strength": ("default", "1.5", "3", "any"),
}
_ALWAYS = ["path", "subject", "domain", "label", "visit", "age", "sex"]
_WHERE_KNOWN = [
    "diagnosis",
    "site",
    "field_strength",
    "mmse",
    "cdr",
    "education",
    "date",
    "image_id",
    "grey_matter",
]


@dataclass(frozen=True)
class Imported:
    out: Path
    manifest: pd.DataFrame
    left_out: pd.DataFrame  # path, subject, visit, reason
    notes: list[str]
    advice: str = ""  # what the images are, and what to do with them next

    def __str__(self) -> str:
        lines = [cohort_table(self.manifest).to_string(index=False), "", *self.notes]
        if len(self.left_out):
            heading = f"Left out {len(self.left_out)}, each listed in {left_out_path(self.out)}:"
            lines.append(listing(heading, _counted(self.left_out)))
        people = self.manifest["subject"].nunique()
        lines.append(f"Wrote {len(self.manifest)} scans of {people} people to {self.out}.")
        return "\n".join([*lines, self.advice]).rstrip()


def left_out_path(manifest: Path) -> Path:
    return manifest.with_name(f"{manifest.stem}.left-out.csv")


def import_download(
    kind: str, folder: Path | str, out: Path | str, options: Options | None = None
) -> Imported:
    """Write the manifest `out`, and beside it every scan that was left out, with the reason."""
    folder, out, options = Path(folder), Path(out), options or Options()
    options = replace(options, tables=tuple(map(Path, options.tables)))
    _check(kind, folder, out, options)
    download = IMPORTERS[kind.lower()](folder.resolve(), options)
    if not download.scans:
        raise InputError(
            f"Found no {kind.upper()} T1 scan under {folder}. Give the unpacked download's top folder."
        )
    apply_rules(download, options)
    kept = [scan for scan in download.scans if not scan.reason]
    download.notes += doubts(kept, options)
    for scan in download.scans:
        scan.subject = scan.subject and options.prefix + scan.subject
        scan.domain = options.domain or scan.domain

    left_out = _table(
        [scan for scan in download.scans if scan.reason], ["path", "subject", "visit", "reason"]
    )
    write_table(left_out, left_out_path(out))
    if not kept:
        heading = f"Every scan was left out; see {left_out_path(out)}."
        raise InputError("\n".join([listing(heading, _counted(left_out)), *download.notes]))
    table = _table(kept, _ALWAYS + _WHERE_KNOWN)
    known = [name for name in _WHERE_KNOWN if (table[name].notna() & (table[name] != "")).any()]
    write_manifest(table[_ALWAYS + known], out)
    advice = download.advice.format(manifest=shlex.quote(str(out)))
    return Imported(out, read_manifest([out]), left_out, download.notes, advice)


def _table(scans: list[Scan], columns: list[str]) -> pd.DataFrame:
    scans = sorted(scans, key=lambda scan: (scan.domain, scan.subject, scan.month or 0, scan.path))
    return pd.DataFrame([asdict(scan) for scan in scans], columns=columns)


def _counted(left_out: pd.DataFrame) -> list[str]:
    counts = Counter(reason.partition(":")[0] for reason in left_out["reason"])
    return [f"{count:>5}  {reason}" for reason, count in counts.most_common()]


def _check(kind: str, folder: Path, out: Path, options: Options) -> None:
    if kind.lower() not in IMPORTERS:
        raise InputError(f"There is no importer {kind!r}. {suggest(kind, IMPORTERS)}")
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Unpack the download, and give its top folder.")
    for name, choices in _CHOICES.items():
        if (value := getattr(options, name)) not in choices:
            raise InputError(
                f"--{name.replace('_', '-')} must be one of {', '.join(choices)}; got {value!r}."
            )
    if not options.horizon > 0:
        raise InputError(f"--horizon must be a positive number of months; got {options.horizon:g}.")
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise InputError(f"--out must name a .csv file, such as manifest.csv; got {out}.")
    if out.exists() and not left_out_path(out).exists():
        raise InputError(f"{out} exists and did not come from an import. Remove it, or choose another --out.")
