"""Time the report on simulated runs: building it, its size, and how soon a browser answers.

    python -m benchmarks.report

Each build runs in a new process, so imports count. The browser is the chromium on PATH, without a GPU.
"""

import argparse
import multiprocessing
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

RANGE = {"low": 0.01, "high": 1.0, "log": True}
LONG = {"train": {"epochs": 100}, "people": 300, "states": ("complete", "pruned", "pruned", "pruned")}
RUNS: dict[str, dict[str, Any]] = {
    "small": {"points": 6, "people": 80},
    "demo-sized": {"points": 20, "people": 80},
    "one setting": {**LONG, "points": 1249, "search": {"alpha": RANGE, "beta": RANGE}},
    "16 settings": {
        **LONG,
        "points": 52,
        "seeds": [0, 1, 2],
        "search": {"alpha": RANGE, "beta": RANGE},
        "tasks": ["AD vs CN", "AD vs MCI", "MCI vs CN", "CN vs AD"],
        "transfers": ["A -> B", "B -> A", "A -> C", "A + B -> C"],
    },
}
TIMES = {
    "text": "tables shown",
    "ready": "interactive",  # plotly.js has loaded, and the pickers answer
    "figure": "first figure",
    "pick": "a picker",
    "solid": "starting 3D",
}
# These three count from the start of navigation.
PROBE = """
window.times = {};
addEventListener("DOMContentLoaded", () => (times.ready = performance.now()));
(function look() {
  if (document.querySelector("#trials table")) times.text ??= performance.now();
  if (document.querySelector("#surface-map[aria-busy=false]")) times.figure ??= performance.now();
  requestAnimationFrame(look);
})();
"""
PICK = """async () => {
  const [started, picker] = [performance.now(), document.querySelector("[name=metric]")];
  picker.value = "acc";
  picker.dispatchEvent(new Event("change"));
  do await new Promise(requestAnimationFrame); while (document.querySelector("#surface-map[aria-busy=true]"));
  return performance.now() - started;
}"""

SOLID = """async () => {
  const started = performance.now();
  document.querySelector("#surface").scrollIntoView();
  do await new Promise(requestAnimationFrame); while (document.querySelector("#surface-3d[aria-busy=true]"));
  return performance.now() - started;
}"""


def build(path: Path) -> dict[str, float]:
    from ad2a.report.summary import summarise
    from ad2a.runs.results import Results

    started = time.perf_counter()  # a driver has imported those by now
    results = Results(path)
    summary = summarise(results)
    summarised = time.perf_counter()
    from ad2a.report.page import write_page

    size = write_page(results, summary).stat().st_size
    ended = time.perf_counter()
    return {
        "trials": len(results.records),
        "summary s": summarised - started,
        "page s": ended - summarised,
        "in all s": ended - started,
        "MB": size / 1e6,
    }


def browse(path: Path) -> dict[str, float]:
    from playwright.sync_api import sync_playwright

    from tests.helpers.browser import FLAGS, LAPTOP

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        page = browser.new_page(viewport=LAPTOP)
        page.set_content("<h1>A reader's browser has already started.</h1>")
        page.wait_for_timeout(1000)
        page.add_init_script(PROBE)
        page.goto((path / "report.html").as_uri() + "#variant=AD2A")  # whose surface is also in 3D
        # With many settings the first figure is below the window. This brings up its top.
        page.evaluate("scrollBy(0, document.querySelector('#surface-map').getBoundingClientRect().top - 600)")
        page.wait_for_function("times.figure")
        times = page.evaluate("times") | {"pick": page.evaluate(PICK), "solid": page.evaluate(SOLID)}
    return {f"{title} s": times[name] / 1000 for name, title in TIMES.items()}


def main() -> None:
    from tests.helpers.fake_runs import fake_run

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", nargs="+", choices=list(RUNS), default=list(RUNS))
    parser.add_argument("--rounds", type=int, default=3, help="of which the median is shown")
    parser.add_argument("--keep", type=Path, help="a folder in which the simulated runs are kept and reused")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.runs:
            path = (options.keep or Path(scratch)).resolve() / name
            if not (path / "progress.json").exists():
                fake_run(path, **RUNS[name])
            rounds = []
            for _ in range(options.rounds):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    built = pool.submit(build, path).result()
                rounds.append(built | (browse(path) if shutil.which("chromium") else {}))
            medians = {key: statistics.median(own[key] for own in rounds) for key in rounds[0]}
            print(f"{name}: " + ", ".join(f"{key} {round(value, 2):g}" for key, value in medians.items()))


if __name__ == "__main__":
    main()
