"""The files of a run folder. Every write is atomic, and nothing in it is pickled."""

import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ad2a.data.splits import Split, Splits
from ad2a.errors import Damaged, InputError
from ad2a.evaluation.combinations import AVERAGE
from ad2a.files import PARTIAL, write
from ad2a.locks import Busy, exclusive
from ad2a.runs.arrays import Arrays, is_whole, load_arrays, save_arrays
from ad2a.runs.records import FORMAT, Progress, RunInfo, TrialRecord, TrialScores
from ad2a.study import Study
from ad2a.training.stage import History

INFO = ("run.json", "run.spare.json")  # nothing else could restore it, so it is kept twice
STORED = {"stored": True}  # tells a study's validators to accept what an earlier release ran
SALIENCY = "saliency"  # begins the name of an inspection that holds class means of saliency
# A folder that has any of these, and no run.json, is somebody else's.
RESERVED = ("trials", "stages", "tables", "trials.csv", "predictions.csv", "summary.csv", "report.html")
COHORT_COLUMNS = [
    "path",
    "subject",
    "person",
    "visit",
    "visit_order",
    "domain",
    "label",
    "age",
    "sex",
    "digest",
]


@dataclass(frozen=True)
class RunFolder:
    path: Path

    # Derived files, which `report` can always write again.

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def tables(self) -> Path:
        return self.path / "tables"

    def csv(self, name: str) -> Path:
        """`splits`, `audit`, `trials`, `combined`, `predictions` or `summary`."""
        return self.path / f"{name}.csv"

    # The driver's own files.

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    @property
    def journal(self) -> Path:
        return self.path / "optuna.journal"

    @property
    def log(self) -> Path:
        return self.path / "ray.log"

    @property
    def demo(self) -> Path:
        return self.path / "demo"

    def code(self, copy: str) -> Path:
        """A copy of a variant's own code, named by its content."""
        return self.path / "own" / copy

    def starting_weights(self, name: str) -> Path:
        return self.path / "own" / f"{name}.safetensors"

    @property
    def replaced(self) -> Path:
        """Holds the run as it was before each change that replaced results."""
        return self.path / "replaced"

    def kept_files(self) -> list[Path]:
        """All but those that are derived, or belong to the driver that is running."""
        names = (*INFO, "cohort.json", "splits.safetensors", "anatomy.safetensors", "progress.json")
        inner = [path for name in ("trials", "stages", "own") for path in (self.path / name).rglob("*")]
        return [
            path for path in (*(self.path / name for name in names), self.journal, *inner) if path.is_file()
        ]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder for one driver. The lock ends with the process, however that ends."""
        if not self.exists() and (taken := [name for name in RESERVED if (self.path / name).exists()]):
            raise InputError(
                f"{self.path} is not a run, and a run would overwrite its {taken[0]}. Use another --out."
            )
        lock = ExitStack()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.enter_context(exclusive(self.path / "run.lock", wait=False))
        except Busy:
            raise InputError(
                f"Another driver is working on {self.path}. `status` shows how far it is."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from None
        with lock:
            yield

    def sweep(self) -> None:
        """Remove the half-written files of a process that was killed."""
        for folder in ("trials", "stages"):
            for path in (self.path / folder).rglob(f"{PARTIAL}*"):
                path.unlink(missing_ok=True)

    # The run as a whole.

    def exists(self) -> bool:
        return any((self.path / name).exists() for name in INFO)

    def has_trained(self) -> bool:
        return bool(self.stage_names()) or any(map(self.has_scores, self.trial_names()))

    def read_info(self) -> RunInfo:
        if not self.exists():
            raise InputError(f"{self.path} is not a run folder: it has no run.json.")
        try:
            return self._read_info(INFO[0])
        except Damaged:
            with contextlib.suppress(Damaged):
                return self._read_info(INFO[1])
            raise

    def _read_info(self, name: str) -> RunInfo:
        with _naming_damage(self.path / name) as content:
            keys = json.loads(content())
            if keys["format"] > FORMAT:
                raise InputError(
                    f"{self.path} has format {keys['format']}, from a later release. Upgrade ad2a."
                )
            return RunInfo.model_validate(keys, context=STORED)

    def write_info(self, info: RunInfo) -> None:
        for name in INFO:
            write(self.path / name, info.model_dump_json(indent=2))

    def lost_files(self) -> list[Path]:
        """Those of the run as a whole that are missing or damaged."""
        checks: dict[str, Callable[[], object]] = {
            INFO[0]: lambda: self._read_info(INFO[0]),
            "cohort.json": self.read_cohort,
            "splits.safetensors": lambda: load_arrays(self.path / "splits.safetensors"),
        }
        if (anatomy := self.path / "anatomy.safetensors").exists():
            checks[anatomy.name] = lambda: load_arrays(anatomy)
        if self._progress.exists():
            checks[self._progress.name] = lambda: self._read_progress(self._progress)
        lost = []
        for name, check in checks.items():
            try:
                check()
            except Damaged:
                lost.append(self.path / name)
        return lost

    def read_cohort(self) -> pd.DataFrame:
        with _naming_damage(self.path / "cohort.json") as content:
            return pd.DataFrame(json.loads(content())).astype({"age": float, "visit_order": float})

    def write_cohort(
        self, scans: pd.DataFrame, anatomy: np.ndarray | None, further: Sequence[str] = ()
    ) -> None:
        table = scans[list(dict.fromkeys([*COHORT_COLUMNS, *further]))].astype(object)
        write(self.path / "cohort.json", json.dumps(table.where(table.notna(), None).to_dict("list")))
        if anatomy is not None:
            save_arrays(self.path / "anatomy.safetensors", {"mean": anatomy.astype(np.float16)})

    def read_anatomy(self) -> np.ndarray | None:
        """The mean scan inside the crop box. A run has none if so few people could be recognised in it."""
        path = self.path / "anatomy.safetensors"
        return load_arrays(path)[0]["mean"].astype(np.float32) if is_whole(path) else None

    def read_splits(self, study: Study) -> Splits:
        arrays, _ = load_arrays(self.path / "splits.safetensors")
        pairs = [(setting, seed) for setting in study.all_settings() for seed in study.seeds]
        return {(setting, seed): Split(arrays[f"{setting.key}/{seed}"]) for setting, seed in pairs}

    def write_splits(self, splits: Splits) -> None:
        arrays = {f"{setting.key}/{seed}": split.roles for (setting, seed), split in splits.items()}
        save_arrays(self.path / "splits.safetensors", arrays)

    @property
    def _progress(self) -> Path:
        return self.path / "progress.json"

    @property
    def _last_progress(self) -> Path:
        return self.path / "progress.stopped.json"

    def _read_progress(self, path: Path) -> Progress:
        with _naming_damage(path) as content:
            return Progress.model_validate_json(content())

    def read_progress(self) -> Progress | None:
        with contextlib.suppress(Damaged):
            return self._read_progress(self._progress)
        with contextlib.suppress(Damaged):
            why = "The disk was full, or could not be written. The same command resumes the run."
            return self._read_progress(self._last_progress).ended("stopped", why)
        return None

    def write_progress(self, progress: Progress) -> None:
        try:
            write(self._progress, progress.model_dump_json(indent=2))
        except OSError:
            with contextlib.suppress(OSError):  # a full disk still allows a new name, which says it all
                self._progress.replace(self._last_progress)
            raise
        self._last_progress.unlink(missing_ok=True)

    # Trials. A file that is damaged reads as one that was never written: runs.repair names such files.

    def trial_record(self, trial: str) -> Path:
        return self.path / "trials" / f"{trial}.json"

    def scores(self, trial: str) -> Path:
        return self.path / "trials" / f"{trial}.scores.safetensors"

    def inspection(self, name: str) -> Path:
        return self.path / "trials" / f"{name}.inspection.safetensors"

    def trial_names(self) -> set[str]:
        """All that have a record or scores, whole or not."""
        names = (path.name.partition(".") for path in (self.path / "trials").glob("[!.]*"))
        found = {trial for trial, _, kind in names if kind in ("json", "scores.safetensors")}
        return {trial for trial in found if not trial.startswith(AVERAGE)}

    def averages(self) -> list[Path]:
        """The files and stage folders of averaged networks, which have no record."""
        return [path for name in ("trials", "stages") for path in (self.path / name).glob(f"{AVERAGE}-*")]

    def saliency(self) -> list[Path]:
        return list((self.path / "trials").glob(f"{SALIENCY}-*"))

    def read_trial(self, trial: str) -> TrialRecord | None:
        with contextlib.suppress(Damaged), _naming_damage(self.trial_record(trial)) as content:
            return TrialRecord.model_validate_json(content())
        return None

    def read_trials(self) -> dict[str, TrialRecord]:
        return {trial: record for trial in sorted(self.trial_names()) if (record := self.read_trial(trial))}

    def write_trial(self, record: TrialRecord) -> None:
        write(self.trial_record(record.trial), record.model_dump_json())

    def has_scores(self, trial: str) -> bool:
        return is_whole(self.scores(trial))

    def read_scores(self, trial: str) -> TrialScores:
        try:
            arrays, notes = load_arrays(self.scores(trial))
        except Damaged:
            return TrialScores()
        return TrialScores(
            {int(epoch): scores for epoch, scores in notes["scores"].items()},
            {(name.split("/")[0], int(name.split("/")[1])): array for name, array in arrays.items()},
            notes["final"],
            notes["seconds"],
        )

    def write_scores(self, trial: str, record: TrialScores) -> None:
        arrays = {f"{role}/{epoch}": array for (role, epoch), array in record.probabilities.items()}
        notes = {"scores": record.scores, "final": record.final, "seconds": record.seconds}
        save_arrays(self.scores(trial), arrays, notes)

    def read_inspection(self, name: str) -> Arrays:
        """`features/ROLE` and `attention/ROLE` of a complete trial, or nothing."""
        with contextlib.suppress(Damaged):
            return load_arrays(self.inspection(name))[0]
        return {}

    def write_inspection(self, name: str, arrays: Arrays) -> None:
        save_arrays(self.inspection(name), arrays)

    # Stages.

    def stage_names(self) -> list[str]:
        return [path.name for path in (self.path / "stages").glob("*")]

    def checkpoint(self, stage: str) -> Path:
        """The stage's weights after its last finished epoch, with Adam's state."""
        return self.path / "stages" / stage / "weights.safetensors"

    def history(self, stage: str) -> Path:
        return self.path / "stages" / stage / "history.safetensors"

    def read_history(self, stage: str) -> History:
        try:
            arrays, notes = load_arrays(self.history(stage))
        except Damaged:
            return History()
        return History(notes["epochs"], list(arrays["val"]), notes["done"])

    def write_history(self, stage: str, history: History) -> None:
        notes = {"epochs": history.epochs, "done": history.done}
        save_arrays(self.history(stage), {"val": np.stack(history.val)}, notes)

    def has_finished(self, stage: str) -> bool:
        return self.read_history(stage).done and is_whole(self.checkpoint(stage))


@contextmanager
def _naming_damage(path: Path) -> Iterator[Callable[[], bytes]]:
    """Yields the function that reads the file, for a block that parses it."""
    try:
        yield path.read_bytes
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise Damaged(f"{path} is missing or damaged: {error}") from None
