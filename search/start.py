"""Checking that a study may start or continue a run, and bringing the run folder in line with it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ad2a.cohort.loading import Cohort
from ad2a.errors import InputError
from ad2a.preflight.gather import Gathered, gather
from ad2a.preflight.rehearse import rehearse
from ad2a.runs import repair, replacing
from ad2a.runs.continuation import as_begun, begin, continued, describe_run
from ad2a.runs.folder import RunFolder
from ad2a.runs.primary import primary_before_training
from ad2a.runs.records import RunInfo
from ad2a.runs.reuse import ReusedRun
from ad2a.runs.run_cohort import cohort_for
from ad2a.study import Study
from ad2a.study_parameters import shown
from ad2a.trials.changes import Changes, changes
from ad2a.trials.plan import Planner
from search.choosing.lanes import Lane
from search.choosing.studies import forget


@dataclass(frozen=True)
class Experiment:
    command: Literal["search", "ablate"]
    study: Study
    make_lanes: Callable[[Study, RunFolder, bool], Sequence[Lane]]
    reused: ReusedRun | None = None
    notes: tuple[str, ...] = ()  # for the user, before the run starts

    def lanes(self, folder: RunFolder, writes: bool) -> Sequence[Lane]:
        """`writes` says whether they may write to the folder."""
        return self.make_lanes(self.study, folder, writes)


@dataclass(frozen=True)
class Inputs:
    """A study's data, code and weights, each of them checked."""

    experiment: Experiment
    folder: RunFolder
    cohort: Cohort
    gathered: Gathered
    notes: tuple[str, ...]

    def planner(self, precision: str) -> Planner:
        return Planner(self.experiment.study, self.cohort, precision, self.gathered.own, self.folder)


def check_inputs(experiment: Experiment, folder: RunFolder, cohort: Cohort | None = None) -> Inputs:
    """`cohort` replaces the one that the study would load. Nothing is written in `folder`."""
    study = as_begun(folder, experiment.study)
    cohort = cohort or cohort_for(study, folder, experiment.reused)
    gathered = gather(study, cohort, folder)
    recipe = study.train.recipe
    kept = [f'The run began under train.recipe = "{recipe}", and keeps it.'] * (
        recipe != experiment.study.train.recipe
    )
    notes = (*kept, *experiment.notes, *cohort.notes, *gathered.notes, *rehearse(study, cohort, gathered))
    notes += tuple(_edited_since(experiment.reused, gathered))
    return Inputs(replace(experiment, study=study), folder, cohort, gathered, notes)


def _edited_since(reused: ReusedRun | None, gathered: Gathered) -> Iterator[str]:
    for name, was in reused.info.own.items() if reused and reused.info.command == "search" else ():
        if (now := gathered.own.get(name)) and (now.code, now.weights) != (was.code, was.weights):
            yield (
                f"{name}'s code or weights have changed since the search. It is trained as it is now, with "
                "values that were selected for its earlier form. To select them anew, repeat the search first."
            )


def check_run(inputs: Inputs) -> tuple[RunInfo, Changes]:
    """Refuses what would alter the results in the folder. Nothing is written in it."""
    experiment, folder, cohort = inputs.experiment, inputs.folder, inputs.cohort
    info = continued(folder, describe_run(experiment.command, experiment.study, cohort), cohort)
    info.own = inputs.gathered.own
    records, changed = list(folder.read_trials().values()), Changes()
    if folder.exists():
        changed = changes(folder.read_info(), records, inputs.planner(info.precision))
    info.primary_before_training = primary_before_training(info, folder, experiment.reused, changed.outdated)
    if records and experiment.command == "ablate":  # a grid may grow, and must lose no point
        planned = {own.key for lane in experiment.lanes(folder, False) for own in lane.planned}
        for lost in (
            own for own in records if own.config not in planned and own.variant not in changed.outdated
        ):
            values = ", ".join(f"{name} = {shown(value)}" for name, value in lost.parameters.items())
            raise InputError(
                f"{folder.path} holds {lost.variant} with {values}, which the grid no longer lists. "
                f"List it again, or use another --out with --from {folder.path}."
            )
    return info, changed


def begin_run(inputs: Inputs, tell: Callable[[str], object]) -> tuple[RunInfo, Sequence[Lane]]:
    """Repair what the run has lost, and set aside what is outdated. Needs the run's lock."""
    folder, (info, changed) = inputs.folder, check_run(inputs)
    folder.sweep()
    if changed.variants:
        for note in changed.notes():
            tell(note)
        tell(f"The results so far stay in {replacing.set_aside(folder)}, which is a run folder too.")
        forget(folder.journal, folder.read_info().study, changed.variants)
        if changed.outdated:
            replacing.remove_trials(folder, changed.outdated)
        for was, now in (pair for pairs in changed.longer.values() for pair in pairs):
            replacing.lengthen(folder, was, now)
    if folder.exists() and (lost := repair.mend(folder)):
        tell(repair.describe("These files of the run were lost or damaged, and will be:", folder, lost))
    begin(folder, info, inputs.cohort)
    inputs.gathered.write(folder)
    return info, inputs.experiment.lanes(folder, True)
