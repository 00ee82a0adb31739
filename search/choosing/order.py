"""Which of the jobs that could start now goes first."""

import heapq
import itertools
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ad2a.data.settings import Setting
from ad2a.training.stage import Stage
from ad2a.trials.job import END, Job
from ad2a.trials.plan import Planner
from search.choosing.lanes import Lane
from search.choosing.seeds import ActiveTrial
from search.choosing.workload import passes

# Jobs kept in reserve per worker, so that no worker idles at the end of a run.
RESERVE = 8

Entry = tuple[Job, ActiveTrial]


def opening_order(planner: Planner, lanes: Sequence[Lane]) -> list[Lane]:
    """The order in which lanes get their first configuration, so that a run that is stopped early is of use.

    Baselines that take no training come first, then the cheapest network of each setting, and then the
    other variants, one setting at a time.
    """
    cheapest: dict[Setting, Lane] = {}
    for lane in sorted(
        (lane for lane in lanes if lane.variant.is_network), key=lambda lane: _cost(planner, lane)
    ):
        cheapest.setdefault(lane.setting, lane)
    return sorted(lanes, key=lambda lane: (lane.variant.is_network, cheapest.get(lane.setting) is not lane))


def pruning_order(planner: Planner, lanes: Sequence[Lane]) -> list[Lane]:
    """The lanes that prune, in the order in which they get further configurations.

    Each takes all the slots that it can fill before the next gets any, so that few rounds wait on disk at
    once. The longest trials come first, so that short ones end the run.
    """
    return sorted((lane for lane in lanes if lane.together), key=lambda lane: -_cost(planner, lane))


def _cost(planner: Planner, lane: Lane) -> int:
    return sum(map(_length, planner.trial(lane.planned[0], planner.study.seeds[0]).stages))


def _length(work: object, after: int = 0) -> int:
    """Scans that it trains on after that epoch."""
    return (work.end - max(work.start, after)) * passes(work) if isinstance(work, Stage) else 0


@dataclass
class ReadyJobs:
    _first: list[tuple[int, int, Entry]] = field(default_factory=list)  # a heap, by the lane's place
    _shared: deque[Entry] = field(default_factory=deque)
    _awaited: deque[Entry] = field(default_factory=deque)  # by a first rung, or by the sampler
    # Those that no proposal waits for: a heap, with first the trial that has the most left to train.
    _reserve: list[tuple[int, int, Entry]] = field(default_factory=list)
    _arrivals: "itertools.count[int]" = field(default_factory=itertools.count)

    def add(self, job: Job, trial: ActiveTrial) -> None:
        group, entry = trial.group, (job, trial)
        if group.place is not None:
            heapq.heappush(self._first, (group.place, next(self._arrivals), entry))
        elif not job.scoring:
            self._shared.append(entry)
        elif (job.until != END and not group.passed) or group.lane.learns_from_end(group.configuration):
            self._awaited.append(entry)
        else:
            heapq.heappush(self._reserve, (-_length(job.work, group.passed), next(self._arrivals), entry))

    def reorder(self) -> None:
        """Call this when a configuration has become its lane's first."""
        entries = [*self._shared, *self._awaited, *(entry for *_, entry in sorted(self._reserve))]
        self._shared, self._awaited, self._reserve = deque(), deque(), []
        for entry in entries:
            self.add(*entry)

    def take(self, running: int, open_lane: Callable[[], bool], propose: Callable[[], bool]) -> Entry | None:
        """`open_lane` and `propose` are asked for a new configuration, and say whether there was one."""
        while True:
            if self._first:
                return heapq.heappop(self._first)[-1]
            if open_lane():
                continue
            if self._shared:
                return self._shared.popleft()
            if len(self._reserve) > RESERVE * (running + 1):
                return heapq.heappop(self._reserve)[-1]
            if self._awaited:
                return self._awaited.popleft()
            if not propose():
                return heapq.heappop(self._reserve)[-1] if self._reserve else None
