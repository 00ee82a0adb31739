"""A Chromium without a window, which reaches no network."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from ad2a.errors import InputError

if TYPE_CHECKING:
    from playwright.sync_api import BrowserContext

FLAGS = [
    # For the browser's own requests too, which `offline` does not cover. With the older ~NOTFOUND it still asks the
    # system for a route to a public address.
    "--host-resolver-rules=MAP * ^NOTFOUND",
    "--no-proxy-server",
    "--disable-quic",
    "--disable-gpu",
]


@contextmanager
def offline_browser(program: Path | str | None = None) -> Iterator["BrowserContext"]:
    """By default `chromium` on PATH, or else the one that Playwright installed."""
    if not find_spec("playwright"):
        raise InputError(
            "Writing figures needs another library. In the checkout, run: pip install '.[figures]'"
        )
    from playwright.sync_api import Error, sync_playwright

    with sync_playwright() as playwright:
        try:
            path = shutil.which(program or "chromium") or program
            browser = playwright.chromium.launch(executable_path=path, args=FLAGS)
        except Error as error:
            raise InputError(
                f"Cannot start a browser: {error.message.splitlines()[0]}\n"
                "Install Chromium, or run `playwright install chromium`, or name Chrome's program with --browser."
            ) from error
        with browser:
            yield browser.new_context(offline=True)
