"""The methods text against what small real runs did."""

import re

import optuna
import pandas as pd
import pytest
from rich.console import Console

from ablations.grid import ablation
from ad2a import __version__
from ad2a.data.frame import Scaling
from ad2a.data.schemes import SCHEMES
from ad2a.data.synth import synthesise
from ad2a.models.variants import VARIANTS
from ad2a.report.decisions import decisions
from ad2a.report.page.methods import methods
from ad2a.report.page.methods.data import RULES
from ad2a.report.page.run import Run
from ad2a.report.summary import summarise
from ad2a.report.terminal import print_summary
from ad2a.runs.results import Results
from ad2a.trials.worker import perform
from search.driver import search
from tests.helpers import planted, runs
from tests.helpers.fake_runs import fake_run

RANGE = {"low": 0.01, "high": 100.0, "log": True}


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return synthesise(tmp_path_factory.mktemp("methods") / "cohort", subjects=24, resolution=16, visits=2)


@pytest.fixture
def ran(manifest, tmp_path):
    """Runs a study, of LR on an atlas unless told."""

    def run(command=search, out="run", work=perform, table=manifest, **keys):
        keys = {"variants": ["LR"], "atlas": str(manifest.with_name("atlas.nii.gz"))} | keys
        return runs.serially(command(runs.study(table, **keys)), tmp_path / out, work=work)

    return run


def section(results):
    results = Results(results.folder.path)
    return methods(Run(results, summarise(results)))


def says(results, *parts, but_not=()):
    text = section(results)["text"]
    assert [part for part in parts if part not in text] == [], text
    assert [part for part in (*but_not, "{", "nan", "None") if part in text] == [], text
    return text


def test_only_scans_that_a_task_and_transfer_used_are_counted(ran, manifest, tmp_path):
    def change(table):
        table.loc[table["subject"] == table["subject"].iloc[-1], ["domain", "label"]] = "site-B", ""
        shared = table.query("domain == 'site-B' and label == 'CN'")["subject"].iloc[0]
        rows = table["subject"] == shared
        table.loc[rows, "visit"] = [f"m{90 + n}" for n in range(rows.sum())]
        table.loc[rows, "subject"] = table.query("domain == 'site-A' and label == 'CN'")["subject"].iloc[0]

    path = runs.edited(manifest, tmp_path / "edited.csv", change)
    table, results = pd.read_csv(path, keep_default_na=False), ran(table=path)
    own = table.query("label in ['AD', 'CN', '']")
    source = own.query("domain == 'site-A'")
    target = own[(own["domain"] == "site-B") & ~own["subject"].isin(source["subject"])]
    used = pd.concat([source, target])
    people, unlabelled = used["subject"].nunique(), (target["label"] == "").sum()
    says(
        results,
        f"We used {len(used)} scans of {people} people from site-A and site-B.",
        f"left out {len(table) - len(used)} of the manifest’s {len(table)} scans",
        f"with them {table['subject'].nunique() - people} people",
        "the scans of 1 person also found in the source",
        f"The test set had {len(target)} scans of {target['subject'].nunique()} people.",
        f"{unlabelled} test scan{'s' * int(unlabelled > 1)} had no label",
        but_not=["site-C", "pooled"],
    )
    cohort = section(results)["cohort"]
    assert cohort["scans"].sum() == len(used) and set(cohort["label"]) == {"AD", "CN", "unlabelled"}


def test_each_scheme_has_its_own_rule_shares_and_leak(ran):
    results = ran(splits=list(SCHEMES), transfers=["site-A -> site-B", "pooled"])
    paragraph = says(results).split("\n")[0]
    _, *parts = paragraph.split("The split by ")
    audit = results.audit.set_index(["split", "transfer"])
    assert RULES.keys() == SCHEMES.keys()
    for name, part in zip(SCHEMES, parts, strict=True):
        between, pooled = audit.loc[name, "site-A -> site-B"], audit.loc[name, "pooled"]
        assert part.startswith(f"{name} {RULES[name].format(stratum='class')}.")
        assert f"{between['val'] / (between['val'] + between['train']):.0%} of the source scans" in part
        assert f"{pooled['test'] / pooled[['train', 'val', 'test']].sum():.0%} of the pooled scans" in part
        assert (f"{pooled['seen_share']:.0%} of the pooled test scans" in part) == SCHEMES[name].leaks


@pytest.mark.parametrize(
    ("scheme", "words"), [("patient", "drawn anew for each"), ("visit", "the same for every")]
)
def test_validation_is_said_to_be_redrawn_only_where_it_was(ran, scheme, words):
    says(ran(splits=[scheme], seeds=[0, 1]), f"for validation, {words} seed")


def test_roi_baselines_have_their_input_and_classifier(ran, manifest, tmp_path):
    results = ran(variants=["LR", "SA", "Covariates"], transfers=["pooled"], folds=2)
    says(
        results,
        "LR, SA and Covariates used logistic regression with an L2 penalty",
        "ROI features, each the sum",
        "Covariates read age, sex and domain.",
        "C was 1; dimensions was 20",
        "each of 2 folds",
        "SA adapted to the test scans",
        but_not=["Adam", "epoch", "voxels", "torch", "random start-up", "pruned"],
    )
    path = runs.edited(manifest, tmp_path / "ageless.csv", lambda table: table.drop(columns="age"))
    table = pd.read_csv(path)[["subject", "visit"]]
    table.assign(a=table.index % 7, b=table.index % 5, c=table.index % 3).to_csv(
        tmp_path / "f.csv", index=False
    )
    keys = {"variants": ["LR", "Covariates"], "atlas": None, "features": str(tmp_path / "f.csv")}
    says(ran(out="table", table=path, **keys), "LR read 3 features from a table", "Covariates read sex.")
    named = ran(out="named", table=path, feature_columns=["a", "c"], **keys)
    says(named, "2 features from a table that the study supplied (the columns a and c)")


@pytest.mark.parametrize(
    ("scaling", "steps"),
    [
        (Scaling(), []),
        (Scaling(robust=True, mask="none"), ["clipped"]),
        (Scaling(robust=True, mask="own"), ["clipped", "skull-stripped"]),
        (Scaling(robust=True, mask="template"), ["clipped", "MNI152"]),
    ],
)
def test_the_scaling_is_the_one_that_the_run_recorded(tmp_path, scaling, steps):
    results = Results(fake_run(tmp_path, variants=["ADN"]))
    frame = results.info.frame.model_copy(update={"scaling": scaling})
    results.folder.write_info(results.info.model_copy(update={"frame": frame}))
    others = {"clipped", "skull-stripped", "MNI152"}.difference(steps)
    says(results, "20 × 24 × 20 voxels of 8 mm", "z-scored over its non-zero voxels", *steps, but_not=others)


def test_every_variant_is_defined_and_no_other(tmp_path):
    text = says(
        Results(fake_run(tmp_path / "all", variants=list(VARIANTS), transfers=["A + B -> C"], points=1)),
        "from ImageNet weights",
    )
    for name, variant in VARIANTS.items():
        assert variant.definition and f"{name} {variant.definition.split('{')[0]}" in text
    alone = Results(
        fake_run(tmp_path / "one", variants=["ResNet18-2D"], model={"weights": "own.safetensors"})
    )
    says(
        alone, "weights that the study supplied", but_not=["ImageNet", "AD²A", "logistic", "own.safetensors"]
    )


@pytest.fixture
def modelled(monkeypatch):
    """The points that TPE's model proposed."""
    points, sample = [], optuna.samplers.TPESampler._sample

    def spy(*arguments):
        points.append(sample(*arguments))
        return points[-1]

    monkeypatch.setattr(optuna.samplers.TPESampler, "_sample", spy)
    return points


def test_tpe_is_named_only_where_it_chose_a_point(ran, modelled):
    results = ran(search={"C": RANGE, "trials": 6})
    assert not modelled
    says(
        results, "1 came from the default values and 5 from random start-up draws", but_not=["Parzen", "TPE"]
    )
    results = ran(search={"C": RANGE, "trials": 20})
    assert len(modelled) == 14
    results.folder.journal.unlink()
    says(results, "5 from random start-up draws and 14 from a tree-structured")
    for record in results.records.values():  # as earlier releases wrote them
        results.folder.write_trial(record.model_copy(update={"turn": None}))
    results = Results(results.folder.path)
    says(results, "5 from random start-up draws and 14 from either start-up draws or TPE (the run does not")


@pytest.mark.parametrize(("sampler", "words"), [("random", "random sampling"), ("grid", "the grid")])
def test_other_samplers_are_named(ran, sampler, words):
    results = ran(search={"C": [0.1, 0.5, 2.0], "sampler": sampler})
    says(
        results, f"3 came from {words}", "C took the values 0.1, 0.5 and 2", but_not=["TPE", "default values"]
    )


def test_pruning_is_reported_only_where_it_happened(ran):
    results = ran(variants=["AD2A-S"], search={"trials": 4, "objective": "source_loss"})
    pruned = results.trials.query("state == 'pruned'")
    first = pruned["epochs"].min()
    says(
        results,
        f"Successive halving on source validation loss pruned {len(pruned)} configuration",
        f"after {first} ",
    )
    says(ran(out="one", variants=["AD2A-S"], search={"trials": 1}), "β was 0.1", but_not=["halving", "prun"])


def test_early_stopping_fine_tuning_and_target_sets_are_those_of_the_jobs(ran):
    stages = {}

    def watched(job, site):
        stages[job.work.key] = job.work
        return perform(job, site)

    target = {"holdout": 0.5, "finetune_epochs": 1, "labelled": 0.4}
    keys = {"train": {"patience": 1}, "ablate": {"finetune": [0, 0.15], "target_scans": [4]}}
    results = ran(ablation, work=watched, variants=["ADN", "AdaBN"], target=target, **keys)
    last = {stage.kind: stage for stage in stages.values()}
    epochs = len(results.stage(last["source"].key).epochs)
    split = next(iter(results.splits.values()))

    def people(rows):
        return results.cohort["person"].iloc[rows].nunique()

    assert people(last["finetune"].train.rows) < people(split.rows("target_val"))
    says(
        results,
        "ADN trained for up to 5 epochs",
        "AdaBN trained for 5 epochs",
        f"ended 2 of 2 trials early, after {epochs} epochs" if epochs < 5 else "ended no trial early",
        f"AdaBN adapted to at most {len(last['adapt'].target.rows)} of the scans that were set aside",
        "some configurations were then fine-tuned for 1 epoch",
        f"on the labelled scans of {people(last['finetune'].train.rows)} target",
        f"{people(split.rows('target_val'))} other target people were set aside with their labels",
        f"{people(split.rows('adapt'))} other target people were set aside as unlabelled data",
        "compared at the least fine-tuning that",
        "set aside served fine-tuning.",
        but_not=["adapted to the test scans", "most unlabelled"],
    )


def test_labels_that_were_set_aside_are_said_to_serve_only_where_they_did(ran):
    target, space = {"labelled": 0.5}, {"C": [0.1, 1.0]}
    says(ran(target=target, search=space), "served neither training nor selection")
    results = ran(target=target, search=space | {"select": "target_val_auc"})
    says(results, "among 2 complete ones by AUC on labelled target people", "set aside served selection.")


def test_an_ablation_from_a_search_claims_no_selection_of_its_own(ran):
    space = {"C": [0.1, 1.0, 10.0]}
    searched = ran(search=space)
    results = ran(lambda study: ablation(study, searched.folder.path), "from", search=space)
    says(results, "an earlier search had tuned, including C", "nothing to select", but_not=["selected among"])
    says(ran(ablation, "grid", search=space), "selected among 3", but_not=["earlier search", "start-up"])


@pytest.mark.parametrize(
    ("source", "flat", "reason", "words"),
    [
        (
            [(0.9, 0.5), (0.8, 0.5)],
            [1],
            "selector",
            "by source validation AUC, as a mean over seeds. Test labels",
        ),
        ([(0.9, 0.5), (0.8, 0.5)], [0], "flatness", "scored at least as well was passed over"),
        ([(0.9, 0.5), (0.8, 0.5)], [0, 1], "selector", "over seeds. Test labels"),
        ([(0.9, 0.5), (0.9, 0.6)], [], "tie-break", "were tied, and the loss on the same scans decided"),
        ([(0.9, 0.5), (0.9, 0.5)], [], "nothing", "the pick among them was arbitrary"),
    ],
)
def test_the_selection_rule_is_the_one_that_decided(tmp_path, source, flat, reason, words):
    points = {"AD2A": [{"alpha": 0.0}, {"alpha": 1.0}]}
    results = planted.plant(tmp_path, planted.cohort(people=12), points=points, variants=["AD2A"])
    for trial, record in results.records.items():
        scores, at = results.scores[trial], int(record.parameters["alpha"])
        scores.scores[0] |= dict(zip(("source_auc", "source_loss"), source[at], strict=True))
        if at in flat:
            scores.probabilities["test", 0] = 0 * scores.probabilities["test", 0] + 0.5
        results.folder.write_scores(trial, scores)
    results, console = Results(tmp_path), Console(record=True, width=200)
    assert [choice.decided_by for choice in decisions(results)] == [reason]
    says(results, words)
    print_summary(results, summarise(results), console)
    assert ("passed over" in console.export_text()) == (reason == "flatness")


def test_an_unfinished_run_describes_only_what_has_a_result(manifest, tmp_path):
    keys = {"variants": ["Covariates", "ADN"], "transfers": ["site-A -> site-B", "site-A -> site-C"]}
    queue, site = runs.open_queue(ablation(runs.study(manifest, **keys)), tmp_path / "run")
    empty = section(Results(site.run))
    assert empty["text"].startswith("No configuration is complete") and empty["cohort"].empty
    while (job := queue.next_job()) and hasattr(job.work, "recipe"):
        pass  # the network's jobs stay with their workers
    queue.finish(job, perform(job, site))
    text = says(
        Results(site.run),
        "The run has not finished",
        "No configuration of ADN is complete.",
        "no result for 1 of the study’s 2 settings",
        "whose settings have no result",
        but_not=["Adam", "encoder"],
    )
    assert len(set(re.findall("site-[BC]", text))) == 1


def test_the_versions_of_every_start_are_cited(ran):
    results = ran()
    first, later = {"ad2a": "0.1.0", "ray": "2.0"}, [{"ad2a": "0.1.0", "ray": "2.1"}]
    results.folder.write_info(results.info.model_copy(update={"versions": first, "later_versions": later}))
    says(
        results,
        "The software was ad2a 0.1.0 and ray 2.0. Further results came from ray 2.1.",
        f"Selection and statistics were computed by ad2a {__version__}.",
    )


def test_the_options_of_training_are_those_that_ran(ran):
    train = {"recipe": "tuned", "optimiser": "sgd", "augment": ["flip", "noise"], "epochs": 2}
    said = [
        "Nesterov",
        "cosine decay",
        "last 50%",
        "left-right flips and noise.",
        "mean of each channel",
        "σ = 20",
    ]
    says(ran(variants=["ADN"], train=train), *said, but_not=["Adam", "hidden"])
    paper = ran(out="paper", variants=["ADN"], train={"recipe": "paper", "epochs": 2})
    says(paper, "with Adam", "two hidden dense layers", but_not=said)
