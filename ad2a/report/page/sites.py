"""Leave-one-out on the first screen, and in the methods text."""

from collections.abc import Iterator
from typing import Any

from ad2a.report import cells, verdicts
from ad2a.report.page import words
from ad2a.report.page.run import Run
from ad2a.report.page.scale import Scale
from ad2a.report.page.verdicts import TONES
from ad2a.report.sites import ENDS, each_site


def only_sites(run: Run) -> bool:
    """Whether the result over sites stands for all of the run's settings."""
    return not run.summary.sites.empty and all(group.settings[0].left_out for group in run.groups)


def site_lines(run: Run) -> list[dict[str, Any]]:
    def interval(row: dict[str, Any], name: str) -> dict[str, float] | None:
        ends = dict(zip(("value", "low", "high"), (row[name + end] for end in ENDS), strict=True))
        return ends if cells.percent(row[name]) else None

    score, rows = run.results.kind.headline, run.summary.sites.to_dict("records")
    guesses = each_site(run.summary.variants).groupby("task")[run.results.kind.guess].mean()
    return [
        row
        | {
            "score": interval(row, score),
            "gain": interval(row, f"{score}_diff"),
            "worst": row[f"worst_{score}"],
        }
        | {"scale": Scale.of(run.results.kind, guesses[row["task"]]), **_verdict(run, row)}
        for row in rows
    ]


def _verdict(run: Run, row: dict[str, Any]) -> dict[str, str]:
    kind = run.results.kind
    verdict = (row["verdict"] or verdicts.NOISE).capitalize()
    p = cells.p_value(row["p_holm"])
    return {
        "tone": TONES.get(row["verdict"], "plain"),
        "verdict": verdict if len(run.study.seeds) > 1 else "Unknown",
        "evidence": f"{'higher' if kind.sign > 0 else 'lower'} at "
        f"{row['sites_gained']:.0f} of {row['sites_compared']:.0f}" + f", Holm p {p}" * bool(p),
    }


def site_findings(run: Run) -> tuple[str, str]:
    """The headline and its detail."""
    table = run.summary.sites
    table = table if table["leaky"].all() else table[~table["leaky"]]
    over = f"Over {words.count(int(table['sites'].max()), 'site')}"
    detail = "Each site was the target in turn, and counts once."
    gains = run.results.kind.sign * table[f"{run.results.kind.headline}_diff"]
    found = [
        f"{words.listed(dict.fromkeys(names))} {verb}"
        for verb, sign in (("gained", 1), ("lost", -1))
        if len(names := table["variant"][table["differs"] & (sign * gains > 0)])
    ]
    if found:
        return (
            f"{over}, {' and '.join(found)} beyond noise.",
            f"{detail} A variant is set against its control.",
        )
    if not table["p"].count():
        return f"{over}, no variant has a control to be set against.", detail
    return f"{over}, no variant can be told from its control.", detail


def site_methods(run: Run) -> Iterator[str]:
    if not run.summary.sites.empty:
        yield (
            "In leave-one-out, each site was in turn the target of all the others, with a selection of its own. "
            "Results over sites are unweighted means, with Student’s t intervals and paired t tests in which sites "
            "were the unit, and Holm’s correction over the variants. Sites’ models shared training data, which "
            "these intervals ignore."
        )
