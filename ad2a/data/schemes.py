"""The split schemes: rules for which scans are held out together.

Each takes a table of scans with the columns `person`, `y` (class index), `domain` and `visit_order`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Scheme:
    leaks: bool
    # Scans with the same number stay together.
    units: Callable[[pd.DataFrame], np.ndarray]
    # Where the rule itself names the held-out scans. Such a scheme has no folds.
    chosen: Callable[[pd.DataFrame], np.ndarray] | None = None


def _people(scans: pd.DataFrame) -> np.ndarray:
    return scans["person"].to_numpy()


def _last_visits(scans: pd.DataFrame) -> np.ndarray:
    order = scans.groupby("person")["visit_order"]
    last = order.transform("max")
    return ((scans["visit_order"] == last) & (order.transform("min") < last)).to_numpy()


SCHEMES = {
    "patient": Scheme(leaks=False, units=_people),
    "scan": Scheme(leaks=True, units=lambda scans: np.arange(len(scans))),
    "visit": Scheme(leaks=True, units=_people, chosen=_last_visits),
}


def hold_out(scans: pd.DataFrame, units: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Mark whole units worth about `share` of the scans, leaving each class on both sides if it can."""
    held, owed = [], 0.0
    for members, sizes in _strata(scans, units, rng):
        owed += share * sizes.sum()
        totals = np.cumsum(sizes)
        count = min(int(np.abs(totals - owed).argmin()) + 1, len(members) - 1)
        held.append(members[:count])
        owed -= sizes[:count].sum()
    return np.isin(units, np.concatenate(held))


def assign_folds(scans: pd.DataFrame, units: np.ndarray, folds: int, rng: np.random.Generator) -> np.ndarray:
    """Each scan's fold. Folds get like shares of each class and domain."""
    fold_of = np.zeros(units.max() + 1, dtype=int)
    totals = np.zeros(folds)
    domain_of = np.zeros_like(fold_of)
    domain_of[units] = scans["domain"].factorize(sort=True)[0]
    for members, sizes in _strata(scans, units, rng):
        load = np.zeros(folds)
        for position in np.argsort(domain_of[members], kind="stable"):
            fold = fold_of[members[position]] = np.lexsort((totals, load))[0]
            load[fold] += sizes[position]
            totals[fold] += sizes[position]
    return fold_of[units]


def _strata(
    scans: pd.DataFrame, units: np.ndarray, rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each class's units and their sizes, shuffled so that any prefix has the domains in proportion.

    A person whose label changed counts for the rarest of their classes.
    """
    table = scans.assign(unit=units)
    table["carriers"] = table.groupby("y")["unit"].transform("nunique")
    # Units are numbered by first appearance, so that scans outside this table cannot affect the draw.
    table["arrival"] = table["unit"].factorize()[0]
    table["size"] = table.groupby("unit")["y"].transform("size")
    table = table.sort_values(["carriers", "y"], kind="stable").drop_duplicates("unit").sort_values("arrival")
    table = table.iloc[rng.permutation(len(table))]
    cells = table.groupby(["y", "domain"])["unit"]
    offsets = rng.random(cells.ngroups)[cells.ngroup().to_numpy()]
    table = table.assign(place=(cells.cumcount() + offsets) / cells.transform("size")).sort_values("place")
    return [
        (part["unit"].to_numpy(), part["size"].to_numpy()) for _, part in table.groupby(["carriers", "y"])
    ]
