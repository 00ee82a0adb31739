"""How a TPE search drew each configuration."""

import contextlib
import re
from collections.abc import Iterable

from ad2a.runs.folder import RunFolder
from ad2a.runs.records import TrialRecord

STARTUP_DRAWS = 6  # a variant's first configurations in a setting, which are drawn at random


def read_draws(folder: RunFolder, records: Iterable[TrialRecord]) -> dict[str, str]:
    """By configuration: `startup` or `tpe`. A run of 0.2.0 does not say."""
    draws = {
        own.config: "startup" if own.turn.number < STARTUP_DRAWS else "tpe" for own in records if own.turn
    }
    # Release 0.3.0 left notes in the journal, with `repeat` for a random draw in the place of a tried point.
    with contextlib.suppress(OSError):
        draws |= re.findall(
            r'"(\w+) drawn as (startup|tpe|repeat)"', folder.journal.read_text("utf-8", "replace")
        )
    return draws
