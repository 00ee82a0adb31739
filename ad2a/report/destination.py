"""The folder that `report --out` and `compare` write to."""

from pathlib import Path

from ad2a.errors import InputError
from ad2a.files import write
from ad2a.runs.folder import RESERVED, RunFolder

MARK = ".written-by"  # holds the command's name, so that the same command may replace its own files
DERIVED = (*RESERVED, "splits.csv", "audit.csv", "combined.csv")


def claim(out: Path | str, command: str) -> RunFolder:
    """Refuses a folder in which `command` would overwrite files that it did not write."""
    folder = RunFolder(Path(out))
    mark = folder.path / MARK
    if folder.exists():
        raise InputError(f"{out} is a run, whose report this would overwrite. Use another --out.")
    taken = [name for name in DERIVED if (folder.path / name).exists()]
    if taken and not (mark.is_file() and mark.read_bytes() == command.encode()):
        raise InputError(f"{out} has a {taken[0]} that `{command}` did not write. Use another --out.")
    try:
        write(mark, command)
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}.") from None
    return folder
