"""The page's figures as files. The page's own scripts (page/assets/export) list, name and draw them."""

import base64
import struct
import zlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

from ad2a.errors import InputError, suggest
from ad2a.files import write
from ad2a.report.browser import offline_browser
from ad2a.report.page import page_text
from ad2a.report.page.run import Run
from ad2a.report.page.sections import SECTIONS
from ad2a.report.summary import summarise
from ad2a.runs.results import Results

if TYPE_CHECKING:
    from playwright.sync_api import Page

NARROWEST_MM, WIDEST_MM = 75, 400
LIST = """([names, wanted]) => {
  const { figures, offered } = allFigures(names, Object.fromEntries(wanted));
  window.listed = figures;
  return { names: figures.map(fileNameOf), offered };
}"""
DRAW = "async ([at, width]) => (window.drawn = await svgOf(listed[at], width ?? COLUMN_MM))"
Names = str | Sequence[str]


def figures(
    run: Path | str,
    out: Path | str,
    format: str = "pdf",
    *,
    width: float | None = None,
    sections: Names = (),
    picks: Mapping[str, Any] | None = None,
    browser: Path | str | None = None,
) -> list[Path]:
    """Write a run's figures into the folder `out`, and return the files.

    `width` is in millimetres, and by default a column's. `picks` narrow or set the page's pickers, each to a value
    or a list: `task`, `transfer`, `split`, `variant`, `metric`, `fold` and so on. Nothing is written into the run.
    """
    out, names = Path(out), _listed(sections) or [section.name for section in SECTIONS]
    _check(out, format, width, names)
    results = Results(run)
    wanted = {key: own for key, values in (picks or {}).items() if (own := _listed(values))}
    if "transfer" in wanted:  # which can be typed with or without spaces
        wanted["transfer"] = [_as_in_run(own, results) for own in wanted["transfer"]]
    stopped = Event()

    def draw() -> list[Path]:
        with offline_browser(browser) as context:
            page, written = context.new_page(), []
            page.set_default_timeout(0)
            drawn = [section for section in SECTIONS if section.name in names]
            page.set_content(page_text(Run(results, summarise(results)), drawn, shown=False))
            listed = page.evaluate(
                LIST, [[section.name for section in drawn], list(map(list, wanted.items()))]
            )
            _check_picks(wanted, dict(listed["offered"]), listed["names"])
            encode = FORMATS[format](page)
            for at, name in enumerate(listed["names"]):
                if stopped.is_set():
                    break
                written.append(out / f"{name}.{format}")
                write(written[-1], encode(page.evaluate(DRAW, [at, width])))
            return written

    # Playwright refuses a thread that runs an event loop, as a notebook's does.
    with ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(draw).result()
        finally:
            stopped.set()


def picks_of(pairs: Sequence[str], named: Mapping[str, Sequence[str] | None]) -> dict[str, list[str]]:
    """The `named` picks, with those that are written as KEY=VALUE."""
    picks = {key: list(values or ()) for key, values in named.items()}
    for pair in pairs:
        key, sign, value = pair.partition("=")
        if not sign:
            raise InputError(f"--pick takes KEY=VALUE, such as fold=1, not {pair!r}.")
        picks.setdefault(key, []).append(value)
    return picks


def _listed(values: Any) -> list[str]:
    if values is None:
        return []
    return [str(own) for own in (values if isinstance(values, list | tuple | set) else [values])]


def _as_in_run(transfer: str, results: Results) -> str:
    def bare(text: str) -> str:
        return "".join(text.replace("→", "->").split())

    known = [setting.transfer for setting in results.study.all_settings()]
    return (
        transfer
        if transfer in known
        else next((own for own in known if bare(own) == bare(transfer)), transfer)
    )


def _check(out: Path, format: str, width: float | None, sections: list[str]) -> None:
    if format not in FORMATS:
        raise InputError(f"There is no format {format!r}. Choose from: {', '.join(FORMATS)}.")
    if width is not None and not NARROWEST_MM <= width <= WIDEST_MM:
        raise InputError(f"The width must be from {NARROWEST_MM} to {WIDEST_MM} millimetres, not {width:g}.")
    if out.exists() and not out.is_dir():
        raise InputError(f"--out must be a folder, and {out} is a file.")
    known = [section.name for section in SECTIONS]
    for name in sections:
        if name not in known:
            raise InputError(f"There is no section {name!r}. {suggest(name, known)}")


def _check_picks(wanted: Mapping[str, list[str]], offered: Mapping[str, list[str]], found: list[str]) -> None:
    for key in sorted(
        wanted, key=lambda key: not offered.get(key)
    ):  # a wrong value hides the pickers after it
        if not offered.get(key):
            raise InputError(f"These figures have no picker {key!r}. {suggest(key, offered)}")
        for value in wanted[key]:
            if value not in offered[key]:
                raise InputError(f"These figures have no {key} {value!r}. {suggest(value, offered[key])}")
    if not found:
        raise InputError("There is no figure to write: these sections have none for these settings.")


Encoder = Callable[[dict[str, Any]], bytes]  # of what `svgOf` gives


def _svg(_: "Page") -> Encoder:
    return lambda drawn: drawn["svg"].encode()


def _pdf(page: "Page") -> Encoder:
    sheet = page.context.new_page()

    def encode(drawn: dict[str, Any]) -> bytes:
        size = f"{drawn['width']}mm {drawn['height']}mm"
        style = f"@page {{ size: {size}; margin: 0 }} body > svg {{ position: fixed; top: 0; left: 0 }}"
        sheet.set_content(f"<!doctype html><title>ad2a</title><style>{style}</style><body>{drawn['svg']}")
        return sheet.pdf(prefer_css_page_size=True)

    return encode


def _png(page: "Page") -> Encoder:
    def encode(drawn: dict[str, Any]) -> bytes:
        """With a pHYs chunk after the header, which tells other programs the size in print."""
        image = base64.b64decode(page.evaluate("pngOf(drawn)").partition(",")[2])
        (dots,) = struct.unpack(">I", image[16:20])
        per_metre = round(1000 * dots / drawn["width"])
        chunk = b"pHYs" + struct.pack(">IIB", per_metre, per_metre, 1)
        return image[:33] + struct.pack(">I", 9) + chunk + struct.pack(">I", zlib.crc32(chunk)) + image[33:]

    return encode


FORMATS = {"svg": _svg, "pdf": _pdf, "png": _png}
