"""Raw T1 scans to template space, with quality control. Only the workers import the heavy libraries."""

import re
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

import pandas as pd

from ad2a import machine
from ad2a.data.manifest import read_manifest, write_manifest
from ad2a.data.preprocess import qc
from ad2a.data.preprocess.jobs import RECORDS, ScanJob
from ad2a.data.tables import write_table
from ad2a.errors import InputError, listing

RESOLUTIONS = (0.5, 8.0)  # mm
WORKER_BYTES = 2 * 2**30


@dataclass(frozen=True)
class Preprocessed:
    out: Path
    processed: int  # by this call
    waiting: int  # scans that other shards have yet to do; the manifest is written when there are none
    passed: int = 0
    failed: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        if self.waiting:
            return f"Processed {self.processed} scans; {self.waiting} remain, so no manifest yet."
        lines = (
            [listing("These scans failed, and are not in the manifest:", self.failed)] if self.failed else []
        )
        total = self.passed + len(self.failed)
        lines.append(f"{self.passed} of {total} scans passed ({self.processed} processed now).")
        return "\n".join(
            [*lines, f"Manifest: {self.out / 'manifest.csv'}", f"QC page: {self.out / 'qc.html'}"]
        )


def preprocess(
    manifests: Path | str | Sequence[Path | str],
    out: Path | str,
    *,
    resolution: float = 2.0,
    shard: str = "1/1",
    workers: int | None = None,
    min_score: float | None = None,
) -> Preprocessed:
    """Process what is left of this shard. Once every scan is done, write the manifest and the QC files."""
    min_score = qc.MIN_SCORE if min_score is None else min_score
    index, count = _parse_shard(shard)
    paths, out = list(map(Path, [manifests] if isinstance(manifests, Path | str) else manifests)), Path(out)
    _check(paths, out, resolution, workers, min_score)
    scans = read_manifest(paths, required=("path", "subject"))
    out = out.resolve()
    jobs = [ScanJob(Path(path), out, float(resolution)) for path in scans["path"]]
    (out / RECORDS).mkdir(parents=True, exist_ok=True)
    # A scan that stopped the pipeline is tried again: the cause may have been a permission, or memory.
    todo = [job for job in jobs[index::count] if not (done := job.outcome()) or done.problem]
    if todo:
        _run(todo, workers or max(1, min(machine.cpus(), machine.memory() // WORKER_BYTES)))
    outcomes = [outcome for job in jobs if (outcome := job.outcome())]
    if len(outcomes) < len(jobs):
        return Preprocessed(out, len(todo), len(jobs) - len(outcomes))

    table = qc.judge(scans, outcomes, min_score)
    write_table(table.drop(columns="picture"), out / "qc.csv")
    qc.write_page(table, min_score, out / "qc.html")
    passed = table["passed"].sort_index()
    write_manifest(_processed(scans, jobs).assign(qc_score=table["score"])[passed], out / "manifest.csv")
    failed = [f"{scan.path}: {scan.problem}" for scan in table.itertuples() if scan.problem]
    if not passed.any():
        raise InputError(listing(f"No scan passed; see {out / 'qc.html'}.", failed))
    return Preprocessed(out, len(todo), 0, int(passed.sum()), failed)


def _processed(scans: pd.DataFrame, jobs: Sequence[ScanJob]) -> pd.DataFrame:
    return scans.assign(
        path=[str(job.t1) for job in jobs],
        grey_matter=[str(job.grey_matter) for job in jobs],
        raw_path=scans["path"],
    )


def _parse_shard(shard: str) -> tuple[int, int]:
    """Shard N is shard 0, so that arrays numbered from 0 and from 1 both cover every scan."""
    parts = re.fullmatch(r"(\d+)/([1-9]\d*)", shard)
    if not parts or int(parts[1]) > int(parts[2]):
        raise InputError(
            f"--shard must be I/N with I from 1 to N (or 0 to N−1), such as 3/20; got {shard!r}."
        )
    return (int(parts[1]) - 1) % int(parts[2]), int(parts[2])


def _check(
    manifests: Sequence[Path], out: Path, resolution: float, workers: int | None, min_score: float
) -> None:
    if not RESOLUTIONS[0] <= resolution <= RESOLUTIONS[1]:
        raise InputError(
            f"--resolution must be {RESOLUTIONS[0]:g} to {RESOLUTIONS[1]:g} mm; got {resolution:g}."
        )
    if workers is not None and workers < 1:
        raise InputError(f"--workers must be at least 1; got {workers}.")
    if not -1 <= min_score <= 1:
        raise InputError(f"--min-score is a correlation, from -1 to 1; got {min_score:g}.")
    if out.exists() and not out.is_dir():
        raise InputError(f"--out must be a folder, and {out} is a file.")
    for target in (out / name for name in ("manifest.csv", "qc.csv", "qc.html")):
        is_input = target.resolve() in [path.resolve() for path in manifests]
        if is_input or (target.exists() and not (out / RECORDS).is_dir()):
            raise InputError(f"Preprocessing would overwrite {target}. Give --out a folder of its own.")
    if not (find_spec("deepbet") and find_spec("SimpleITK")):
        raise InputError(
            "Preprocessing needs more libraries. In the checkout, run: pip install '.[preprocess]'"
        )


@contextmanager
def _sigterm_as_exit() -> Iterator[None]:
    """An exception lets the pool end its workers; the signal's default action would leave them running."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@_sigterm_as_exit()
def _run(jobs: Sequence[ScanJob], workers: int) -> None:
    from concurrent.futures.process import BrokenProcessPool

    from joblib import Parallel, delayed
    from rich.console import Console
    from rich.progress import track

    pool = Parallel(min(workers, len(jobs)), batch_size=1, return_as="generator_unordered")
    try:
        finished = pool(delayed(_process)(job) for job in jobs)
        for _ in track(finished, "Preprocessing", len(jobs), console=Console(stderr=True)):
            pass
    except BrokenProcessPool:
        raise InputError(
            f"A worker was killed, most likely for lack of memory: each needs {WORKER_BYTES >> 30} GiB. "
            "Run the command again with fewer --workers; finished scans are kept."
        ) from None


def _process(job: ScanJob) -> None:
    from ad2a.data.preprocess.scan import process

    process(job)
