"""Whether a run's primary variant was named before any result could have suggested it."""

from collections.abc import Collection

from ad2a.runs.folder import RunFolder
from ad2a.runs.records import RunInfo
from ad2a.runs.reuse import ReusedRun


def primary_before_training(
    info: RunInfo, folder: RunFolder, reused: ReusedRun | None, edited: Collection[str] = ()
) -> str:
    """For the record of a start. A variant that was `edited` after its results is a new one under an old name."""
    name = info.study.primary or ""
    if folder.exists() and (folder.has_trained() or folder.replaced.exists()):
        name = folder.read_info().primary_before_training
    elif reused and reused.folder.has_trained():
        earlier = reused.info
        if (earlier.primary_before_training, _own_parts(earlier, name)) != (name, _own_parts(info, name)):
            name = ""
    return "" if name in edited else name


def _own_parts(info: RunInfo, variant: str) -> tuple[dict[str, str], ...]:
    return (info.own[variant].code, info.own[variant].weights) if variant in info.own else ()
