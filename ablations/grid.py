"""An ablation: every listed combination, unpruned, on the executor that a search uses."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ad2a.data.settings import Setting
from ad2a.errors import InputError
from ad2a.evaluation.combinations import COMBINATIONS
from ad2a.identity import digest
from ad2a.models.variants import Variant
from ad2a.published import PUBLISHED_WEIGHTS
from ad2a.runs import repair
from ad2a.runs.folder import RunFolder
from ad2a.runs.results import Results
from ad2a.runs.reuse import ReusedRun
from ad2a.study import Study
from ad2a.study_file import as_study
from ad2a.study_parameters import parameters_of, shown
from ad2a.study_values import Parameters, Range
from search.choosing.lanes import Lane
from search.start import Experiment

Selected = dict[tuple[Setting, str], Parameters]  # only the parameters that were searched


def ablation(study: Study | Path | str, source: Path | str | None = None) -> Experiment:
    """`source` is an earlier run, whose stages and trials are reused, and a search's selected values too."""
    study = as_study(study)
    reused = ReusedRun(Path(source).resolve()) if source else None
    study = study.begun_under(reused.info.study.train.recipe) if reused else study
    selected = _selected(Results(source)) if source and reused and reused.info.command == "search" else {}
    if study.generalises and reused and any(selected.values()) and not reused.info.study.generalises:
        raise InputError(
            f"The target may have shaped the values that {source} selected, and this study has a variant that "
            "must see nothing of it. Leave --from out, or search with that variant too."
        )
    pairs = [
        (setting, study.variant_named(name)) for setting in study.all_settings() for name in study.variants
    ]

    def grids(study: Study, chosen: Selected) -> list[Lane]:
        axes = [_axes(study, variant, chosen.get((setting, variant.name))) for setting, variant in pairs]
        study.require_feasible(sum(math.prod(map(len, own.values())) for own in axes))
        return [
            Lane(*pair, list(_points(study, pair[1], own))) for pair, own in zip(pairs, axes, strict=True)
        ]

    grids(study, selected)  # a grid that is too large is refused at once
    notes = [
        f"The search selected no {variant.name} for {setting}, so it takes the study's values."
        for setting, variant in pairs
        if selected and (setting, variant.name) not in selected and study.space(variant)
    ]
    notes += {
        f"search.{name} is a range, so {name} is {shown(study.values(variant)[name])}. "
        "List values under [ablate].": None
        for setting, variant in pairs
        for name, space in study.space(variant).items()
        if isinstance(space, Range)
        and name not in study.ablate.given
        and (setting, variant.name) not in selected
    }
    if selected and reused and (select := reused.info.study.search.select) in COMBINATIONS:
        notes.append(
            f"The search's {select} has no one set of values, so those that "
            f"{reused.info.study.selector} picks are taken."
        )

    return Experiment(
        "ablate",
        study,
        lambda begun, folder, _: grids(begun, _as_begun(selected, folder)),
        reused,
        tuple(notes),
    )


def _as_begun(selected: Selected, folder: RunFolder) -> Selected:
    """Up to 0.2.0, selection had another rule. An ablation of that time keeps the values that it began with."""
    if not (selected and folder.exists()) or folder.read_info().begun_by:
        return selected
    begun = {(record.setting, record.variant): record.parameters for record in folder.read_trials().values()}
    return {
        key: {name: begun.get(key, own).get(name, own[name]) for name in own} for key, own in selected.items()
    }


def _selected(results: Results) -> Selected:
    if not results.progress or results.progress.state != "finished":
        raise InputError(
            f"The search in {results.folder.path} has not finished. Run its command again first."
        )
    repair.require_whole_results(results.folder, results.folder.read_trials())
    return {
        (setting, variant): {
            name: results.values(config)[name]
            for name in results.study.space(results.study.variant_named(variant))
        }
        for (setting, variant), config in results.choose(results.study.selector).items()
        if variant
    }


def _axes(study: Study, variant: Variant, selected: Parameters | None) -> dict[str, tuple[Any, ...]]:
    """Values under [ablate], or else the selected one, or else those listed under [search]."""
    axes, space = {}, study.space(variant)
    for name, parameter in parameters_of(variant).items():
        # A preset means the paper's α and β, whatever the study would search.
        searched = name in study.search.given and not (study.preset and name in PUBLISHED_WEIGHTS)
        if name in variant.fixed:
            continue
        if own := study.listed(parameter):
            axes[name] = own
        elif selected and name in selected:
            axes[name] = (selected[name],)
        elif searched and isinstance(listed := space[name], tuple):
            axes[name] = listed
    return axes


def _points(study: Study, variant: Variant, axes: dict[str, tuple[Any, ...]]) -> Iterator[Parameters]:
    weights = [
        name for name in parameters_of(variant) if name in variant.losses and name not in variant.fixed
    ]
    grids = [axes]
    if study.ablate.points == "axes" and any(len(axes.get(name, ())) > 1 for name in weights):
        grids = [axes | {other: (0.0,) for other in weights if other != name} for name in weights]
    points = (
        dict(zip(grid, values, strict=True)) for grid in grids for values in itertools.product(*grid.values())
    )
    named = (study.point(variant, point) for point in points)
    yield from {digest(point): point for point in named}.values()
