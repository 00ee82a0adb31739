"""A run's results with their uncertainty: what summary.csv, the tables, the terminal and the page show."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from ad2a.evaluation.statistics import holm
from ad2a.report import leakage, over_settings, paper_results, tabulate
from ad2a.report.ensembles import Deciding, ensembles
from ad2a.report.groups import FoldGroup, groups_of, pairs_of
from ad2a.report.sites import site_table
from ad2a.report.verdicts import judged, when_named
from ad2a.runs.results import Results
from ad2a.study import Study
from ad2a.tasks import TaskKind, kind_of


@dataclass(frozen=True)
class Summary:
    """Every table starts with `task`, `transfer`, `split` and `leaky`, and has its columns even when empty.

    Metrics are fractions on the `test` role: means over seeds and folds, NaN where undefined. They are `auc`,
    `acc`, `bacc`, `sen` and `spe`, each with a 95% interval (`auc_low`, `auc_high`) and its spread over seeds
    (`auc_sd`). A comparison is paired and has these columns:

        auc_diff, auc_diff_low, auc_diff_high   and the same for `acc` and `bacc`
        p, p_holm   of the difference in AUC. Holm's family is the table's rows in one task × transfer × split
        p_holm_run  corrected over the whole run. A comparison has the same one in every table that holds it
        differs     p_holm_run < 0.05. Never true with one seed, where seed noise is unmeasured
        verdict     in the words of report.verdicts, or "". It also reads worthwhile_auc, the least gain worth having

    variants: summary.csv. A row for each variant of the study, from its selected configuration in each fold.
        variant, seeds, folds (those with a result; 0 if there is none yet), scans, people (labelled, in test)
        the metrics; majority (accuracy of the commonest class); source_auc; oracle_auc (optimistic)
        control (the variant without adaptation, or ""), and the comparison with it, as in `pairs`
        configurations (how many were tried in a fold); collapsed (share of trials that predict one class)
        combined (how many of them make the result: 1 unless `select` combines them)
        flat (share of trials that give every target scan the same scores)
        a column for each parameter, as in trials.csv (NaN if unused, or not the same in every fold)
        source_prevalence, target_prevalence (of the positive class); prevalence_shift (a flag, of any class)
        seed_noise_measured
        with a paper's preset: published_auc, _acc, _sen, _spe, and published_in (the credit, or "")
        ensemble_auc, ensemble_auc_low and so on: the metrics of `ensembles`
    ensembles: a row for each variant with results, for the one model that all its seeds make.
        variant, the metrics without `_sd` (intervals are over people alone), calibration_error
        members, calibration, threshold_rule, threshold (a mean over folds; NaN with more than two classes)
    configurations: a row for each variant and set of parameter values that is complete in some fold.
        variant, config (of its first fold), the parameters, selected (in any fold), seeds, folds, source_auc
        the metrics; control, and the comparison with the control of the same values, or else the selected one
    pairs: variant, other, and the comparison of variant minus other, for every pair with results.
        primary (when it was named, if `variant` is the primary one, and otherwise "")
    effects: effect (named for what differs, such as attention or a loss), formula, and the comparison.
    subgroups: variant, factor (domain, sex, age), level, scans, people, auc, auc_low, auc_high.
        Only factors with two or more levels among the test scans.
    leakage: a row for each variant with results.
        variant, train_acc, train_acc_sd, test_acc, test_acc_sd, test_acc_low, test_acc_high, majority
        held_out_role (where the scheme shows: `test` in `pooled`, else `val`), held_out_acc, and there:
        seen_share, repeat_last_label (NaN if nobody was seen), changed_people, changed_acc
        with the `leakage` preset: published_train_acc, published_test_acc and published_in
    confusion: variant, true, predicted (class names), scans (test scans; mean over seeds, sum over folds).

    Two tables are means over the settings of a split scheme, and are empty where it has only one:
    means: variant, settings (how many), the metrics.
    over_settings: variant, other, primary, settings, and the comparison, with p_holm over all its rows as the
        corrected p-value. With a primary variant, it has only that one's pairs.

    A regression's metrics are `mae`, `rmse`, `r2`, `r` and `slope`, and `mae` stands wherever `auc` or `acc` does
    above. It has differences in `mae` and `rmse`, `constant` for `majority`, and `source_mean` and `target_mean` for
    the prevalences. It has no calibration, threshold or confusion.
    """

    variants: pd.DataFrame
    ensembles: pd.DataFrame
    configurations: pd.DataFrame
    pairs: pd.DataFrame
    effects: pd.DataFrame
    subgroups: pd.DataFrame
    leakage: pd.DataFrame
    confusion: pd.DataFrame
    means: pd.DataFrame
    over_settings: pd.DataFrame

    @property
    def kind(self) -> TaskKind:
        return kind_of(self.variants["task"].iloc[0])

    @property
    def sites(self) -> pd.DataFrame:
        """Leave-one-out with sites as the unit: a row for each variant that has an AUC at two or more.

        variant, sites; each metric's mean with its interval; worst_site, worst_auc; control, auc_diff with its
        interval, sites_compared, sites_gained; p, p_holm (over this table's rows), differs, verdict
        """
        return site_table(self.variants)

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Those with rows for each setting."""
        return {name: own for name, own in vars(self).items() if name not in ("means", "over_settings")}


TABLES = {
    "variants": tabulate.variants,
    "configurations": tabulate.configurations,
    "pairs": tabulate.pairs,
    "effects": tabulate.effects,
    "subgroups": tabulate.subgroups,
    "leakage": leakage.leakage,
    "confusion": leakage.confusion,
}


def _judged(tables: dict[str, pd.DataFrame], study: Study) -> dict[str, pd.DataFrame]:
    """One verdict for each comparison of the run, in whichever tables it appears.

    The pairs that a study asks about are corrected among themselves, so that a large grid costs them no power.
    Any other pair, effect or configuration is corrected over all the run's comparisons.
    """
    corrected: dict[str, float] = {}
    for family in (
        [tables[name] for name in ("pairs", "effects", "configurations")],
        [asked(tables["pairs"], study)],
    ):
        p = {key: p for table in family for key, p in table[["question", "p"]].to_numpy()}
        corrected |= zip(p, holm(np.array(list(p.values()))), strict=True)

    def with_verdicts(table: pd.DataFrame) -> pd.DataFrame:
        table = table.assign(question=table["question"].map(corrected).astype(float))
        return judged(
            table.rename(columns={"question": "p_holm_run"}), "p_holm_run", study.kind, len(study.seeds)
        )

    return {name: with_verdicts(table) if "question" in table else table for name, table in tables.items()}


def asked(pairs: pd.DataFrame, study: Study) -> pd.DataFrame:
    """The pairs that a study asks about: those of its primary variant, or else all."""
    return pairs[pairs["variant"] == study.primary] if study.primary else pairs


def _over_settings(results: Results, groups: list[FoldGroup]) -> dict[str, pd.DataFrame]:
    study, parts = results.study, over_settings.averaged(groups)
    pairs = [pair for pair in pairs_of(results, study.variants) if study.primary in (None, pair[0])]
    differences = over_settings.difference_table(parts, pairs, len(study.seeds))
    differences.insert(list(differences).index("other") + 1, "primary", when_named(results.info))
    return {"means": over_settings.mean_table(parts), "over_settings": differences}


def _with_ensembles(variants: pd.DataFrame, ensembles: pd.DataFrame, kind: TaskKind) -> pd.DataFrame:
    key = ["task", "transfer", "split", "variant"]
    scores = ensembles.set_index(key)[[name + end for name in kind.metrics for end in ("", "_low", "_high")]]
    return variants.join(scores.add_prefix("ensemble_"), on=key)


def summarise(results: Results, deciding: Deciding | None = None) -> Summary:
    groups, deciding = groups_of(results), deciding or Deciding()
    deciding.check(results)
    tables = {name: tabulate.joined(groups, columns) for name, columns in TABLES.items()}
    tables = _judged(tables, results.study) | _over_settings(results, groups)
    tables["ensembles"] = tabulate.joined(groups, partial(ensembles, deciding=deciding))
    tables["variants"] = _with_ensembles(tables["variants"], tables["ensembles"], results.kind)
    for name in ("variants", "leakage"):
        tables[name] = paper_results.beside(tables[name], name, results.study)
    return Summary(**tables)
