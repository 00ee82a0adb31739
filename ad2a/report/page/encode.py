"""The page's data as compact JSON that is safe inside a <script> element."""

import json
import math
from typing import Any

import numpy as np
import pandas as pd

DIGITS = 6


def rounded(values: Any, digits: int = DIGITS) -> list[Any]:
    """Nested lists of numbers with so many significant digits, and None for those that are not finite."""
    array = np.asarray(values, dtype=float)
    distinct, places = np.unique(array, return_inverse=True)
    short = np.array([_number(value, digits) for value in distinct.tolist()], dtype=object)
    return _Ready(short[places].reshape(array.shape).tolist())


class _Ready(list):
    """A list that needs no further look at its items."""


def _number(value: float, digits: int) -> float | None:
    if not math.isfinite(value):
        return None
    return int(value) if value.is_integer() else float(f"{value:.{digits}g}")


def _plain(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):  # by column, so that no name is repeated. The page makes rows of it.
        return {"$columns": {name: _plain(column.to_numpy()) for name, column in value.items()}}
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind == "f" and value.ndim:
            return rounded(value)
        return _plain(value.tolist()) if value.dtype.kind in "fO" else value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple) and not isinstance(value, _Ready):
        return [item if isinstance(item, str) else _plain(item) for item in value]
    return _number(value, DIGITS) if isinstance(value, float) else value


def to_json(data: Any) -> str:
    text = json.dumps(_plain(data), ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.replace("<", "\\u003c")
