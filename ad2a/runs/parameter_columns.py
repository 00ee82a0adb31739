"""A run's parameters as columns of its tables."""

from typing import Any

import numpy as np

from ad2a.runs.snapshot import Snapshot
from ad2a.study_parameters import Parameter, parameters_of, shown

Cell = float | str
_RENAMED = {"epochs": "planned_epochs"}  # the column `epochs` is how many a trial really had
# A user's weight or option could have these names before the results' columns did.
_RENAMED |= {name: f"own_{name}" for name in ("verdict", "worthwhile_auc", "worthwhile_mae")}


def column_of(parameter: str) -> str:
    return _RENAMED.get(parameter, parameter)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


class ParameterColumns:
    """A column holds numbers if all its values are numbers. Otherwise it holds text, as a study writes it."""

    def __init__(self, run: Snapshot) -> None:
        self._run = run
        # By variant, the parameters in its trials' names. Any other has the study's value, or follows from these.
        self.named: dict[str, set[str]] = {name: set() for name in run.variants}
        for record in run.record_of.values():
            self.named[record.variant].update(record.parameters)
        found = run.study.parameters()
        # An ablation also has those that it took from a search.
        for name, variant in run.variants.items():
            for key, parameter in parameters_of(variant).items():
                if key in self.named[name]:
                    found.setdefault(key, parameter)
        self.parameters: dict[str, Parameter] = {column_of(name): own for name, own in found.items()}
        values = [*map(run.values, run.record_of), *map(run.study.values, run.variants.values())]
        for variant in run.variants.values():
            values += [{name: value} for name, own in run.study.tried(variant).items() for value in own]
        self.text = {
            column_of(name) for name in found if not all(is_number(own.get(name, 0)) for own in values)
        }

    def cell(self, column: str, value: Any) -> Cell:
        return shown(value) if column in self.text else float(value)

    def cells(self, config: str) -> dict[str, Cell]:
        """NaN where the configuration's variant lacks the parameter."""
        values = self._run.values(config)
        return {
            column: self.cell(column, values[own.name]) if own.name in values else np.nan
            for column, own in self.parameters.items()
        }

    def kind(self, column: str) -> type:
        return object if column in self.text else float
