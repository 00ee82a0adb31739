"""How the page writes names and numbers."""

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import PureWindowsPath
from typing import Any

from ad2a.data.settings import Setting
from ad2a.identity import digest
from ad2a.report.cells import parameter_value
from ad2a.runs.parameter_columns import is_number
from ad2a.study_parameters import shown

# A path from the root, the home folder or a drive. In a list it ends at a comma or a bracket.
PATH = re.compile(r"(?<![\w.])(?:~\w*|[A-Za-z]:)?[/\\][^,\]]+")
SELECTOR_NAMES = {
    "source_auc": "source validation AUC",
    "source_mae": "source validation MAE",
    "source_loss": "source validation loss",
    "iwcv": "importance-weighted validation loss",
    "dev": "deep embedded validation",
    "entropy": "target entropy",
    "infomax": "information maximisation",
    "class_ami": "class AMI",
    "target_val_auc": "AUC on labelled target people",
    "target_val_mae": "MAE on labelled target people",
    "ensv": "agreement with the ensemble",
    "ensemble": "ensemble of the configurations",
    "average": "average of the weights",
    "paper": "nearness to the paper’s α and β",
}


def selector(name: str) -> str:
    return SELECTOR_NAMES.get(name, name)


def without_paths(text: str) -> str:
    """An option may be a path. Its last part stays, with a mark that tells it from others of that name."""
    return PATH.sub(lambda path: f"{PureWindowsPath(path[0]).name} ({digest(path[0], length=4)})", text)


def value(name: str, own: Any) -> str:
    """A parameter's value, or its cell in a table."""
    return parameter_value(name, own if is_number(own) else without_paths(shown(own)))


def count(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def share(some: int, total: int, one: str) -> str:
    """As in "2 of its 3 trials" or "all its 3 trials"."""
    if total == 1:
        return f"its one {one}"
    return f"{'all' if some == total else f'{some} of'} its {count(total, one)}"


def count_range(numbers: Collection[int], one: str, many: str = "") -> str:
    """As in "3 scans" or "3 to 5 scans"."""
    return f"{min(numbers):,} to " * (min(numbers) < max(numbers)) + count(max(numbers), one, many)


def share_range(shares: Collection[float]) -> str:
    """As in "20%" or "19 to 21%"."""
    return " to ".join(dict.fromkeys(f"{100 * share:.0f}" for share in (min(shares), max(shares)))) + "%"


def listed(names: Iterable[str], last_word: str = "and") -> str:
    *first, last = names
    return f"{', '.join(first)} {last_word} {last}" if first else last


def grouped(texts: Mapping[str, str]) -> list[tuple[str, str]]:
    """Each text that is not empty, once, after a list of the names that have it."""
    distinct = dict.fromkeys(filter(None, texts.values()))
    return [(listed(name for name in texts if texts[name] == text), text) for text in distinct]


def transfer(setting: Setting) -> str:
    return setting.transfer.replace(" -> ", " → ")
