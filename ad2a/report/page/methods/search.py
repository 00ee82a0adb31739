"""Methods: which configurations were tried, where they came from, and how they ended."""

from collections import Counter
from collections.abc import Iterator

import pandas as pd

from ad2a.models.variants import Variant
from ad2a.published import PUBLISHED_WEIGHTS
from ad2a.report.page import words
from ad2a.report.page.methods.completed import Completed
from ad2a.report.page.methods.sampling import sampling
from ad2a.report.page.words import count, count_range, grouped, listed
from ad2a.runs.parameter_columns import column_of, is_number
from ad2a.runs.trial_table import SETTING
from ad2a.study_parameters import parameters_of
from ad2a.study_values import Range

PRUNERS = {"halving": "Successive halving", "hyperband": "Hyperband", "median": "The median rule"}
MOST_LISTED = 12  # values of one parameter


def progress(done: Completed) -> Iterator[str]:
    """What the study asks for and the run lacks."""
    if not done.variants:
        yield "No configuration is complete, so there are no methods to describe yet."
        return
    study, results = done.study, done.results
    unfinished = (results.configurations["state"] == "unfinished").any()
    begun = {(record.setting, record.variant) for record in results.records.values()}
    unbegun = len(begun) < len(study.all_settings()) * len(study.variants)
    if unfinished or (done.run.state != "finished" if results.progress else unbegun):
        yield "The run has not finished, and this text describes the part that has."
    if lacking := [name for name in study.variants if study.variant_named(name) not in done.variants]:
        yield f"No configuration of {listed(lacking)} is complete."
    if empty := len(study.all_settings()) - len(done.settings):
        yield f"There is no result for {empty} of the study’s {len(study.all_settings())} settings and folds."
    for variant in done.variants:
        if (have := len(done.of(variant).drop_duplicates(SETTING))) < len(done.settings):
            yield f"{variant.name} has a result in {have} of the {len(done.settings)} that have any."


def search(done: Completed) -> Iterator[str]:
    states = Counter(done.ended["state"])
    ends = listed(f"{number:,} {state}" for state, number in states.most_common())
    across = f" over {len(done.ended.drop_duplicates(SETTING))} settings and folds" * (len(done.settings) > 1)
    tried = count(len(done.ended), "configuration") + across + f" ({ends})" * (len(states) > 1)
    each = "" if len(done.ended) == 1 else "each " if len(states) == 1 else "each complete one "
    yield f"We ran {tried}, {each}with {count(len(done.study.seeds), 'seed')}."
    tables = dict(list(done.ended.groupby("variant")))
    for names, values in grouped({own.name: _values(done, own, tables[own.name]) for own in done.variants}):
        yield f"For {names}, {values}."
    if done.results.info.command == "search":
        yield from sampling(done)
        yield from _pruning(done)
    elif taken := [
        done.run.labels[column]
        for column, parameter in done.results.columns.parameters.items()
        if not parameter.condition and any(_from_a_search(done, own, parameter.name) for own in done.variants)
    ]:
        yield (
            f"Parameters that an earlier search had tuned, including {listed(taken)}, took "
            "the values that it selected; its own report says how."
        )


def _values(done: Completed, variant: Variant, table: pd.DataFrame) -> str:
    spaces = done.study.space(variant) if done.results.info.command == "search" else {}
    parts = []
    own = parameters_of(variant)
    for name, parameter in own.items():
        tried = done.taken(variant, name)
        label = f"the {parameter.label}" if " " in parameter.label else parameter.label
        if len(tried) == 1:
            if not parameter.home and name != "weights":  # other paragraphs give the keys of a study's tables
                parts.append(f"{label} was {words.value(name, tried[0])}")
        elif name == "target_scans" or column_of(name) not in done.run.varied[variant.name]:
            continue  # the training paragraph tells of the first, and the others follow from another parameter
        elif isinstance(space := spaces.get(name), Range):
            parts.append(
                f"{label} was drawn from {space.low:g} to {space.high:g}" + " on a log scale" * space.log
            )
        elif len(tried) > MOST_LISTED and all(map(is_number, tried)):
            parts.append(f"{label} took {len(tried)} values from {tried[0]:g} to {tried[-1]:g}")
        else:
            parts.append(f"{label} took the values {listed(words.value(name, value) for value in tried)}")
    weights = pd.DataFrame({name: table[column_of(name)] for name in own if name in variant.losses})
    if weights.shape[1] > 1 and (weights.nunique() > 1).all() and ((weights != 0).sum(axis=1) <= 1).all():
        others = "other" if weights.shape[1] == 2 else "others"
        names = listed(own[name].label for name in weights)
        parts.append(f"{names} were varied one at a time, with the {others} at 0")
    return "; ".join(parts)


def _pruning(done: Completed) -> Iterator[str]:
    search, pruned = done.study.search, done.ended[done.ended["state"] == "pruned"]
    if pruned.empty:
        return
    trials = [trial for config in pruned["config"] for trial in done.run.trials_of[config]]
    epochs = {done.results.scores[trial].epoch for trial in trials} - {0}  # 0 where the scores are lost
    when = f" after {count_range(epochs, 'epoch')} in all" if epochs else ""
    yield (
        f"{PRUNERS.get(search.pruner, search.pruner)} on {words.selector(search.objective)} pruned "
        f"{count(len(pruned), 'configuration')}{when}."
    )


def _from_a_search(done: Completed, variant: Variant, name: str) -> bool:
    """Whether an ablation's values of a parameter are not those that its study gives, as after `--from`."""
    study, table = done.study, done.of(variant)
    if name not in done.results.columns.named[variant.name] or name in study.ablate.given:
        return False
    space = (
        study.space(variant).get(name)
        if name in study.search.given and not (study.preset and name in PUBLISHED_WEIGHTS)
        else None
    )
    given = set(space if isinstance(space, tuple) else [study.values(variant)[name]])
    zero = {0} if name in variant.losses and study.ablate.points == "axes" else set()
    if not given.union(zero).issuperset(done.results.values(config)[name] for config in table["config"]):
        return True
    lanes = done.ended[done.ended["variant"] == variant.name].groupby(SETTING)[column_of(name)]
    return done.run.state == "finished" and bool((lanes.nunique() < len(given)).any())
