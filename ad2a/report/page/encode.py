"""The page's data as compact JSON that is safe inside a <script> element."""

import json
from typing import Any

import numpy as np
import pandas as pd

DIGITS = 6
NULL = np.array(None)


def rounded(values: Any, digits: int = DIGITS) -> np.ndarray:
    """To so many significant digits, but whole numbers in full."""
    array = np.asarray(values, dtype=float)
    with np.errstate(divide="ignore", invalid="ignore"):
        scale = 10.0 ** np.clip(digits - 1 - np.floor(np.log10(np.abs(array))), 0, 22)
    return np.asarray(np.round(array * scale) / scale)


def _plain(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):  # by column, so that no name is repeated. The page makes rows of it.
        return {"$columns": {name: _plain(column.to_numpy()) for name, column in value.items()}}
    if isinstance(value, np.ndarray | np.generic | float):
        array = np.asarray(value)
        if array.dtype.kind == "f":
            return np.where(np.isfinite(array), rounded(array).astype(object), NULL).tolist()
        return _plain(array.tolist()) if array.dtype.kind == "O" else array.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [item if isinstance(item, str) else _plain(item) for item in value]
    return value


def to_json(data: Any) -> str:
    text = json.dumps(_plain(data), ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.replace("<", "\\u003c")
