"""Opening Optuna's journal, whatever a kill or a failing disk has left of it."""

import json
import os
from pathlib import Path

from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.storages.journal._file import BaseJournalFileLock


class _AlreadyLocked(BaseJournalFileLock):
    """The run's lock admits one driver. Optuna's own is a file, which outlives a driver that is killed."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def open_journal(path: Path) -> JournalStorage:
    """The journal up to its first damaged line. The lanes restore the rest from the trials' records."""
    if path.exists():
        os.truncate(path, _readable_length(path))
    return JournalStorage(JournalFileBackend(str(path.resolve()), _AlreadyLocked()))


def _readable_length(path: Path) -> int:
    length = 0
    with path.open("rb") as file:
        for line in file:
            try:
                json.loads(line.decode())["op_code"]
            except (ValueError, KeyError, TypeError):
                break
            length += len(line) * line.endswith(b"\n")
    return length
