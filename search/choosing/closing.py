"""Handing out the closing jobs, once every trial has ended. One that fails costs only what it would have made."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Iterator

from ad2a.trials.closing import averages, saliency_maps
from ad2a.trials.job import Closing, Outcome
from ad2a.trials.plan import Planner
from search.choosing.faults import MOST_RETRIES

log = logging.getLogger("ray.ad2a")


class ClosingJobs:
    def __init__(self, planner: Planner, report: bool) -> None:
        self.planner = planner
        self.running: set[Closing] = set()
        self.failures: list[str] = []  # for the user
        self._steps: deque[Callable[[Planner], Iterator[Closing]]] = deque([averages])
        self._steps += [saliency_maps] * report  # of the selected models, which may be averages
        self._ready, self._tries = deque[Closing](), Counter[Closing]()

    def next_job(self) -> Closing | None:
        while self._steps and not (self._ready or self.running):
            self._ready.extend(self._steps.popleft()(self.planner))
        if not self._ready:
            return None
        self.running.add(job := self._ready.popleft())
        return job

    def finish(self, job: Closing, outcome: Outcome) -> None:
        self.running.remove(job)
        self._tries[job] += 1
        if outcome.status == "disk":
            raise OSError(outcome.errno, outcome.reason, str(self.planner.folder.path))
        if outcome.status == "lost" and self._tries[job] < MOST_RETRIES:
            self._ready.append(job)
        elif outcome.status != "done":
            log.error("%s failed:\n%s", job.name, outcome.trace or outcome.reason)
            self.failures.append(f"{job.title} could not be made ({outcome.reason}).")

    @property
    def message(self) -> str:
        again = ["The same command tries again."] * bool(self.failures)
        return " ".join([*dict.fromkeys(self.failures), *again])
