"""report.html: one self-contained file.

A section is a function here that computes its data, a script of the same name in assets/sections that draws
it, and a line in `SECTIONS`.
"""

from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined

from ad2a.files import write
from ad2a.report.formats import html
from ad2a.report.page.encode import to_json
from ad2a.report.page.glossary import glossary
from ad2a.report.page.overview import overview
from ad2a.report.page.run import Run
from ad2a.report.page.sections import SECTIONS, Section, shared
from ad2a.report.page.verdicts import cards
from ad2a.report.summary import Summary
from ad2a.runs.folder import RunFolder
from ad2a.runs.results import Results

SCRIPTS = (
    "text",
    "tables",
    "plots",
    "brains",
    "cards",
    "sites",
    "values",
    "address",
    "glossary",
    "print",
    "page",
)
FIGURE_SCRIPTS = ("surfaces", "export/subjects", "export/names", "export/without_webgl", "export/drawing")


def _asset(name: str) -> str:
    return files(__name__).joinpath("assets", *name.split("/")).read_text("utf-8")


def write_page(results: Results, summary: Summary, out: RunFolder | None = None) -> Path:
    """Write the run's report.html, which holds no subject, path, host or single person's image."""
    write(path := (out or results.folder).report, page_text(Run(results, summary), SECTIONS))
    return path


def page_text(run: Run, sections: list[Section], shown: bool = True) -> str:
    """A page that is not `shown` only holds its data and scripts, and draws nothing by itself."""
    data: dict[str, Any] = {
        **shared(run),
        "sections": {section.name: section.data(run) for section in sections},
    }
    scripts = [*SCRIPTS, *FIGURE_SCRIPTS, *(f"sections/{section.name}" for section in sections)]
    template = Environment(
        autoescape=True, undefined=StrictUndefined, loader=FunctionLoader(_asset)
    ).get_template("page.html")
    return template.render(
        overview=overview(run),
        glossary=glossary(run),
        cards=cards(run),
        digits=data["task"]["digits"],
        sections=sections,
        shown=shown,
        style=_asset("page.css") + html.style(),
        data=to_json(data),
        script="\n".join(_asset(f"{name}.js") for name in scripts),
        plotly=files("plotly").joinpath("package_data", "plotly.min.js").read_text("utf-8"),
    )
