"""Optuna's journal: opening whatever a kill or a failing disk has left of it, and a lane's study in it."""

import contextlib
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path

import optuna
from optuna.distributions import BaseDistribution
from optuna.storages import BaseStorage, JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.trial import FrozenTrial, TrialState, create_trial

from ad2a.runs.records import State, Turn
from ad2a.study_values import Parameters
from search.choosing.proposals import Proposal

STATES: dict[State, TrialState] = {
    "unfinished": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


class _AlreadyLocked(JournalFileOpenLock):
    """The run's lock admits one driver. Optuna's own is a file, which outlives a driver that is killed."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def open_journal(path: Path) -> JournalStorage:
    """The journal up to its first damaged line. The lanes restore the rest from the trials' records."""
    if path.exists():
        os.truncate(path, _readable_length(path))
    return JournalStorage(JournalFileBackend(str(path.resolve()), _AlreadyLocked(str(path))))


def _readable_length(path: Path) -> int:
    length = 0
    with path.open("rb") as file:
        for line in file:
            try:
                json.loads(line.decode())["op_code"]
            except (ValueError, KeyError, TypeError):
                break
            length += len(line) * line.endswith(b"\n")
    return length


class StoredStudy:
    """A lane's proposals, each as one Optuna trial. One that failed and is tried again gets another."""

    def __init__(self, storage: BaseStorage, name: str, space: Mapping[str, BaseDistribution]) -> None:
        optuna.create_study(storage=storage, study_name=name, direction="maximize", load_if_exists=True)
        self._storage, self._study, self._space = storage, storage.get_study_id_from_name(name), dict(space)
        self._trials: dict[str, int] = {}  # the id of each configuration's last trial

    def read(self, proposal_at: Callable[[Parameters], Proposal]) -> dict[str, Proposal]:
        """By configuration, in the order in which they were first proposed."""
        found, names = {}, {state: name for name, state in STATES.items()}
        for trial in self._storage.get_all_trials(self._study, deepcopy=False):
            trial_id = self._storage.get_trial_id_from_study_id_trial_number(self._study, trial.number)
            if len(trial.params) < len(self._space) or trial.state not in names:
                if not trial.state.is_finished():  # an earlier release was killed while it wrote this one
                    self._storage.set_trial_state_values(trial_id, TrialState.FAIL)
                continue
            proposal = proposal_at(trial.params)
            proposal.state, proposal.values = names[trial.state], dict(trial.intermediate_values)
            proposal.final = trial.value if proposal.state == "complete" else None
            # Up to 0.3.0 a rung was decided as it was reported.
            proposal.passed = trial.user_attrs.get("passed", trial.last_step or 0)
            with contextlib.suppress(KeyError):
                proposal.turn = Turn.model_validate(trial.user_attrs["turn"])
            found[proposal.configuration.key], self._trials[proposal.configuration.key] = proposal, trial_id
        return found

    def write(self, proposal: Proposal) -> None:
        """Append what the journal lacks of it."""
        storage, key, now = self._storage, proposal.configuration.key, self._as_trial(proposal)
        was = storage.get_trial(self._trials[key]) if key in self._trials else None
        if not was or (was.state.is_finished() and was.state != now.state):
            self._trials[key] = storage.create_new_trial(self._study, now)
        elif not was.state.is_finished():
            if was.user_attrs.get("passed") != proposal.passed:
                storage.set_trial_user_attr(self._trials[key], "passed", proposal.passed)
            for step, value in sorted(proposal.values.items() - was.intermediate_values.items()):
                storage.set_trial_intermediate_value(self._trials[key], step, value)
            if now.state.is_finished():
                storage.set_trial_state_values(self._trials[key], now.state, now.values)

    def _as_trial(self, proposal: Proposal) -> FrozenTrial:
        at_last_rung = proposal.values[max(proposal.values)] if proposal.values else None
        turn = {"turn": proposal.turn.model_dump(mode="json")} if proposal.turn else {}
        return create_trial(
            state=STATES[proposal.state],
            value=at_last_rung if proposal.state == "pruned" else proposal.final,
            params=proposal.point,
            distributions=self._space,
            user_attrs={"config": proposal.configuration.key, "passed": proposal.passed, **turn},
            intermediate_values=dict(proposal.values),
        )
