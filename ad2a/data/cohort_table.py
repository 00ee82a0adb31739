"""Who is in a manifest, in the form of a paper's Table 1."""

import pandas as pd

from ad2a.data.numerals import read_numbers

MEASURES = ("age", "education", "mmse")
UNLABELLED = "(no label)"


def cohort_table(manifest: pd.DataFrame) -> pd.DataFrame:
    """One row per domain and label: `subjects`, `scans` and, where known, `sex` and `MEASURES` as text.

    A person counts once under each label that they have, as they were at their first scan with it.
    """
    scans = manifest.sort_values("visit_order", kind="stable", ignore_index=True)
    scans["label"] = scans["label"].replace("", UNLABELLED)
    for name in scans.columns.intersection(MEASURES).drop("age"):
        scans[name] = read_numbers(scans.astype({name: str}).fillna({name: ""}), [name])[0][:, 0]
    measures = [name for name in MEASURES if name in scans and scans[name].notna().any()]
    rows = []
    for (domain, label), group in scans.groupby(["domain", "label"]):
        people = group.drop_duplicates("subject")
        row = {"domain": domain, "label": label, "subjects": len(people), "scans": len(group)}
        if (scans["sex"] != "").any():
            row["sex"] = f"{(people['sex'] == 'F').sum()} F / {(people['sex'] == 'M').sum()} M"
        rows.append(row | {name: _spread(people[name].dropna()) for name in measures})
    return pd.DataFrame(rows)


def _spread(values: pd.Series) -> str:
    if len(values) < 2:
        return "".join(f"{value:.1f}" for value in values)
    return f"{values.mean():.1f} ± {values.std():.1f}"
