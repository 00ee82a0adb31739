"""The page's sections, in order, and the data that they share."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ad2a.published import PUBLISHED_WEIGHTS
from ad2a.report.page import comparisons
from ad2a.report.page.attention import attention
from ad2a.report.page.features import features
from ad2a.report.page.learning import learning
from ad2a.report.page.methods import methods
from ad2a.report.page.parameters import parameters
from ad2a.report.page.predictions import predictions
from ad2a.report.page.run import Run
from ad2a.report.page.saliency import saliency
from ad2a.report.page.selectors import selectors
from ad2a.report.page.slices import slices
from ad2a.report.page.surface import surface
from ad2a.report.page.trials import compute, trials


class Section(NamedTuple):
    name: str  # also of its script in assets/sections
    title: str
    question: str
    data: Callable[[Run], Any]


SECTIONS = [
    Section("surface", "Surface", "How does the score change over two of the parameters?", surface),
    Section("slices", "Slices", "What does each parameter do, with the others held?", slices),
    Section(
        "variants",
        "Variants",
        "Which variants differ, and what does each part of a model add?",
        comparisons.variants,
    ),
    Section("selectors", "Selectors", "What did it cost to choose without test labels?", selectors),
    Section("transfers", "Transfers", "Which source serves which target?", comparisons.transfers),
    Section(
        "splits", "Splits and leakage", "Did the model learn the task, or the people?", comparisons.splits
    ),
    Section("predictions", "Predictions", "Where are the selected models right and wrong?", predictions),
    Section("learning", "Learning curves", "How did training go, and what was pruned?", learning),
    Section("parameters", "Parameters", "Which parameters matter?", parameters),
    Section("saliency", "Saliency", "Which parts of a scan move the ensemble’s score?", saliency),
    Section("attention", "Attention", "Where does the network look?", attention),
    Section("features", "Features", "Did adaptation bring source and target together?", features),
    Section("compute", "Compute", "What did the run use, and what did it save?", compute),
    Section("trials", "Trials", "What happened to each trial?", trials),
    Section("methods", "Methods", "What was run, in words for a paper?", methods),
]


def _task(run: Run) -> dict[str, Any]:
    """What the scripts need of the table of tasks. `digits` are the decimals that show a score."""
    kind = run.results.kind
    guessed = run.summary.variants[kind.guess].min()
    return {
        **{
            "hasClasses": kind.has_classes,
            "headline": kind.headline,
            "sign": kind.sign,
            "fit": kind.fit_metric,
        },
        "labels": {name: own.label for name, own in kind.metrics.items()},
        "words": {name: own.words for name, own in kind.metrics.items()},
        "digits": 3
        if kind.has_classes or not 0 < guessed < 1
        else min(3 - math.floor(math.log10(guessed)), 12),
    }


def shared(run: Run) -> dict[str, Any]:
    return {
        "task": _task(run),
        "running": run.state == "running",
        "synthetic": run.results.info.synthetic,
        "seeds": len(run.study.seeds),
        "select": run.study.search.select,
        "paper": PUBLISHED_WEIGHTS,
        "parameters": run.labels,
        "featured": run.featured,
        "groups": [
            {
                **group.key,
                "site": group.settings[0].left_out,
                "pooled": group.settings[0].pooled,
                "choices": list(run.choices(group).items()),
                **{"number": number, "leaky": group.leaky, "recommends": run.recommends(group)},
                **{"classes": group.classes, "folds": len(group.settings), "labelled": len(group.labelled)},
            }
            for number, group in enumerate(run.groups)
        ],
        "variants": {
            name: {
                "adapts": run.results.variants[name].adapts,
                "varied": run.varied[name],
                "axes": {parameter: axis.data() for parameter, axis in run.axes[name].items()},
            }
            for name in run.study.variants
        },
        "summary": run.numbered(run.summary.variants),
        "points": run.points,
    }
