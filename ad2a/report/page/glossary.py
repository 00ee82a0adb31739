"""What the page's words mean: the run's variants and parameters, from their tables, and our own terms."""

from typing import NamedTuple

from ad2a.models.variants import Variant
from ad2a.report.page import words
from ad2a.report.page.methods.completed import Completed
from ad2a.report.page.methods.models import described
from ad2a.report.page.run import Run
from ad2a.runs.parameter_columns import column_of
from ad2a.study_parameters import parameters_of


class Entry(NamedTuple):
    key: str  # by which the page asks for it
    name: str
    meaning: str
    pattern: str = ""  # a regular expression that finds it in prose


def glossary(run: Run) -> dict[str, list[Entry]]:
    done = Completed(run)
    return {
        "variants": [
            Entry(f"variant:{name}", name, _variant(done, variant))
            for name, variant in run.results.variants.items()
        ],
        "parameters": _parameters(run),
        "terms": sorted(_terms(run), key=lambda entry: entry.name.casefold()),
    }


def _variant(done: Completed, variant: Variant) -> str:
    control = variant.control in done.study.variants
    return described(done, variant) + f" Its control is {variant.control}." * control


def _parameters(run: Run) -> list[Entry]:
    """Those that describe a configuration. One name can weigh different losses in different variants."""
    meanings: dict[str, dict[str, str]] = {}
    for name, variant in run.results.variants.items():
        for key, parameter in parameters_of(variant).items():
            if (column := column_of(key)) in run.axes[name]:
                meanings.setdefault(column, {})[name] = parameter.meaning
    return [
        Entry(
            f"parameter:{column}",
            label,
            " ".join(f"In {names}: {text}." for names, text in words.grouped(meanings[column])),
        )
        for column, label in run.labels.items()
        if column in meanings
    ]


def _term(name: str, meaning: str, pattern: str = "") -> Entry:
    return Entry(f"term:{name}", name, meaning, pattern or f"{name}s?")


def _terms(run: Run) -> list[Entry]:
    """Those that this run's page can use."""
    kind, settings = run.results.kind, run.study.all_settings()
    score, variants = kind.headline_label, run.results.variants.values()
    terms = [
        _term("domain", "Scans of one origin, such as a site, a scanner or a study."),
        _term("source", "The labelled scans that a model learns from. Some are kept back for validation."),
        _term("target", "The scans that a model is tested on, as a rule from another site or scanner."),
        _term("transfer", "A source and a target, written source → target."),
        _term("setting", "One task, transfer and split. It has one line under Findings."),
        _term(
            "split",
            "How scans are dealt to training, validation and test. A patient split keeps each person’s together.",
        ),
        _term(
            "adaptation",
            "Training that also uses the target’s scans, without their labels.",
            "adapt(?:ation|s)?",
        ),
        _term("variant", "One of the methods that are compared."),
        _term(
            "control", "The variant that another’s gain is measured against: the same, without adaptation."
        ),
        _term("configuration", "A variant with one value for each of its parameters."),
        _term("seed", "One repeat of training, with other random numbers and other validation scans."),
        _term("trial", "One configuration, trained with one seed."),
        _term("selector", "A rule that ranks configurations without the test labels."),
        _term("selected", "The configuration that the run’s selector ranks first within one variant."),
        _term("choice", "The selected configuration that ranks first among all variants of a setting."),
        _term(
            "oracle",
            f"The configuration with the best test {score}. Finding it takes the test labels, so its score is "
            "optimistic and is no result to report.",
        ),
        _term("regret", f"How much worse a pick’s test {score} is than the oracle’s."),
        _term("ensemble", "Several models, such as a configuration’s seeds, whose predictions are averaged."),
        _term(
            "noise",
            "What other seeds and other test people would change. A difference is beyond noise if its corrected "
            "p is below 0.05. Otherwise it may still exist: this run does not show it.",
        ),
        _term(
            "worth having",
            "A gain at least as large as the study’s worthwhile: by default 4% of the way from a guess to a "
            "perfect score. Where the 95% interval excludes such a gain, the verdict says so.",
        ),
        _term(
            "Holm’s correction",
            "Raises each p for the number of comparisons, so that testing many does not make findings. Intervals "
            "are not corrected.",
            "Holm(?:’s correction| p)|corrected p",
        ),
    ]
    terms += [
        _term(own.label, own.meaning, own.label if len(own.label) > 1 else own.words)
        for own in kind.metrics.values()
    ]
    if any(own.pooled for own in settings):
        terms.append(
            _term("pooled", "All domains are mixed, and the target is a share that is held out of them.")
        )
    if any(own.left_out for own in settings):
        terms.append(
            _term("leave-one-out", "Each site in turn is the target, and all the others the source.")
        )
    if any(own.fold for own in settings):
        terms.append(_term("fold", "One of the shares that are tested in turn. Each makes its own choice."))
    if any(group.leaky for group in run.groups):
        meaning = (
            "A split by scan or by visit, which can put one person both in training and among the held out."
        )
        terms.append(_term("leaky", meaning))
    if any(own.is_network for own in variants):
        terms += [
            _term(
                "pretraining", "The first epochs, on the source alone. Trials that agree on them share them."
            ),
            _term(
                "pruned",
                "Stopped early because others were ahead. A pruned trial has no final score.",
                "prun(?:ed|ing)",
            ),
        ]
    if any(own.attention for own in variants):
        terms.append(_term("attention", "A learnt map that gives each part of a scan a weight from 0 to 1."))
    return terms
