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

# Final training jobs kept in reserve per worker, so that no worker idles at the end of a run.
RESERVE = 4

Entry = tuple[Job, ActiveTrial]


def opening_order(planner: Planner, lanes: Sequence[Lane]) -> list[Lane]:
    """The order in which lanes get their first configuration, so that a run that is stopped early is of use.

    Baselines that take no training come first, then the cheapest network of each setting, and then the
    other variants, one setting at a time.
    """

    def cost(lane: Lane) -> int:
        return sum(map(_length, planner.trial(lane.planned[0], planner.study.seeds[0]).stages))

    cheapest: dict[Setting, Lane] = {}
    for lane in sorted((lane for lane in lanes if lane.variant.is_network), key=cost):
        cheapest.setdefault(lane.setting, lane)
    return sorted(lanes, key=lambda lane: (lane.variant.is_network, cheapest.get(lane.setting) is not lane))


def _length(work: object) -> int:
    return (work.end - work.start) * passes(work) if isinstance(work, Stage) else 0


@dataclass
class ReadyJobs:
    _first: list[tuple[int, int, Entry]] = field(default_factory=list)  # a heap, by the lane's place
    _shared: deque[Entry] = field(default_factory=deque)
    _to_rungs: deque[Entry] = field(default_factory=deque)
    _final: deque[Entry] = field(default_factory=deque)
    _arrivals: "itertools.count[int]" = field(default_factory=itertools.count)

    def add(self, job: Job, trial: ActiveTrial) -> None:
        if (place := trial.group.place) is not None:
            heapq.heappush(self._first, (place, next(self._arrivals), (job, trial)))
        else:
            line = self._shared if not job.scoring else self._final if job.until == END else self._to_rungs
            line.append((job, trial))

    def reorder(self) -> None:
        """Call this when a configuration has become its lane's first."""
        entries = [*self._shared, *self._to_rungs, *self._final]
        self._shared, self._to_rungs, self._final = deque(), deque(), deque()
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
            # No other job waits for a final one, so these are the ones to keep for the end.
            if len(self._final) > RESERVE * (running + 1):
                return self._final.popleft()
            if self._to_rungs:
                return self._to_rungs.popleft()
            if not propose():
                break
        if longest := max(self._final, key=lambda entry: _length(entry[0].work), default=None):
            self._final.remove(longest)
        return longest
