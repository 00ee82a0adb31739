"""What the first screen says of the run as a whole: its size, and all that a reader should be warned of."""

import textwrap
from collections import Counter
from typing import NamedTuple

from ad2a.report import verdicts
from ad2a.report.cells import who_saw_the_target
from ad2a.report.page import words
from ad2a.report.page.run import Run
from ad2a.runs.status import duration


class Flag(NamedTuple):
    name: str
    text: str


def flags(run: Run) -> list[Flag]:
    progress, found = run.results.progress, []
    states = Counter(record.state for record in run.results.records.values())
    if run.results.info.synthetic:
        found.append(Flag("Synthetic data", "These figures say nothing about any disease."))
    if progress and run.state != "finished":
        ended = f"{states.total() - states['unfinished']:,} of {progress.planned:,} trials have ended"
        if run.state == "running":
            left = f", about {duration(progress.seconds_left)} left" if progress.seconds_left else ""
            found.append(Flag("Still running", f"{ended}{left}. Under report --watch, this page keeps up."))
        else:
            found.append(Flag(run.state.capitalize(), f"{ended}. The same command resumes the run."))
    if run.results.damage:
        found.append(Flag("Damaged files", textwrap.shorten(run.results.damage.replace("\n", " · "), 600)))
    if run.results.unmade:
        found.append(Flag("No average yet", run.results.unmade_note))
    if states["failed"]:
        found.append(Flag(f"{words.count(states['failed'], 'trial')} failed", "See Trials."))
    if len(run.study.seeds) == 1:
        found.append(Flag("One seed", "Seed noise is unmeasured, so every interval is too narrow."))
    if len(run.study.seeds) == 2:
        found.append(Flag("Two seeds", "So few give wide intervals. Add seeds to narrow them."))
    if verdicts.when_named(run.results.info) == verdicts.AFTERWARDS:
        found.append(Flag("Named afterwards", verdicts.primary_note(run.results.info)))
    if any(group.leaky for group in run.groups):
        found.append(Flag("Leaky splits", _leaks(run)))
    if seen := who_saw_the_target(run.study):
        found.append(Flag("Target scans", seen))
    if run.study.uses_target_labels or run.configurations["finetune"].any():
        found.append(
            Flag("Target labels used", "Some served selection or fine-tuning. Those people were not tested.")
        )
    return found


def _leaks(run: Run) -> str:
    """Between domains, no split can put a target person in training."""
    leaky = [group for group in run.groups if group.leaky]
    names = dict.fromkeys(group.key["split"] for group in leaky)
    pooled = {group.settings[0].pooled for group in leaky}
    advice = ", and give no recommendation" * (len(leaky) < len(run.groups))
    sentences = {
        f"Splits by {words.listed(names)} can put a person on both sides{advice}": True,
        "With domains pooled, that can inflate the test scores": True in pooled,
        "Between domains it reaches validation, and not the target": False in pooled,
    }
    return " ".join(f"{text}." for text, applies in sentences.items() if applies)


def facts(run: Run) -> list[str]:
    info, progress = run.results.info, run.results.progress
    return [
        {"search": "Search", "ablate": "Ablation"}[info.command] + f" of {info.created[:10]}",
        words.count(len(run.results.records), "trial"),
        words.count(len(run.study.seeds), "seed"),
        words.count(run.scans_in(run.study.all_settings())["person"].nunique(), "person", "people"),
        *([duration(progress.elapsed)] if progress else []),
    ]
