"""What differs between runs: the keys of their studies, and their data, code and software."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from ad2a.identity import digest
from ad2a.runs.results import Results

NO_EFFECT: Any = {"store": True, "track": True, "train": {"written"}, "variant": {"__all__": {"folder"}}}


def _dotted(keys: Mapping[str, Any], start: str = "") -> Iterator[tuple[str, str]]:
    for name, value in keys.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{start}{name}.")
        elif value is not None:
            yield start + name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _facts(run: Results) -> dict[str, str]:
    """What no study says is in brackets. Content is shown by a short hash."""
    info, study = run.info, run.study
    scans = run.cohort[["subject", "domain", "label"]].astype(str).to_numpy().tolist()
    facts = {
        "(command)": info.command,
        "(the cohort's scans and labels)": f"{len(scans)} scans, {digest(sorted(scans), length=6)}",
        "(the images)": digest(sorted(map(str, run.cohort["digest"])), length=6) if info.frame else "",
        "(precision)": info.precision,
        **{f"(the {name})": digest(key, length=6) for name, key in info.matrices.items()},
        **{
            f"({name}'s code and weights)": digest(own.code, own.weights, length=6)
            for name, own in info.own.items()
        },
        **{f"({name}'s version)": version for name, version in info.versions.items()},
    }
    return dict(_dotted(study.model_dump(mode="json", exclude=NO_EFFECT))) | facts


def differing_keys(runs: Mapping[str, Results]) -> pd.DataFrame:
    """A row for each `key` and `run`, with its `value`, which is empty where the run has none."""
    facts = {name: _facts(run) for name, run in runs.items()}
    keys = dict.fromkeys(key for own in facts.values() for key in own)
    rows = [
        (key, name, own.get(key, ""))
        for key in keys
        if len({own.get(key, "") for own in facts.values()}) > 1
        for name, own in facts.items()
    ]
    return pd.DataFrame(rows, columns=["key", "run", "value"], dtype=object)
