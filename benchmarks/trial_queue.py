"""The queue's overhead with near-empty trials on real Ray, and what it would mean on many GPUs.

python -m benchmarks.trial_queue measure FOLDER --trials 200 --trials 2000
python -m benchmarks.trial_queue simulate FOLDER --driver-seconds 0.02 --worker-seconds 0.5
python -m benchmarks.trial_queue choose FOLDER
"""

import functools
import heapq
import itertools
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated, Any
from unittest import mock

import numpy as np
import psutil
import typer

from ablations.presets import ALL_TASKS
from ad2a.data.synth import synthesise
from ad2a.identity import stream
from ad2a.study import Study
from ad2a.training.stage import Stage
from ad2a.trials.job import Job, Outcome
from search import driver
from search.choosing.queue import Queue
from search.running import dispatch
from search.running.in_process import InProcess

app = typer.Typer(add_completion=False)
# People in the paper's Table 1. ADNI-3's MCI has no outcome, and counts as sMCI here.
PEOPLE = {
    "ADNI-1": {"AD": 205, "CN": 231, "pMCI": 165, "sMCI": 147},
    "ADNI-2": {"AD": 162, "CN": 205, "pMCI": 88, "sMCI": 253},
    "ADNI-3": {"AD": 60, "CN": 329, "sMCI": 178},
    "AIBL": {"AD": 71, "CN": 447, "pMCI": 11, "sMCI": 20},
}


def _one_run(folder: Path, trials: int) -> tuple[float, ...]:
    """Each trial is one step of a network with one stage, saved and scored like any other."""
    from ablations.grid import ablation

    manifest = synthesise(folder / "cohort", subjects=6, domains=2, resolution=24, classes=("CN", "AD"))
    keys = {
        "manifest": manifest,
        "tasks": ["AD vs CN"],
        "transfers": ["site-A -> site-B"],
        "variants": ["AD2A-S"],
        "fewest_people": 2,
        "seeds": [0],
    }
    keys |= {
        "model": {"channels": [2, 2]},
        "train": {"recipe": "paper", "epochs": 2, "pretrain_epochs": 1, "batch_size": 4},
    }
    study = Study.model_validate(keys | {"ablate": {"beta": np.linspace(0, 1, trials).tolist()}})
    marks, finish = [], Queue.finish

    @functools.cache
    def dispatcher() -> psutil.Process:
        return next(child for child in psutil.Process().children() if dispatch.START in child.cmdline())

    def marked(queue: Queue, job: Job, outcome: Outcome) -> None:
        finish(queue, job, outcome)
        # The driver's work includes Tune's loop, which is the dispatcher's first thread.
        seconds = time.thread_time() + sum(dispatcher().threads()[0][1:])
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss + dispatcher().memory_info().rss / 1024
        marks.append((time.perf_counter(), seconds, peak))

    with mock.patch.object(Queue, "finish", marked), tempfile.TemporaryDirectory(dir=folder) as out:
        slots = driver.run(ablation(study), out).results.progress.slots  # type: ignore[union-attr]
    warm = 20  # workers have started by then
    wall, cpu, _ = np.subtract(marks[-1], marks[warm]) / (len(marks) - 1 - warm)
    return wall * slots, cpu, marks[-1][2] / 1024


@app.command()
def measure(folder: Path, trials: Annotated[list[int] | None, typer.Option()] = None) -> None:
    print(
        "| trials | seconds of a slot per trial | seconds of the driver per trial | driver's peak MB |\n"
        + "| --- " * 4
        + "|"
    )
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for count in trials or [200, 2000]:
            slot, cpu, memory = pool.submit(_one_run, folder.resolve(), count).result()
            print(f"| {count} | {slot:.3f} | {cpu:.4f} | {memory:.0f} |", flush=True)


def _paper_study(folder: Path) -> Study:
    """The paper's 16 settings and cohort sizes, on stand-in scans that nothing trains on."""
    people = [
        (domain, label) for domain, counts in PEOPLE.items() for label, n in counts.items() for _ in range(n)
    ]
    made = synthesise(folder / "paper", subjects=len(people), domains=1, resolution=24)
    paths = sorted((made.parent / "scans").iterdir())
    rows = [
        f"{path},{path.name},{domain},{label}" for path, (domain, label) in zip(paths, people, strict=True)
    ]
    (folder / "paper.csv").write_text("\n".join(["path,subject,domain,label", *rows]))
    settings = [{"task": task, "transfers": transfers} for task, transfers in ALL_TASKS.items()]
    return Study.model_validate(
        {
            "manifest": folder / "paper.csv",
            "settings": settings,
            "model": {"channels": [2]},
            "train": {"recipe": "paper"},
        }
    )


@app.command()
def simulate(
    folder: Path,
    driver_seconds: Annotated[float, typer.Option(help="Of the driver, for each job: jobs queue for it.")],
    worker_seconds: Annotated[float, typer.Option(help="Of a slot, for each job.")],
    step_seconds: Annotated[float, typer.Option(help="An assumed adaptation step.")] = 0.03,
    start_seconds: float = 30,
) -> None:
    """The product's own queue, sampler and pruner on a simulated clock, with one trial to a GPU."""
    study = _paper_study(folder.resolve())
    print("| GPUs | trials | hours | utilisation, simulated |\n" + "| --- " * 4 + "|")
    for gpus in (8, 64, 256):
        with tempfile.TemporaryDirectory(dir=folder) as out, mock.patch("os.fsync", lambda _: None):
            clock = _Simulation(gpus, driver_seconds, worker_seconds, step_seconds)
            trials = len(driver.run(driver.search(study), out, executor=clock, report=False).results.records)
        busy, total = clock.busy, clock.end + start_seconds
        print(f"| {gpus} | {trials} | {total / 3600:.2f} | {busy / total / gpus:.1%} |", flush=True)


@app.command()
def choose(folder: Path, trials: Annotated[list[int] | None, typer.Option()] = None) -> None:
    """The driver's own time for one long TPE search with halving, on the simulated clock and 8 slots."""
    manifest = synthesise(folder / "small", subjects=16, domains=2, resolution=24, classes=("CN", "AD"))
    keys = {"manifest": manifest, "tasks": ["AD vs CN"], "transfers": ["site-A -> site-B"], "seeds": [0]}
    keys |= {"variants": ["AD2A"], "model": {"channels": [2]}}
    print("| trials | processor seconds per trial |\n| --- | --- |")
    for count in trials or [200, 2000]:
        space = {"trials": count, "alpha": {"low": 0.01, "high": 1, "log": True}}
        study, clock = Study.model_validate(keys | {"search": space}), _Simulation(8, 0, 0, 1)
        with tempfile.TemporaryDirectory(dir=folder) as out:
            driver.run(driver.search(study), out, executor=clock, report=False)
        print(f"| {count} | {clock.processor_seconds / count:.4f} |", flush=True)


class _Simulation(InProcess):
    def __init__(self, gpus: int, per_job: float, overhead: float, step: float) -> None:
        super().__init__()
        self.costs = gpus, per_job, overhead, step

    def execute(self, queue: Queue, *_: Any) -> None:
        started = time.process_time()
        self.busy, self.end = _play(queue, *self.costs)
        self.processor_seconds = time.process_time() - started


def _play(queue: Queue, gpus: int, per_job: float, overhead: float, step: float) -> tuple[float, float]:
    order = itertools.count()
    running: list[tuple[float, int, Any]] = []
    reached: dict[str, int] = {}
    now = busy = 0.0
    while True:
        while len(running) < gpus and (job := queue.next_job()):
            assert isinstance(job, Job) and isinstance(job.work, Stage)
            stage = job.work
            end = min(job.until, stage.end)
            steps = (end - reached.get(stage.key, stage.start)) * len(stage.train.rows) / 2
            seconds, reached[stage.key] = steps * step * (1 if stage.target else 0.5), end
            now, busy = now + per_job, busy + seconds
            heapq.heappush(running, (now + overhead + seconds, next(order), job))
        if not running:
            return busy, now
        finished, _, job = heapq.heappop(running)
        now = max(now, finished)
        # A lasting part, and noise.
        value = stream(job.work.key).normal() + stream(job.work.key, job.until).normal()
        queue.finish(job, Outcome("done", scores={"source_auc": value, "source_loss": -value}))


if __name__ == "__main__":
    app()
