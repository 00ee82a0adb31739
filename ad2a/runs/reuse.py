"""Taking finished stages and trials from another run, where they depend on exactly the same things."""

from pathlib import Path

from ad2a.runs.folder import RunFolder
from ad2a.runs.records import TrialRecord
from ad2a.runs.results import before_name


class Donor:
    def __init__(self, path: Path) -> None:
        self.folder = RunFolder(path)
        self.info = self.folder.read_info()
        self.records = self.folder.read_trials()

    def has(self, record: TrialRecord) -> bool:
        theirs = self.records.get(record.trial)
        return bool(theirs and theirs.state == "complete" and theirs.inputs == record.inputs)

    def give(self, record: TrialRecord, folder: RunFolder) -> None:
        """Stages are named by content, so whichever of them the other run finished is the same one."""
        for stage in record.stages:
            folder.adopt_stage(self.folder, stage)
        if self.has(record):
            folder.adopt_trial(self.folder, record.trial, before_name(record))
