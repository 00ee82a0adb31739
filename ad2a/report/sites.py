"""Leave-one-out over all its sites, each of which counts once, whatever its size."""

from typing import Any

import numpy as np
import pandas as pd

from ad2a.data.settings import LEAVE_ONE_OUT, left_out_of
from ad2a.evaluation.over_sites import over_sites
from ad2a.evaluation.statistics import holm
from ad2a.report.verdicts import judged
from ad2a.tasks import TaskKind, kind_of

KEY = ["task", "transfer", "split", "leaky", "variant"]
ENDS = ("", "_low", "_high")


def each_site(variants: pd.DataFrame) -> pd.DataFrame:
    """The rows of the summary's `variants` that leave one site out, with its name as `site`."""
    own = variants.assign(site=variants["transfer"].map(left_out_of))
    return own[own["site"] != ""]


def site_table(variants: pd.DataFrame) -> pd.DataFrame:
    """The summary's `sites`. A site that has no score, for lack of a class or a result, is left out."""
    kind = kind_of(variants["task"].iloc[0])
    score = kind.headline
    columns = [
        *(
            *KEY,
            "sites",
            *(name + end for name in kind.metrics for end in ENDS),
            "worst_site",
            f"worst_{score}",
        ),
        *("control", *(f"{score}_diff{end}" for end in ENDS), "sites_compared", "sites_gained"),
        *(f"worthwhile_{score}", "p"),
    ]
    scored = each_site(variants).dropna(subset=score).assign(transfer=LEAVE_ONE_OUT)
    rows = [
        dict(zip(KEY, key, strict=True)) | _over_sites(own, kind)
        for key, own in scored.groupby(KEY, sort=False)
        if len(own) > 1
    ]
    table = pd.DataFrame(rows, columns=columns).astype({"leaky": bool, "p": float})
    table["p_holm"] = holm(table["p"].to_numpy())
    return judged(table, "p_holm", kind, variants["seeds"].max())


def _over_sites(own: pd.DataFrame, kind: TaskKind) -> dict[str, Any]:
    score = kind.headline
    worst, gains = own.loc[(kind.sign * own[score]).idxmin()], own[f"{score}_diff"].dropna().to_numpy()
    row = {"sites": len(own), "worst_site": worst["site"], f"worst_{score}": worst[score]}
    for name in kind.metrics:
        interval = np.clip(over_sites(own[name].dropna().to_numpy())[:3], *kind.limits[name])
        row |= {name + end: value for end, value in zip(ENDS, interval, strict=True)}
    *gain, p = over_sites(gains)
    row |= {f"{score}_diff{end}": value for end, value in zip(ENDS, gain, strict=True)}
    gained = (kind.sign * gains > 0).sum() if len(gains) else np.nan
    return row | {
        "control": worst["control"],
        "sites_compared": len(gains) or np.nan,
        "sites_gained": gained,
        f"worthwhile_{score}": own[f"worthwhile_{score}"].mean(),
        "p": p,
    }
