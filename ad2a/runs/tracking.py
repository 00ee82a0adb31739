"""Live curves for TensorBoard. They come from the stages' histories, which hold no test score."""

import re
import time
from collections.abc import Collection, Iterable
from pathlib import Path

from tensorboardX import RecordWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary

from ad2a.runs.folder import RunFolder
from ad2a.runs.records import TrialRecord
from ad2a.study import Study
from ad2a.study_parameters import written_values

EVENTS = "events.out.tfevents.0.ad2a"
LONGEST_NAME = 120  # bytes of a folder's name


class Curves:
    """One file for each trial. It is written anew by each job, so a resumed run repeats no point."""

    def __init__(self, folder: RunFolder, study: Study) -> None:
        self.folder, self.study = folder, study
        self._known: set[str] = set()
        # By stage, the trials that show it live: those that end with it, and the first that shares it.
        self._trials: dict[str, list[TrialRecord]] = {}
        self._open: dict[str, tuple[RecordWriter, int]] = {}  # by trial, with the epochs written

    def update(self, trials: Iterable[str], advanced: Collection[str], running: Collection[str]) -> None:
        """`advanced` are the stages with new epochs, and `running` those that will have more soon."""
        due = {}
        for trial in sorted(set(trials) - self._known):
            if record := self.folder.read_trial(trial):
                self._known.add(trial)
                for key in record.stages:
                    if key not in self._trials or key == record.stages[-1]:
                        self._trials.setdefault(key, []).append(record)
                        if not self._file(record).exists():
                            due[trial] = record
        due |= {record.trial: record for key in advanced for record in self._trials.get(key, ())}
        for record in due.values():
            self._write(record)
        live = {record.trial for key in running for record in self._trials.get(key, ())}
        for trial in self._open.keys() - live:
            self._open.pop(trial)[0].close()

    def _write(self, record: TrialRecord) -> None:
        epochs = [epoch for key in record.stages for epoch in self.folder.read_history(key).epochs]
        if not epochs:
            return
        if record.trial not in self._open:
            self._file(record).parent.mkdir(parents=True, exist_ok=True)
            self._open[record.trial] = RecordWriter(str(self._file(record))), 0
        writer, written = self._open[record.trial]
        for epoch in epochs[written:]:
            writer.write(_event(epoch).SerializeToString())
        writer.flush()
        self._open[record.trial] = writer, len(epochs)

    def _file(self, record: TrialRecord) -> Path:
        variant = self.study.variant_named(record.variant)
        values = self.study.values(variant, record.parameters)
        varied = {*self.study.space(variant), *self.study.tried(variant)}
        label = f"{variant.name} {written_values({n: values[n] for n in values if n in varied}, 3)}"
        names = (str(record.setting).replace("->", "to"), label, record.trial)
        return self.folder.tensorboard.joinpath(*map(_folder_name, names), EVENTS)


def _folder_name(text: str) -> str:
    return (
        re.sub(r"[^\w .,=+-]", "_", text).encode()[:LONGEST_NAME].decode(errors="ignore").strip(" .") or "_"
    )


def _event(epoch: dict[str, float]) -> Event:
    values = [
        Summary.Value(
            tag=f"{'validation' if name.startswith('source_') else 'training'}/{name}", simple_value=value
        )
        for name, value in epoch.items()
        if name != "epoch"
    ]
    return Event(wall_time=time.time(), step=int(epoch["epoch"]), summary=Summary(value=values))
