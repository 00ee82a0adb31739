"""The trial queue: it turns configurations into jobs, and outcomes into records.

It knows nothing of Ray or Optuna. All that it knows of the past it reads from the run folder, so a resumed
run is like any other.
"""

import logging
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from statistics import fmean

from ad2a.data.settings import Setting
from ad2a.errors import Stopped
from ad2a.evaluation.selectors import OBJECTIVES
from ad2a.runs import repair
from ad2a.runs.folder import RunFolder
from ad2a.runs.provenance import Provenance
from ad2a.runs.records import State
from ad2a.runs.reuse import ReusedRun
from ad2a.training.stage import Stage
from ad2a.trials.job import END, AnyJob, Job, Outcome
from ad2a.trials.plan import Configuration, Planner, Trial
from search.choosing.closing import ClosingJobs
from search.choosing.faults import Faults
from search.choosing.lanes import Lane
from search.choosing.order import ReadyJobs, opening_order, pruning_order
from search.choosing.recorded import recorded
from search.choosing.seeds import ActiveTrial, SeedGroup

log = logging.getLogger("ray.ad2a")


class Queue:
    def __init__(
        self,
        planner: Planner,
        folder: RunFolder,
        lanes: Sequence[Lane],
        reused: ReusedRun | None = None,
        hardware: str = "",
        report: bool = False,
    ) -> None:
        """With `report`, the last jobs compute what only the report needs."""
        self.planner, self.folder, self.reused = planner, folder, reused
        self.objective = OBJECTIVES[planner.study.search.objective]
        records = folder.read_trials()
        self.states: dict[str, State] = {trial: record.state for trial, record in records.items()}
        self.diverged = {trial for trial, record in records.items() if record.diverged}
        self.best: dict[Setting, tuple[float, Configuration]] = {}
        self.faults, self.provenance = Faults(), Provenance(folder, hardware)
        self.running: dict[Job, ActiveTrial] = {}
        self.touched: dict[str, Stage] = {}  # stages that may have advanced, until the monitor looks
        self.closing = ClosingJobs(planner, report)
        self.fits = 0
        self._ready = ReadyJobs()
        self._finished: dict[str, bool] = {}
        self._pruning = pruning_order(planner, lanes)
        self._in_turn = deque(lane for lane in lanes if not lane.together)
        self._unopened = deque(opening_order(planner, lanes))
        # The place in that order of each lane that has no complete configuration yet.
        self._places = {lane: place for place, lane in enumerate(self._unopened)}
        self._open: defaultdict[Lane, dict[str, SeedGroup]] = defaultdict(dict)  # oldest first
        # A stage has one writer at a time. While it is claimed it has an entry here, of those who wait.
        self._waiting: dict[str, list[ActiveTrial]] = {}
        self._blocked: Counter[Lane] = Counter()
        self._told: dict[Lane, None] = {}  # those that may have new verdicts
        # The trials that may need each last stage. Configurations that differ only in scoring share one.
        self._users: defaultdict[str, set[str]] = defaultdict(set)
        for record in records.values():
            if record.stages and record.state != "pruned":
                self._users[record.stages[-1]].add(record.trial)

        past = recorded(folder, records.values(), self.objective)
        for lane in lanes:
            for configuration, state in list(lane.earlier(past[lane.setting, lane.variant.name])):
                self._admit(lane, configuration, state)
        self._follow_verdicts()

    def next_job(self) -> AnyJob | None:
        """None if all that is left waits for a running job. With nothing running, the run is then over."""
        while entry := self._ready.take(len(self.running), self._open_lane, self._propose_any):
            job, member = entry
            if not (member.group.closed or member.trial.record.variant in self.faults.abandoned):
                self.provenance.trains()
                self.running[job] = member
                return job
            self._release(job)
        return None if self.running else self.closing.next_job()

    def finish(self, job: AnyJob, outcome: Outcome) -> None:
        if not isinstance(job, Job):
            self.closing.finish(job, outcome)
            return
        member = self.running.pop(job)
        work = job.work.key if isinstance(job.work, Stage) else member.name
        self.touched |= {stage.key: stage for stage in member.trial.stages}
        self.fits += not member.trial.stages
        if outcome.trace:
            log.error("%s failed:\n%s", member.name, outcome.trace)
        if outcome.status == "done":
            if job.scoring:
                member.values[job.until] = self.objective(outcome.scores)
                self.faults.variant_worked(member.trial.record.variant)
            self._finished[work] = job.until == END
        elif damage := self.planner.cohort.damage():
            raise Stopped(f"{damage} The same command builds it again, and resumes the run.")
        elif outcome.status == "disk":
            raise OSError(outcome.errno, outcome.reason, str(self.folder.path))
        else:
            if outcome.status == "damaged":
                for stage in member.trial.stages:
                    self._finished.pop(stage.key, None)
                    repair.mend_stage(self.folder, stage.key)
            self.faults.job_failed(work, len(self.folder.read_history(work).epochs), outcome)
        self._release(job, member)

    def _open_lane(self) -> bool:
        if not self._unopened:
            return False
        if (lane := self._unopened.popleft()) in self._places and not self._open[lane]:
            self._propose(lane)
        return True

    def _propose_any(self) -> bool:
        for _ in range(len(self._in_turn)):
            self._in_turn.rotate(-1)
            if self._propose(self._in_turn[-1]):
                return True
        return any(map(self._propose, self._pruning))

    def _propose(self, lane: Lane) -> bool:
        # While pretraining holds up a lane that prunes, its round would only be opened out of order.
        if lane.variant.name in self.faults.abandoned or (lane.together and self._blocked[lane]):
            return False
        if configuration := lane.propose():
            self._admit(lane, configuration, "unfinished")
            self._follow_verdicts()
        return configuration is not None

    def _admit(self, lane: Lane, configuration: Configuration, verdict: State) -> None:
        """`verdict` is what an earlier start decided."""
        trials = [self.planner.trial(configuration, seed) for seed in self.planner.study.seeds]
        if verdict in ("pruned", "failed"):  # seeds added later extend complete configurations only
            trials = [trial for trial in trials if self._began(trial)]
        rungs = lane.rungs(configuration)
        goals = [*rungs, END] if verdict == "unfinished" else [END]
        if verdict == "pruned":  # a seed whose scores were lost is trained to that rung again
            last = self._pruned_at(trials)
            goals = [rung for rung in rungs if rung <= last]
        group = SeedGroup(configuration, lane, deque(goals))
        if not self._open[lane]:
            group.place = self._places.get(lane)
        self._open[lane][configuration.key] = group
        group.members = [self._activate(trial, group) for trial in trials]
        if verdict == "failed" or not goals:
            self._close(group, verdict)
            return
        for member in group.members:
            if member.name not in self.diverged and verdict != "pruned":
                self._record(member, "complete" if END in member.values else "unfinished")
        for member in list(group.members):
            if not member.moving:
                self._advance(member)

    def _began(self, trial: Trial) -> bool:
        return trial.record.trial in self.states or self.folder.has_scores(trial.record.trial)

    def _pruned_at(self, trials: Sequence[Trial]) -> int:
        scored = (self.folder.read_scores(trial.record.trial).epoch for trial in trials)
        stages = (trial.stages[-1] for trial in trials)
        trained = (stage.start + len(self.folder.read_history(stage.key).epochs) for stage in stages)
        return max(scored, default=0) or max(trained, default=0)

    def _activate(self, trial: Trial, group: SeedGroup) -> ActiveTrial:
        lacking = self.states.get(trial.record.trial) != "complete"
        if lacking and self.reused and self.reused.give(trial.record, self.folder):
            self.provenance.reuses(self.reused.info)
        self.touched |= {stage.key: stage for stage in trial.stages}
        if trial.stages:
            self._users[trial.stages[-1].key].add(trial.record.trial)
        scores = self.folder.read_scores(trial.record.trial)
        values = {epoch: self.objective(own) for epoch, own in scores.scores.items() if epoch in group.goals}
        if scores.final:
            values[END] = self.objective(scores.scores[scores.epoch])
        if END not in group.goals and not self.folder.read_history(trial.stages[-1].key).epochs:
            values = {}
        return ActiveTrial(trial, group, values)

    def _advance(self, member: ActiveTrial) -> None:
        """Queue the trial's next job, or have it wait for a stage or for its fellow seeds."""
        group, trial = member.group, member.trial
        member.moving = False
        if group.closed:
            return
        if END in member.values:
            self._record(member, "complete")
        if self._failed(member) or member.reached(group.goals[0]):
            self._decide(group)
            return
        earlier = next((stage for stage in trial.stages[:-1] if not self._is_finished(stage)), None)
        job = Job(earlier, END) if earlier else Job(trial.work, group.goals[0], trial.scoring)
        key = job.work.key if isinstance(job.work, Stage) else member.name
        if outcome := self.faults.broken.get(key):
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
            self._ready.add(job, member)

    def _is_finished(self, stage: Stage) -> bool:
        if stage.key not in self._finished:
            self._finished[stage.key] = self.folder.has_finished(stage.key)
        return self._finished[stage.key]

    def _release(self, job: Job, *members: ActiveTrial) -> None:
        waiting = self._waiting.pop(job.work.key, []) if isinstance(job.work, Stage) else []
        self._blocked.subtract(member.group.lane for member in waiting)
        for member in (*members, *waiting):
            self._advance(member)
        self._follow_verdicts()

    def _failed(self, member: ActiveTrial) -> bool:
        return self.states.get(member.name) == "failed"

    def _decide(self, group: SeedGroup) -> None:
        goal = group.goals[0]
        behind = [member for member in group.members if not member.reached(goal)]
        if group.reported or not all(map(self._failed, behind)):
            return
        if behind:
            self._close(group, "failed")  # a mean over the seeds that survived would flatter it
            return
        value = fmean(member.values.get(goal, member.values.get(END, 0)) for member in group.members)
        if goal == END:
            self._close(group, "complete", value)
        elif group.goals[-1] == END:
            group.reported, self._told[group.lane] = True, None
            group.lane.report(group.configuration, goal, value)
        elif len(group.goals) > 1:  # on its way to the rung at which an earlier start pruned it
            self._go_on(group)
        else:
            self._close(group, "pruned")

    def _follow_verdicts(self) -> None:
        while self._told:
            lane, _ = self._told.popitem()
            while lane.verdicts:
                configuration, passes = lane.verdicts.popleft()
                group = self._open[lane][configuration.key]
                if passes:
                    self._go_on(group)
                else:
                    self._close(group, "pruned")

    def _go_on(self, group: SeedGroup) -> None:
        group.passed, group.reported = group.goals.popleft(), False
        # After a resume, some seeds or all of them may be at the next rung already.
        behind = [member for member in group.members if not member.reached(group.goals[0])]
        for member in behind or group.members[:1]:
            if not member.moving:
                self._advance(member)

    def _close(self, group: SeedGroup, state: State, value: float | None = None) -> None:
        configuration, group.closed = group.configuration, True
        group.lane.close(configuration, state, value)
        self._told[group.lane] = None
        if value is not None and value > self.best.get(configuration.setting, (-float("inf"),))[0]:
            self.best[configuration.setting] = (value, configuration)
        diverged = any(member.name in self.diverged for member in group.members)
        outcome = Outcome("error", "another of its seeds failed") if state == "failed" else None
        for member in group.members:
            if self.states.get(member.name, "unfinished") == "unfinished":
                self._record(member, state, outcome)
            if (
                (state == "pruned" or diverged)
                and END not in member.values
                and group.lane.rungs(configuration)
            ):
                self._drop_weights(member)
        if state == "complete":
            self.faults.variant_worked(configuration.variant.name)
        elif state == "failed" and not diverged and group.place is not None:
            # Later configurations do not count: with more slots, they could fail before the first has worked.
            self.faults.configuration_failed(configuration.variant.name)
        group.members.clear()
        self._pass_place_on(group, state)

    def _drop_weights(self, member: ActiveTrial) -> None:
        stage = member.trial.stages[-1].key
        self._users[stage].discard(member.name)
        if not self._users[stage]:
            self.folder.checkpoint(stage).unlink(missing_ok=True)

    def _pass_place_on(self, group: SeedGroup, state: State) -> None:
        """If a lane's first configuration ends without a model, the next one becomes its first."""
        lane = group.lane
        del self._open[lane][group.configuration.key]
        if state == "complete":
            self._places.pop(lane, None)
        elif group.place is not None and lane in self._places:
            if following := next(iter(self._open[lane].values()), None):
                following.place = group.place
                self._ready.reorder()
            else:
                self._unopened.appendleft(lane)

    def _record(self, member: ActiveTrial, state: State, outcome: Outcome | None = None) -> None:
        if self.states.get(member.name) != state:
            diverged = bool(outcome and outcome.status == "diverged")
            update = {"state": state, "reason": outcome.reason if outcome else "", "diverged": diverged}
            turn = member.group.lane.turn(member.group.configuration)
            self.folder.write_trial(member.trial.record.model_copy(update=update | {"turn": turn}))
            self.states[member.name] = state
            if diverged:
                self.diverged.add(member.name)
