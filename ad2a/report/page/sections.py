"""The page's sections, in order, and the data that they share."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ad2a.report.page import words
from ad2a.report.page.run import Run
from ad2a.study import PARAMETERS


class Section(NamedTuple):
    name: str  # also of its script in assets/sections
    title: str
    question: str
    data: Callable[[Run], Any]


SECTIONS: list[Section] = []


def shared(run: Run) -> dict[str, Any]:
    return {
        "running": run.state == "running",
        "parameters": {name: words.parameter(name) for name in PARAMETERS},
    }
