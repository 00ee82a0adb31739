"""A methods paragraph, written from what was run."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from ad2a.data.splits import TEST_SHARE, VAL_SHARE
from ad2a.models.variants import VARIANTS
from ad2a.report.page import words
from ad2a.report.page.run import Run
from ad2a.report.page.words import count, listed
from ad2a.study import Range

SCHEMES = {
    "patient": "by patient, so that nobody had two roles",
    "scan": "by scan (leaky: a person can be on both sides)",
    "visit": "by visit (leaky: each person’s last visit is held out)",
}
SAMPLERS = {"tpe": "a tree-structured Parzen estimator", "random": "random sampling", "grid": "a grid"}
PRUNERS = {"halving": "successive halving", "hyperband": "Hyperband", "median": "the median rule"}


def methods(run: Run) -> dict[str, Any]:
    scans = run.results.cohort.replace({"label": {"": "unlabelled"}})
    cohort = scans.groupby(["domain", "label"], as_index=False)["person"].agg(people="nunique", scans="size")
    parts = (_data, _training, _search, _scoring)
    return {"text": " ".join(sentence for part in parts for sentence in part(run)), "cohort": cohort}


def _data(run: Run) -> Iterator[str]:
    study, info, cohort = run.study, run.results.info, run.results.cohort
    settings = [group.settings[0] for group in run.groups]
    yield (
        f"The cohort had {count(len(cohort), 'synthetic scan' if info.synthetic else 'scan')} of "
        f"{count(cohort['person'].nunique(), 'person', 'people')} from {listed(sorted(set(cohort['domain'])))}."
    )
    for task in dict.fromkeys(setting.task for setting in settings):
        transfers = dict.fromkeys(words.transfer(setting) for setting in settings if setting.task == task)
        yield f"We classified {task} ({'; '.join(transfers)})."
    if study.visits == "baseline":
        yield "Only baseline visits were used."
    yield f"Scans were split {listed(SCHEMES.get(name, f'by {name}') for name in study.splits)}."
    usual = "visit" not in study.splits  # that scheme sets the size of the held-out part for all
    if not all(setting.pooled for setting in settings):
        part = f"about {VAL_SHARE:.0%}" if usual else "a part"
        yield f"Each seed drew {part} of the source for validation, and the target was the test set."
    if any(setting.pooled for setting in settings):
        test = f"about {TEST_SHARE:.0%} of the scans" if usual else "a part"
        test = f"each of {study.folds} folds in turn, with its own selection," if study.folds > 1 else test
        yield f"With domains pooled, {test} formed the test set, and validation scans came from the rest."
    if study.labelled_share:
        yield f"The labels of {study.labelled_share:.0%} of target people could be used, and they were not tested."


def _training(run: Run) -> Iterator[str]:
    study, frame = run.study, run.results.info.frame
    yield f"The variants were {listed(study.variants)}."
    networks = study.reading("volumes")
    if frame and networks:
        spacing = " × ".join(dict.fromkeys(f"{size:.3g}" for size in frame.grid.spacing))
        yield f"Networks read {' × '.join(map(str, frame.shape))} voxels of {spacing} mm, z-scored inside the brain."
    if any(variant.model == "ADN" for variant in networks):
        channels = listed(map(str, study.model.channels))
        yield f"The AD²A encoder (Guan et al., 2021) had stages of {channels} channels."
    recipes: dict[str, list[str]] = {}
    for variant in networks:
        train, used = (
            study.training(variant),
            run.configurations[run.configurations["variant"] == variant.name],
        )
        fixed = {
            name: used[name].iloc[0]
            for name in ("learning_rate", "weight_decay", "dropout", "finetune", "target_scans")
            if name not in run.varied[variant.name] and used[name].any()
        }
        stops = train.patience and not variant.adapts
        epochs = ("up to " if stops else "") + count(train.epochs, "epoch")
        epochs += f", stopping after {train.patience} without a lower validation loss," if stops else ""
        options = [
            f"batch size = {train.batch_size}",
            words.values(fixed),
            "class weights" * train.class_weights,
        ]
        recipes.setdefault(f"{epochs} with Adam ({', '.join(filter(None, options))})", []).append(
            variant.name
        )
    for recipe, names in recipes.items():
        yield f"{listed(names)} trained for {recipe}."
    if first := [variant.name for variant in networks if variant.adapts and study.train.pretrain_epochs]:
        yield f"For {listed(first)}, the first {count(study.train.pretrain_epochs, 'epoch')} used the source alone."
    if any(VARIANTS[name].adapts for name in study.variants):
        seen = "scans of target people who were not tested" if study.target.holdout else "the test scans"
        yield f"Adaptation saw {seen}, without their labels."


def _search(run: Run) -> Iterator[str]:
    study, table, searched = run.study, run.configurations, run.results.info.command == "search"
    for name in dict.fromkeys(name for names in run.varied.values() for name in names):
        space, tried = getattr(study.search, name, None), sorted(table[name].dropna().unique())
        if searched and isinstance(space, Range):
            values = f"was drawn from {space.low:g} to {space.high:g}" + " on a log scale" * space.log
        elif len(tried) > 12:
            values = f"took {len(tried)} values from {tried[0]:g} to {tried[-1]:g}"
        else:
            values = f"took the values {listed(words.value(name, value) for value in tried)}"
        yield f"The parameter {words.parameter(name)} {values}."
    states = Counter(table["state"])
    ends = listed(f"{number:,} {state}" for state, number in states.most_common()) if states else "none ended"
    ends = "all complete" if set(states) == {"complete"} else ends
    tried_text = f"{count(len(table), 'configuration')} ({ends}), each with {count(len(study.seeds), 'seed')}"
    if searched:
        yield f"We tried {tried_text}, sampling with {SAMPLERS[study.search.sampler]}."
        if states["pruned"]:
            yield f"Pruning followed {PRUNERS[study.search.pruner]} on {words.selector(study.search.objective)}."
    else:
        yield f"We ran {tried_text}, without pruning."
    yield f"Each variant’s configuration was selected by {words.selector(study.search.select)}."
    if any(name in names for names in run.varied.values() for name in ("finetune", "target_scans")):
        yield "Selection was among those with the fewest target labels and the most unlabelled target scans."
    yield "Test labels played no part in training, sampling, pruning or selection."


def _scoring(run: Run) -> Iterator[str]:
    study, versions = run.study, run.results.info.versions
    sizes = {len(group.classes) for group in run.groups}
    if 2 in sizes:
        youden = study.train.threshold == "youden"
        yield "The decision threshold was " + ("Youden’s, on the validation scans." if youden else "0.5.")
    if max(sizes) > 2:
        yield "With more than two classes, AUC, sensitivity and specificity are one-against-rest means."
    if len(study.seeds) > 1:
        yield "Scores are means over seeds. Their 95% intervals count people (by the jackknife) and seeds."
    else:
        yield "The 95% intervals count people (by the jackknife). With one seed, seed noise was not measured."
    yield "Differences are paired, and p-values have Holm’s correction."
    if software := [
        f"{name} {versions[name]}" for name in ("ad2a", "torch", "ray", "optuna") if name in versions
    ]:
        yield f"The software was {listed(software)}."
