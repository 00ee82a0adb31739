"""What a run folder holds, as types. These records are the truth, and every table derives from them."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from pydantic import BaseModel

from ad2a.data.frame import Frame
from ad2a.data.settings import Setting
from ad2a.study import Study
from ad2a.study_parameters import store_name
from ad2a.study_values import Parameters

# Format 2 only adds keys, whose defaults are what format 1 meant. An earlier release would overlook them.
FORMAT = 2
State = Literal["complete", "pruned", "failed", "unfinished"]
NETWORK = ""  # among the parts of a variant


class OwnParts(BaseModel):
    """The code and weights that a variant takes from the user. Its parts are NETWORK, and its losses' weights."""

    folder: str = ""  # names the copy of its local files
    references: dict[str, str] = {}  # by part, its MODULE:NAME
    code: dict[str, str] = {}  # by part, a name for all the code that it depends on
    weights: dict[str, str] = {}  # by file name, a name for the content


class RunInfo(BaseModel):
    format: int = FORMAT
    command: Literal["search", "ablate"]
    study: Study
    fingerprint: (
        str  # of the scans' content, subjects, domains, visits, labels, and the columns that the study names
    )
    matrices: dict[str, str]  # names of the content of feature tables
    frame: Frame | None  # the grid and the crop box
    precision: str  # "auto" until the first start has seen the hardware
    versions: dict[str, str]  # that its first results came from
    later_versions: list[dict[str, str]] = []  # that further results came from, after an upgrade
    created: str
    begun_by: str = ""  # the release of its first start; empty up to 0.2.0
    hardware: str = ""
    synthetic: bool = False
    own: dict[str, OwnParts] = {}  # by variant
    other_frames: dict[str, Frame] = {}  # where `crop` or `resolution` is varied, by store_name
    primary_before_training: str = ""  # the study's `primary`, as it was while the run had no result

    def frame_of(self, values: Parameters) -> Frame:
        """What a variant with these values of its parameters sees."""
        assert self.frame
        return self.other_frames.get(store_name({"crop": self.study.model.crop, **values}), self.frame)


class Turn(BaseModel):
    """Where a search's configuration stands among those of its setting and variant."""

    number: int  # in the order of proposal, from 0
    round: tuple[int, int]  # it is pruned together with the numbers from the first up to the second


class TrialRecord(BaseModel):
    """Written by the driver, when the trial is admitted and when its state changes."""

    trial: str
    config: str
    setting: Setting
    variant: str
    seed: int
    parameters: Parameters  # those that name it; Study.values adds the rest
    stages: tuple[str, ...]  # first to last
    inputs: str  # names all that its predictions depend on
    state: State = "unfinished"
    reason: str = ""  # why it failed
    diverged: bool = False  # such a failure would only repeat, so it is not tried again
    turn: Turn | None = None  # in a search, since 0.4.0

    @property
    def adaptation(self) -> str:
        """The stage in which it adapts, if any."""
        return next((stage for stage in self.stages if stage.startswith("adapt-")), "")

    @property
    def before(self) -> str:
        """Names its features just before adaptation, which the setting's trials share. It may have none."""
        place = self.stages.index(self.adaptation) if self.adaptation else -1
        return (
            f"{self.stages[max(place - 1, 0)]}-{self.setting.key}"
            if place >= 0 and len(self.stages) > 1
            else ""
        )

    @property
    def inspections(self) -> list[str]:
        """The names of the features and attention maps that it has once it is complete."""
        return [name for name in (self.before, self.trial) if name]


@dataclass
class TrialScores:
    """Written by a worker, each time that it scores the trial: at rungs and at the end."""

    # By epoch: the scores of evaluation.evidence, `collapsed`, and the decision `threshold`.
    scores: dict[int, dict[str, float]] = field(default_factory=dict)
    # By role and epoch: [scan, class], in the order of the split's rows.
    probabilities: dict[tuple[str, int], np.ndarray] = field(default_factory=dict)
    final: bool = False
    seconds: float = 0.0  # spent outside stages

    @property
    def epoch(self) -> int:
        return max(self.scores, default=0)

    def before_the_end(self) -> "TrialScores":
        """Without its last scoring."""
        scores = {epoch: own for epoch, own in self.scores.items() if epoch != self.epoch}
        kept = {(role, epoch): own for (role, epoch), own in self.probabilities.items() if epoch in scores}
        return TrialScores(scores, kept, False, self.seconds)


class Progress(BaseModel):
    """The driver's heartbeat, which `status` reads, from any machine."""

    state: Literal["running", "finished", "interrupted", "out of time", "stopped"]
    host: str
    updated: float
    elapsed: float  # seconds, over all starts
    planned: int  # trials
    counts: dict[State, int]
    running: int
    slots: int
    epochs: int  # trained so far, each shared one counted once
    seconds_left: float | None
    best: dict[str, str]  # for each setting, its best complete configuration by the objective
    message: str = ""

    def ended(self, state: str, message: str) -> "Progress":
        return self.model_copy(
            update={"state": state, "message": message, "running": 0, "seconds_left": None}
        )
