"""Tables in HTML, which need no script."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ad2a.report.cells import Cells
from ad2a.report.paper_table import PaperTable

COLUMNS = 7  # of scores, side by side


@cache
def _macros() -> Any:
    """What they return is marked as safe, so that another template can hold it."""
    loader = PackageLoader(__package__, "")
    environment = Environment(autoescape=True, undefined=StrictUndefined, loader=loader)
    environment.filters["arrows"] = lambda text: text.replace(" -> ", " → ")
    return environment.get_template("tables.html").module


def style() -> str:
    return str(_macros().style())


def detailed(table: Cells, notes: Sequence[str]) -> str:
    return _macros().detailed(list(table), zip(*table.values(), strict=True), notes)


def paper(table: PaperTable) -> str:
    return _macros().paper(table.blocks(COLUMNS), table.notes("sd", "interval"))


def page(headline: str, lead: Sequence[str], cards: Mapping[str, str]) -> str:
    """A whole file. `cards` are the other functions' tables, by title."""
    return _macros().page(headline, lead, cards)
