"""Names and random streams that follow from content alone, and so repeat in every process."""

import hashlib
import json
from typing import Any

import numpy as np


def digest(*parts: Any, length: int = 16) -> str:
    """A hexadecimal name for values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:length]


def seed_for(*parts: Any) -> int:
    return int(digest(*parts, length=8), 16)


def stream(*parts: Any) -> np.random.Generator:
    """The random stream of one purpose, such as `stream(seed, "source order", epoch)`."""
    return np.random.default_rng(seed_for(*parts))
