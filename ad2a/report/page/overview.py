"""The first screen: what was selected, what it scored, and what can be told from noise."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ad2a.evaluation.statistics import LEVEL
from ad2a.models.variants import Variant
from ad2a.report import verdicts
from ad2a.report.groups import FoldGroup
from ad2a.report.page import words
from ad2a.report.page.flags import facts, flags
from ad2a.report.page.run import Run
from ad2a.report.page.scale import Scale
from ad2a.report.page.sites import only_sites, site_findings, site_lines
from ad2a.report.page.verdicts import TONES, mean_findings, primary_findings
from ad2a.tasks import TaskKind

VERBS = {"gain": "helped", "loss": "hurt"}
Record = dict[str, Any]


class Interval(NamedTuple):
    value: float
    low: float
    high: float


@dataclass
class Line:
    """One task × transfer × split."""

    task: str
    transfer: str
    split: str
    leaky: bool
    recommends: bool
    people: int
    scale: Scale
    variants: list[str] = field(default_factory=list)  # of its choice, which can differ between folds
    parameters: str = ""
    score: Interval | None = None
    ensemble: Interval | None = None  # its score, where every fold chose one variant
    contrast: str = ""
    gain: Interval | None = None
    gain_of: str = ""  # the variant whose gain it is, if that is not the choice
    why_no_gain: str = ""  # of the choice itself
    verdict: str = ""
    tone: str = "plain"  # or "gain" or "loss", where the difference is beyond noise
    evidence: str = ""
    oracle: float | None = None
    beats_a_guess: bool = False
    cautions: list[str] = field(default_factory=list)


def overview(run: Run) -> dict[str, Any]:
    variants = run.numbered(run.summary.variants)
    lines = [
        _line(run, group, variants[variants["group"] == number]) for number, group in enumerate(run.groups)
    ]
    headline, detail = primary_findings(run) or (
        site_findings(run) if only_sites(run) else _headline(run, lines)
    )
    return {
        "headline": headline,
        "detail": detail,
        "flags": flags(run),
        "facts": facts(run),
        "lines": lines,
        "sites": site_lines(run),
        "folded": only_sites(run),
        "selector": words.selector(run.study.selector),
        "kind": run.results.kind,
        "guess": _guess(run.results.kind),
    }


def _guess(kind: TaskKind) -> str:
    return "chance" if kind.has_classes else "a constant guess"


def _interval(row: Record, name: str) -> Interval | None:
    return None if math.isnan(row[name]) else Interval(row[name], row[f"{name}_low"], row[f"{name}_high"])


def _line(run: Run, group: FoldGroup, variants: pd.DataFrame) -> Line:
    rows = {row["variant"]: row for row in variants.to_dict("records")}
    first, people = group.settings[0], int(variants["people"].max())
    kind, score = group.kind, group.kind.headline
    scale = Scale.of(kind, variants[kind.guess].mean())
    line = Line(
        first.task, words.transfer(first), first.split, group.leaky, run.recommends(group), people, scale
    )
    best = {fold: group.scored[config] for fold, config in group.chosen(None).items()}
    if not best:
        return line
    chosen = run.choices(group)
    name = next(iter(chosen))
    line.variants = list(chosen)
    kinds = set(map(run.described, best.values()))
    line.parameters = kinds.pop() if len(kinds) == len(chosen) == 1 else "chosen anew in each fold"
    # Each fold's own choice is scored, as one fold's test people helped to make another's.
    found = group.evaluator.measure([[(1, {fold: row["config"] for fold, row in best.items()})]])
    found = found[0, found.metrics.index(score)]
    if not math.isnan(found.value):
        line.score = Interval(float(found.value), *map(float, found.interval()))
        line.beats_a_guess = all(kind.sign * (end - scale.mark) > 0 for end in line.score)
        line.ensemble = _interval(rows[name], f"ensemble_{score}") if len(chosen) == 1 else None
        oracles = pd.DataFrame(
            [row for row in group.complete.values() if row["oracle"]], columns=["fold", kind.target_score]
        )
        line.oracle = float(oracles.groupby("fold")[kind.target_score].agg(kind.best).mean())
    # Which gain is shown rests on no test label: the choice's if it adapts, or else a featured variant's.
    compared = [
        own
        for own in (name, *run.featured)
        if not math.isnan(rows[own][f"{score}_diff"])
        if _changed(run.results.variants[own]) and not _changed(run.results.variants[rows[own]["control"]])
    ]
    if compared:
        _judge(line, rows[compared[0]], kind)
    if line.variants != compared[:1]:
        line.gain_of, line.why_no_gain = "".join(compared[:1]), _why_no_gain(run, line.variants)
    line.cautions = _cautions(line, rows[name], group)
    return line


def _why_no_gain(run: Run, names: list[str]) -> str:
    if len(names) > 1:
        return "The folds chose differently."
    if _changed(run.results.variants[names[0]]):
        return f"{names[0]} has no unadapted control with a result."
    return f"{names[0]} does not adapt."


def _changed(variant: Variant) -> bool:
    """Whether it does anything about the difference between domains."""
    return variant.adapts or variant.generalises


def _judge(line: Line, row: Record, kind: TaskKind) -> None:
    diff = f"{kind.headline}_diff"
    line.contrast, line.gain = f"{row['variant']} − {row['control']}", _interval(row, diff)
    p = row["p_holm_run"]
    line.evidence = "" if math.isnan(p) else "Holm p " + ("< 0.001" if p < 0.001 else f"= {p:.2g}")
    line.verdict, line.tone = (
        (row["verdict"] or verdicts.NOISE).capitalize(),
        TONES.get(row["verdict"], "plain"),
    )
    if not row["seed_noise_measured"]:
        line.verdict, line.evidence = "Unknown", "seed noise is unmeasured"
    elif row["verdict"] in (verdicts.NO_GAIN, verdicts.SMALL_GAIN):
        line.evidence += f"; rules out a gain of {verdicts.worth([row[f'worthwhile_{kind.headline}']], kind)}"


def _cautions(line: Line, row: Record, group: FoldGroup) -> list[str]:
    kind, best = group.kind, group.chosen(None)
    trials = len(best) * len(group.study.seeds)
    flat, collapsed = (
        round(trials * np.nan_to_num(group.mean(best, name))) for name in ("flat", "collapsed")
    )
    cautions = {
        f"Only {len(best)} of {len(group.settings)} folds have a result.": len(best) < len(group.settings),
        f"The {kind.headline_label} cannot be shown to beat {_guess(kind)}.": line.score
        and not line.beats_a_guess,
        f"It gives every target scan the same score in {words.share(flat, trials, 'trial')}.": flat > 0,
        f"It predicts one class for everyone in {words.share(collapsed, trials, 'trial')}, which moves "
        "accuracy and not AUC.": collapsed > flat,
    }
    if row.get("prevalence_shift"):
        shares = (
            f"{row['source_prevalence']:.0%} of the source and {row['target_prevalence']:.0%} of the target"
        )
        cautions[f"The classes are mixed differently: the first is {shares}."] = True
    return [text for text, applies in cautions.items() if applies]


def _headline(run: Run, lines: list[Line]) -> tuple[str, str]:
    if {record.state for record in run.results.records.values()} == {"failed"}:
        return "Every trial failed.", "See Trials for the kinds of failure."
    if not any(line.variants for line in lines):
        return "No configuration is complete yet.", "A result needs all the seeds of a configuration."
    lines = [line for line in lines if line.recommends]
    if not any(line.variants for line in lines):
        return "Only leaky splits have results so far.", "They give no recommendation."
    if not (scored := [line for line in lines if line.score]):
        return (
            "The target cannot be scored: it lacks labels.",
            "Configurations were selected without them. Their predictions are in predictions.csv.",
        )
    headline, detail = _findings(run, scored)
    if not any(line.beats_a_guess for line in scored):
        detail += f" No selected model can be shown to beat {_guess(run.results.kind)}."
    return headline, detail


def _findings(run: Run, scored: list[Line]) -> tuple[str, str]:
    """Only what survives a correction over the whole run, or many settings would always yield a finding."""
    if len(run.study.seeds) == 1:
        return "Nothing can be told apart with one seed.", "Seed noise alone can make a gain."
    tones = Counter(line.tone for line in scored)
    share = " in {} of " + f"{len(scored)} settings" if len(scored) > 1 else ""
    verbs = [verb + share.format(tones[tone]) for tone, verb in VERBS.items() if tones[tone]]
    if verbs:
        return (
            f"{'Adaptation or generalisation' if run.study.generalises else 'Adaptation'} {' and '.join(verbs)}.",
            "This is of selected configurations, after Holm’s correction.",
        )
    pairs, effects, points = (
        table if all(group.leaky for group in run.groups) else table[~table["leaky"]]
        for table in (run.summary.pairs, run.summary.effects, run.summary.configurations)
    )
    if differing := int(pairs["differs"].sum()):
        return (
            f"{differing} of {words.count(len(pairs), 'pair')} of variants can be told apart.",
            "See Variants. No gain in the table below is beyond noise.",
        )
    if not len(pairs):
        return "One variant has results.", "There is no other to compare it with."
    if names := list(dict.fromkeys(effects["effect"][effects["differs"]])):
        return (
            f"The effect of {words.listed(names)} is beyond noise.",
            "No single pair of variants shows it. See Variants.",
        )
    if points["differs"].any():
        found = words.count(int(points["differs"].sum()), "configuration")
        return f"{found} can be told from no adaptation.", "No pair of selected ones differs. See Surface."
    if over_settings := mean_findings(run):
        return over_settings
    if {line.verdict.lower() for line in scored} == {verdicts.NO_GAIN}:
        return "Adaptation has no gain worth having.", verdicts.worth_note(
            run.results.kind, run.summary.variants
        )
    detail = "No two variants differ by more than the noise of seeds and of who was tested."
    if any((table["p_holm"] < LEVEL).any() for table in (pairs, effects, points)):
        detail = "What stands out in one setting does not survive a correction over the whole run."
    return "Nothing can be told apart.", detail
