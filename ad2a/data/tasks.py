"""Which scans belong to a task, and as which class."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ad2a.data.settings import classes_of
from ad2a.errors import InputError, suggest

UNLABELLED, OUTSIDE = -1, -2


def _own(name: str, names: Mapping[str, str]) -> str:
    return names.get(name, name).casefold()


def class_indices(task: str, labels: pd.Series, names: Mapping[str, str]) -> np.ndarray:
    """Each label's position in the task, or UNLABELLED, or OUTSIDE. MCI includes pMCI and sMCI."""
    classes = classes_of(task)
    index = {name.casefold(): position for position, name in enumerate(classes)}
    if (mci := index.get(_own("MCI", names))) is not None:
        index = {_own("pMCI", names): mci, _own("sMCI", names): mci, **index}
    codes, spellings = pd.factorize(labels)
    found = [index.get(label.casefold(), OUTSIDE) if label else UNLABELLED for label in spellings]
    for position, name in enumerate(classes):
        if position not in found:
            raise InputError(
                f"{task}: no scan has the class {name!r}. {suggest(name, filter(None, spellings))}"
            )
    return np.array(found)[codes]


def eligible(task: str, scans: pd.DataFrame, names: Mapping[str, str], visits: str) -> np.ndarray:
    """Which scans the task may use. `scans` has the class indices in `y`."""
    keep = scans["y"] != OUTSIDE
    if visits == "baseline":
        keep &= (
            ~scans.sort_values("visit_order", kind="stable").duplicated(["subject", "domain"]).sort_index()
        )
    if {name.casefold() for name in classes_of(task)} == {_own("pMCI", names), _own("sMCI", names)}:
        # A scan taken at or after conversion shows the outcome that the task is to foretell.
        converted = scans["visit_order"].where(scans["label"].str.casefold() == _own("AD", names))
        keep &= ~(scans["visit_order"] >= converted.groupby(scans["subject"]).transform("min"))
    return keep.to_numpy()
