"""Methods: the scores, their statistics, and the software."""

from collections.abc import Iterator, Mapping

from ad2a import __version__
from ad2a.report import cells, verdicts
from ad2a.report.page.methods.completed import Completed
from ad2a.report.page.sites import site_methods
from ad2a.report.page.words import count, listed
from ad2a.report.summary import asked


def scoring(done: Completed) -> Iterator[str]:
    sizes = {len(setting.classes) for setting in done.settings}
    if 2 in sizes:
        youden = done.who_has("threshold", "youden")
        rule = "0.5" if youden is None else "Youden’s, on each trial’s validation scans"
        rule += f", for {youden}, and otherwise 0.5" if youden else ""
        yield f"{'With two classes, the' if len(sizes) > 1 else 'The'} decision threshold was {rule}."
    if max(sizes) > 2:
        yield (
            "With more than two classes, the most probable one was predicted, and AUC, sensitivity and "
            "specificity are one-against-rest means."
        )
    if not done.results.kind.has_classes:
        yield (
            "We report the mean absolute error (MAE), the root mean squared error, R², Pearson’s correlation and the "
            "slope of the error on the true value, beside the MAE of always guessing the training scans’ median."
        )
    if done.configurations[f"target_{done.results.kind.fit_metric}"].notna().any():
        yield from _statistics(done)
        yield from site_methods(done.run)
    yield from _software(done)


def _statistics(done: Completed) -> Iterator[str]:
    summary, seeds = done.run.summary, len(done.study.seeds) > 1
    if over := ["seeds"] * seeds + ["folds"] * bool(summary.variants["folds"].max() > 1):
        yield f"Scores are means over {listed(over)}."
    text = "The 95% intervals count the noise of who was tested (by the jackknife over people)"
    yield text + (" and of the seeds." if seeds else ". With one seed, seed noise was not measured.")
    if any(table["p"].count() for table in (summary.pairs, summary.effects, summary.configurations)):
        yield from _tests(done)


def _tests(done: Completed) -> Iterator[str]:
    summary, kind, primary = done.run.summary, done.results.kind, done.study.primary
    text = f"Differences are paired, and the p-values of those in {kind.headline_label} have Holm’s correction over "
    if primary:
        when = verdicts.when_named(done.results.info)
        yield f"The primary variant, {primary}, was {when}{', when results existed' * (when == verdicts.AFTERWARDS)}."
        tests = count(int(asked(summary.pairs, done.study)["p"].count()), "comparison")
        yield (
            text
            + f"its {tests} with the other variants. Any other difference is corrected over the whole run."
        )
    else:
        yield text + "the whole run."
    if summary.over_settings["p"].count():
        yield f"{cells.OVER_SETTINGS} These means have a Holm’s correction of their own."
    if note := verdicts.worth_note(kind, summary.pairs, summary.effects, summary.over_settings):
        yield note


def _software(done: Completed) -> Iterator[str]:
    info = done.results.info
    used = {
        "ad2a": True,
        "torch": bool(done.networks),
        "scikit-learn": len(done.networks) < len(done.variants),
        "ray": True,
        "optuna": info.command == "search",
    }

    def cited(versions: Mapping[str, str]) -> list[str]:
        return [f"{name} {versions[name]}" for name, needed in used.items() if needed and name in versions]

    if first := cited(info.versions):
        yield f"The software was {listed(first)}."
    later = [own for versions in info.later_versions for own in cited(versions) if own not in first]
    if later:
        yield f"Further results came from {listed(dict.fromkeys(later))}."
    if f"ad2a {__version__}" not in first + later:
        yield f"Selection and statistics were computed by ad2a {__version__}."
