"""Counting failures, to tell when a piece of work or a whole variant is to blame."""

from collections import Counter
from dataclasses import dataclass, field

from ad2a.trials.job import Outcome

MOST_RETRIES = 3  # of one epoch of one piece of work, before that work is blamed
MOST_FAILURES = 3  # configurations of a variant that fail before any succeeds, after which it is given up


@dataclass
class Faults:
    broken: dict[str, Outcome] = field(default_factory=dict)  # by stage, or by trial where it has none
    abandoned: dict[str, str] = field(default_factory=dict)  # variant → why
    _retries: Counter[tuple[str, int]] = field(default_factory=Counter)
    _failures: Counter[str] = field(default_factory=Counter)
    _working: set[str] = field(default_factory=set)

    def job_failed(self, work: str, epochs: int, outcome: Outcome) -> None:
        """A lost worker or a damaged file is no fault of the work, unless it happens again and again."""
        self._retries[work, epochs] += 1
        if outcome.status not in ("lost", "damaged") or self._retries[work, epochs] >= MOST_RETRIES:
            self.broken[work] = outcome

    def variant_worked(self, variant: str) -> None:
        self._working.add(variant)

    def configuration_failed(self, variant: str) -> None:
        self._failures[variant] += 1
        if variant not in self._working and self._failures[variant] >= MOST_FAILURES:
            self.abandoned[variant] = next(reversed(self.broken.values())).reason
