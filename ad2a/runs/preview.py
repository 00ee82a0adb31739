"""The `split` command: a study's splits and their audit, with nothing trained."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from ad2a.data.audit import audit, duplicates
from ad2a.data.cohort_table import cohort_table
from ad2a.runs.continuation import as_begun, continued, describe_run
from ad2a.runs.folder import RunFolder
from ad2a.runs.run_cohort import cohort_for
from ad2a.runs.tables import write_splits
from ad2a.study import Study
from ad2a.study_file import as_study


@dataclass(frozen=True)
class Preview:
    cohort: pd.DataFrame
    audit: pd.DataFrame
    duplicates: list[list[str]]
    path: Path
    notes: tuple[str, ...] = ()  # on the data

    def __rich__(self) -> RenderableType:
        cohort = Table(*self.cohort.columns, title="Cohort", title_justify="left", box=None)
        for row in self.cohort.fillna("").astype(str).itertuples(index=False):
            cohort.add_row(*map(Text, row))
        lines = [line for row in self.audit.to_dict("records") for line in _audit_lines(row)]
        lines += [
            f"Identical images, kept together as one person: {', '.join(rows)}" for rows in self.duplicates
        ]
        return Group(
            *map(Text, self.notes), cohort, Text("\nLeakage audit (mean over seeds)"), *map(Text, lines)
        )


def _audit_lines(row: dict) -> list[str]:
    fold = f", fold {row['fold']}" if row["transfer"] == "pooled" else ""
    lines = [
        f"{row['task']}, {row['transfer']}, {row['split']}{' (leaky)' * row['leaky']}{fold}",
        f"  scans: {row['train']:.0f} train, {row['val']:.0f} val, {row['test']:.0f} test",
        f"  {row['seen_share']:.0%} of {row['held_out_role']} scans are of a person in training, "
        f"and {row['identical_images']:.0f} are identical to a training scan",
    ]
    if pd.notna(row["repeat_last_label"]):
        lines.append(
            f"  repeating a person's last known label scores {row['repeat_last_label']:.1%} on those"
        )
    if row["dropped_people"]:
        lines.append(f"  people dropped from the target for being in the source: {row['dropped_people']:.0f}")
    return lines


def split(study: Study | Path | str, out: Path | str) -> Preview:
    """Write splits.csv and audit.csv. A search can go on in the same folder."""
    folder = RunFolder(Path(out).resolve())
    study = as_begun(folder, as_study(study))
    cohort = cohort_for(study, folder)
    with folder.locked():
        if folder.exists():
            continued(folder, describe_run(folder.read_info().command, study, cohort), cohort)
        table = audit(cohort.scans, cohort.splits, study.names)
        write_splits(folder, cohort.scans, cohort.splits, table)
    return Preview(
        cohort_table(cohort.scans), table, duplicates(cohort.scans), folder.csv("splits"), cohort.notes
    )
