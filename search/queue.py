"""The trial queue: which job is next, and what its outcome means. It knows nothing of Ray or Optuna.

All that it knows of the past it reads from the run folder, so a resumed run is like any other.
"""

import logging
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from ad2a.data.settings import Setting
from ad2a.evaluation.selectors import OBJECTIVES
from ad2a.runs.folder import RunFolder
from ad2a.runs.records import State
from ad2a.runs.reuse import Donor
from ad2a.training.stage import Stage
from ad2a.trials.job import Job, Outcome
from ad2a.trials.plan import Configuration, Planner, Trial
from search.lanes import Lane
from search.workload import passes

log = logging.getLogger("ray.ad2a")
MOST_LOSSES = 3  # of a worker, on one piece of work, before that work is blamed
MOST_FAULTS = 3  # configurations of a variant that fail before any succeeds, after which it is given up
RESERVE = 4  # last legs held back, for each busy slot and the one that asks
END = 1 << 30  # the goal that follows the last rung


@dataclass(eq=False)
class Group:
    """The seeds of one configuration, which pass each rung together."""

    configuration: Configuration
    lane: Lane
    goals: deque[int]
    members: list["Member"] = field(default_factory=list)
    closed: bool = False


@dataclass(eq=False)
class Member:
    trial: Trial
    group: Group
    values: dict[int, float]  # the objective at each goal reached
    moving: bool = False  # it has a job queued or running, or waits for another's


def _length(job: Job) -> int:
    return (job.work.end - job.work.start) * passes(job.work) if isinstance(job.work, Stage) else 0


class Queue:
    def __init__(
        self, planner: Planner, folder: RunFolder, lanes: Sequence[Lane], donor: Donor | None = None
    ) -> None:
        self.planner, self.folder, self.donor = planner, folder, donor
        self.objective = OBJECTIVES[planner.study.search.objective]
        records = folder.read_trials()
        self.states: dict[str, State] = {trial: record.state for trial, record in records.items()}
        self.diverged = {trial for trial, record in records.items() if record.diverged}
        self.best: dict[Setting, tuple[float, Configuration]] = {}
        self.abandoned: dict[str, str] = {}  # variant → why
        self.running: dict[Job, Member] = {}
        self.touched: dict[str, Stage] = {}  # stages that may have advanced, until the monitor looks
        self.fits = 0
        self._finished: dict[str, bool] = {}
        self._lanes = deque(lanes)
        self._shared: deque[tuple[Job, Member]] = deque()
        self._to_rungs: deque[tuple[Job, Member]] = deque()
        self._last_legs: deque[tuple[Job, Member]] = deque()
        # A stage has one writer at a time. While it is claimed it has an entry here, of those who wait.
        self._waiting: dict[str, list[Member]] = {}
        self._blocked: Counter[Lane] = Counter()
        self._broken: dict[str, Outcome] = {}
        self._losses: Counter[tuple[str, int]] = Counter()
        self._faults: defaultdict[str, int | None] = defaultdict(int)  # None once the variant has worked

        for lane in lanes:
            for configuration, state in list(
                lane.earlier({records[trial].config for trial in self.diverged})
            ):
                self._admit(lane, configuration, state)
        # Every lane's pretraining is queued at once, as all else waits for it.
        for lane in lanes:
            self._propose(lane)

    def next_job(self) -> Job | None:
        """None if all that is left waits for a running job. With nothing running, the run is then over."""
        while entry := self._next():
            job, member = entry
            if not (member.group.closed or member.trial.record.variant in self.abandoned):
                self.running[job] = member
                return job
            self._release(job)
        return None

    def _next(self) -> tuple[Job, Member] | None:
        """Shared stages first. Nothing waits for a last leg, so some are held back to fill the run's end."""
        idle = 0
        while True:
            if self._shared:
                return self._shared.popleft()
            if len(self._last_legs) > RESERVE * (len(self.running) + 1):
                return self._last_legs.popleft()
            if self._to_rungs:
                return self._to_rungs.popleft()
            if idle == len(self._lanes):
                break
            self._lanes.rotate(-1)
            idle = 0 if self._propose(self._lanes[-1]) else idle + 1
        if longest := max(self._last_legs, key=lambda entry: _length(entry[0]), default=None):
            self._last_legs.remove(longest)
        return longest

    def finish(self, job: Job, outcome: Outcome) -> None:
        member = self.running.pop(job)
        work = job.work.key if isinstance(job.work, Stage) else member.trial.record.trial
        self.touched |= {stage.key: stage for stage in member.trial.stages}
        self.fits += not member.trial.stages
        if outcome.trace:
            log.error("%s failed:\n%s", member.trial.record.trial, outcome.trace)
        if outcome.status == "disk":
            raise OSError(outcome.errno, outcome.reason, str(self.folder.path))
        if outcome.status == "lost":
            place = (work, len(self.folder.read_history(work).epochs))
            self._losses[place] += 1
            if self._losses[place] >= MOST_LOSSES:
                self._broken[work] = outcome
        elif outcome.status == "done":
            if job.scoring:
                member.values[job.until] = self.objective(outcome.scores)
                self._faults[member.trial.record.variant] = None
            self._finished[work] = job.until == END
        else:
            self._broken[work] = outcome
        self._release(job, member)

    def _propose(self, lane: Lane) -> bool:
        if lane.variant.name in self.abandoned or (lane.adaptive and self._blocked[lane]):
            return False
        if configuration := lane.propose():
            self._admit(lane, configuration, "unfinished")
        return configuration is not None

    def _admit(self, lane: Lane, configuration: Configuration, verdict: State) -> None:
        group = Group(configuration, lane, deque([*(lane.rungs if verdict == "unfinished" else ()), END]))
        for seed in self.planner.study.seeds:
            trial = self.planner.trial(configuration, seed)
            if verdict in ("pruned", "failed") and trial.record.trial not in self.states:
                continue  # seeds added later extend complete configurations only
            if self.donor and self.states.get(trial.record.trial) != "complete":
                self.donor.give(trial.record, self.folder)
            self.touched |= {stage.key: stage for stage in trial.stages}
            scores = self.folder.read_scores(trial.record.trial)
            values = {
                epoch: self.objective(scores.scores[epoch]) for epoch in scores.scores if epoch in group.goals
            }
            if scores.final:
                values[END] = self.objective(scores.scores[scores.epoch])
            group.members.append(Member(trial, group, values))
        if verdict in ("pruned", "failed"):
            self._close(group, verdict)
            return
        for member in group.members:
            if member.trial.record.trial not in self.diverged:
                self._record(member, "complete" if END in member.values else "unfinished")
        for member in list(group.members):
            if not member.moving:
                self._advance(member)

    def _advance(self, member: Member) -> None:
        """Queue the trial's next job, or have it wait for a stage or for its fellow seeds."""
        group, trial = member.group, member.trial
        member.moving = False
        if group.closed:
            return
        if END in member.values:
            self._record(member, "complete")
        if self._failed(member) or group.goals[0] in member.values or END in member.values:
            self._decide(group)
            return
        earlier = next((stage for stage in trial.stages[:-1] if not self._is_finished(stage)), None)
        job = Job(earlier, END) if earlier else Job(trial.work, group.goals[0], trial.scoring)
        key = job.work.key if isinstance(job.work, Stage) else trial.record.trial
        if outcome := self._broken.get(key):
            self._record(member, "failed", outcome)
            self._decide(group)
            return
        member.moving = True
        if key in self._waiting:
            self._waiting[key].append(member)
            self._blocked[group.lane] += 1
        else:
            if isinstance(job.work, Stage) and not self._is_finished(job.work):
                self._waiting[key] = []
            line = self._shared if earlier else self._last_legs if job.until == END else self._to_rungs
            line.append((job, member))

    def _is_finished(self, stage: Stage) -> bool:
        if stage.key not in self._finished:
            done = self.folder.read_history(stage.key).done
            self._finished[stage.key] = done and self.folder.checkpoint(stage.key).exists()
        return self._finished[stage.key]

    def _release(self, job: Job, *members: Member) -> None:
        waiting = self._waiting.pop(job.work.key, []) if isinstance(job.work, Stage) else []
        self._blocked.subtract(member.group.lane for member in waiting)
        for member in (*members, *waiting):
            self._advance(member)

    def _failed(self, member: Member) -> bool:
        return self.states[member.trial.record.trial] == "failed"

    def _decide(self, group: Group) -> None:
        goal, alive = group.goals[0], [member for member in group.members if not self._failed(member)]
        if not all(goal in member.values or END in member.values for member in alive):
            return
        if len(alive) < len(group.members):
            self._close(group, "failed")  # a mean over the seeds that survived would flatter it
            return
        value = fmean(member.values.get(goal, member.values.get(END, 0)) for member in alive)
        if goal == END:
            self._close(group, "complete", value)
        elif group.lane.prunes(group.configuration, goal, value):
            self._close(group, "pruned")
        else:
            group.goals.popleft()
            # After a resume, some seeds or all of them may be at the next rung already.
            behind = [m for m in alive if group.goals[0] not in m.values and END not in m.values]
            for member in behind or alive[:1]:
                if not member.moving:
                    self._advance(member)

    def _close(self, group: Group, state: State, value: float | None = None) -> None:
        configuration, group.closed = group.configuration, True
        group.lane.close(configuration, state, value)
        if value is not None and value > self.best.get(configuration.setting, (-float("inf"),))[0]:
            self.best[configuration.setting] = (value, configuration)
        diverged = any(member.trial.record.trial in self.diverged for member in group.members)
        for member in group.members:
            if self.states[member.trial.record.trial] == "unfinished":
                self._record(
                    member,
                    state,
                    Outcome("error", "another of its seeds failed") if state == "failed" else None,
                )
            last = member.trial.work
            if (
                group.lane.rungs
                and (state == "pruned" or diverged)
                and isinstance(last, Stage)
                and END not in member.values
            ):
                self.folder.checkpoint(last.key).unlink(missing_ok=True)
        name = configuration.variant.name
        if state == "failed" and not diverged and (faults := self._faults[name]) is not None:
            self._faults[name] = faults + 1
            if faults + 1 >= MOST_FAULTS:
                self.abandoned[name] = next(reversed(self._broken.values())).reason
        elif state == "complete":
            self._faults[name] = None
        group.members.clear()

    def _record(self, member: Member, state: State, outcome: Outcome | None = None) -> None:
        record = member.trial.record
        if self.states.get(record.trial) != state:
            diverged = bool(outcome and outcome.status == "diverged")
            update = {"state": state, "reason": outcome.reason if outcome else "", "diverged": diverged}
            self.folder.write_trial(record.model_copy(update=update))
            self.states[record.trial] = state
            if diverged:
                self.diverged.add(record.trial)
