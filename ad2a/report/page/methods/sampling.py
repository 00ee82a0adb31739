"""Methods: how a search drew its points."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd

from ad2a.models.variants import Variant
from ad2a.report.page import words
from ad2a.report.page.methods.completed import Completed
from ad2a.report.page.words import count, listed
from ad2a.runs.draws import STARTUP_DRAWS, read_draws
from ad2a.runs.trial_table import SETTING
from ad2a.study_values import Parameters, Range, Space

ORIGINS = {
    "default": "{} from the default values",
    "random": "{} from random sampling",
    "grid": "{} from the grid, in random order",
    "startup": "{} from random start-up draws",
    "tpe": "{} from a tree-structured Parzen estimator (TPE) that followed {objective}",
    "repeat": "{} from random draws where the sampler kept proposing points that had been tried",
    "unknown": "{} from either start-up draws or TPE (the run does not record which)",
}


def sampling(done: Completed) -> Iterator[str]:
    search, origins, partly_default = done.study.search, Counter[str](), []
    draws = read_draws(done.results.folder, done.results.records.values())
    for name, table in done.ended.groupby("variant"):
        variant = done.study.variant_named(name)
        if spaces := _spaces(done, variant):
            defaults = {parameter: done.study.values(variant)[parameter] for parameter in spaces}
            for _, lane in table.groupby(SETTING):
                origins += _origins(done, lane, defaults, search.sampler, draws)
            held = [_holds(space, defaults[parameter]) for parameter, space in spaces.items()]
            partly_default += [name] * (any(held) and not all(held))
    if not origins:
        return
    objective = words.selector(search.objective)
    parts = [
        text.format(f"{origins[kind]:,}", objective=objective)
        for kind, text in ORIGINS.items()
        if origins[kind]
    ]
    parts[0] = parts[0].replace(" from ", " came from ", 1)
    yield f"Of the {count(origins.total(), 'searched configuration')}, {listed(parts)}."
    if partly_default:
        yield f"For {listed(partly_default)}, the first draw kept those default values that the space held."
    if origins["startup"] and not origins.keys() & {"tpe", "repeat", "unknown"}:
        yield "No point was chosen from earlier results."


def _spaces(done: Completed, variant: Variant) -> dict[str, Space]:
    """Those that leave a choice."""
    spaces = done.study.space(variant)
    return {name: space for name, space in spaces.items() if isinstance(space, Range) or len(space) > 1}


def _holds(space: Space, value: Any) -> bool:
    return space.low <= value <= space.high if isinstance(space, Range) else value in space


def _origins(
    done: Completed, lane: pd.DataFrame, defaults: Parameters, sampler: str, draws: dict[str, str]
) -> Counter[str]:
    """Of one variant's configurations in one setting."""
    is_default = [defaults.items() <= done.results.values(config).items() for config in lane["config"]]
    origins = Counter(
        "default" if default else draws.get(config, "unknown") if sampler == "tpe" else sampler
        for config, default in zip(lane["config"], is_default, strict=True)
    )
    # Whatever was not recorded, the first points of a lane are always start-up draws.
    early = min(origins["unknown"], max(STARTUP_DRAWS - origins["default"] - origins["startup"], 0))
    origins.update(startup=early, unknown=-early)
    return origins
