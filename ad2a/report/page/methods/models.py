"""Methods: what each variant is, and what it read."""

from collections.abc import Iterator

from ad2a.data.frame import Frame, Scaling
from ad2a.models.losses import loss_entry
from ad2a.models.variants import ATTENTION, STATISTICS, Variant
from ad2a.own_code.references import Reference, is_own
from ad2a.report.page.methods.completed import Completed
from ad2a.report.page.words import count, listed
from ad2a.study_parameters import NO_WEIGHTS, weight_parameter

MOST_NAMED = 12  # columns of a feature table
READS = {"features": "a table of measures of each scan", "covariates": "only facts such as age and sex"}
TRAINED = {
    "all": "",
    "encoder": " only its encoder",
    "norm": " only the scales and shifts of its norm layers",
}


def models(done: Completed) -> Iterator[str]:
    families = {variant.name: _filled(done, variant, variant.family) for variant in done.variants}
    for family in dict.fromkeys(families.values()):
        members = [variant for variant in done.variants if families[variant.name] == family]
        if family:
            yield f"{_names(members)} used {family}."
        for variant in members:
            yield from _definition(done, variant)
    for describe in dict.fromkeys(INPUTS.values()):
        if readers := [variant for variant in done.variants if INPUTS[variant.reads] is describe]:
            yield f"{_names(readers)} read {describe(done, readers)}."
            if describe is _volumes and (frame := done.results.info.frame):
                yield from _scaling(frame.scaling)
    if done.study.covariates and done.networks:
        yield (
            f"Beside the image, the first layer of each network’s head read {listed(done.study.covariates)}, "
            "standardised by the training scans, whose mean also stood in for a missing value."
        )
    if others := [variant for variant in done.variants if not variant.is_network]:
        yield (
            f"For {_names(others)}, each feature was standardised by the training scans, a missing value took "
            "their mean, and constant features were dropped."
        )


def described(done: Completed, variant: Variant) -> str:
    """One variant by itself, for the glossary."""
    family = _filled(done, variant, variant.family)
    first, *rest = _definition(done, variant)
    sentences = ["It" + first.removeprefix(variant.name), *rest]
    if family:
        read = f", on {READS[variant.reads]}" if variant.reads in READS else ""
        sentences.insert(0, f"{family[0].upper()}{family[1:]}{read}.")
    return " ".join(sentences)


def _names(variants: list[Variant]) -> str:
    return listed(variant.name for variant in variants)


def _definition(done: Completed, variant: Variant) -> Iterator[str]:
    """A built-in variant's own sentence, or else one from the tables of networks and losses."""
    if variant.definition and not variant.from_study:
        yield f"{variant.name} {_filled(done, variant, variant.definition)}."
        return
    attention = f", with {ATTENTION}" * variant.attention
    yield f"{variant.name} used {_network(done, variant)}{attention}, and {_adaptation(variant)}."
    if description := " ".join(variant.definition.split()).rstrip("."):
        yield f"The study describes it as “{description}”."


def _network(done: Completed, variant: Variant) -> str:
    if is_own(variant.model):
        text = f"the authors’ own network {Reference.parse(variant.model).name}"
    else:
        text = _filled(done, variant, variant.network.description)
    return text + f", starting from {_weights(done, variant)}" * variant.has_weights


def _adaptation(variant: Variant) -> str:
    if not variant.losses:
        return "did not adapt"
    means = [
        f"{loss_entry(loss).description} ({_weight_name(weight)})" for weight, loss in variant.losses.items()
    ]
    if variant.generalises:
        return f"trained with {listed(means)}, where a second source domain stood in for the target"
    means.append(f"{STATISTICS}, if it has such layers" if is_own(variant.model) else STATISTICS)
    return (
        f"adapted{TRAINED[variant.trains]}{' without the source' * variant.source_free} with {listed(means)}"
    )


def _weight_name(weight: str) -> str:
    label = weight_parameter(weight).label
    return label if "weight" in label else f"weight {label}"


def _filled(done: Completed, variant: Variant, text: str) -> str:
    if "{stages}" in text:
        stages = [
            f"{count(len(channels), 'stage')} with {listed(map(str, channels))} channels"
            for channels in done.taken(variant, "channels") or [done.study.values(variant)["channels"]]
        ]
        text = text.replace("{stages}", listed(stages, "or"))
    text = text.replace("{baseline}", done.results.kind.baseline_words)
    return text.replace("{weights}", _weights(done, variant))


def _weights(done: Completed, variant: Variant) -> str:
    supplied = "pretrained weights that the study supplied"
    usual = supplied if done.study.model.weights else "ImageNet weights"
    kinds = [
        {"": usual, NO_WEIGHTS: "random weights"}.get(name, supplied)
        for name in done.taken(variant, "weights")
    ]
    return listed(dict.fromkeys(kinds or [usual]), "or")


def _volumes(done: Completed, readers: list[Variant]) -> str:
    info = done.results.info
    if not info.frame:
        return "the scans"
    frames = [
        info.frame_of(done.results.values(config))
        for variant in readers
        for config in done.of(variant)["config"]
    ]
    return listed(map(_scans, dict.fromkeys(frames)), "or")


def _scans(frame: Frame) -> str:
    spacing = [f"{size:.3g}" for size in frame.network_grid.spacing]
    size = " × ".join(spacing if len(set(spacing)) > 1 else spacing[:1])
    cropped = "cropped by one box to" if frame.shape != frame.network_grid.shape else "of"
    voxels = f"{' × '.join(map(str, frame.shape))} voxels of {size} mm"
    return f"scans {'averaged onto a coarser grid, ' * bool(frame.resolution)}{cropped} {voxels}"


def _scaling(scaling: Scaling) -> Iterator[str]:
    steps = ["was masked with the brain of the MNI152 template"] * scaling.masks
    steps += ["had any stray voxels outside the brain removed and any far outliers clipped"] * scaling.robust
    yield f"Each scan {', '.join(steps)}{', and ' * bool(steps)}was z-scored over its non-zero voxels."
    if scaling.mask == "own":
        yield "The scans came skull-stripped."


def _features(done: Completed, _: list[Variant]) -> str:
    # A matrix's name ends with its number of columns.
    width = done.results.info.matrices.get("features", "").rpartition("-")[2]
    number = f"{int(width):,} " if width.isdigit() else ""
    if done.study.atlas:
        return f"{number}ROI features, each the sum of an image’s values over one region of an atlas"
    named = done.study.feature_columns or ()
    columns = f" (the columns {listed(named)})" if 0 < len(named) <= MOST_NAMED else ""
    return f"{number}features from a table that the study supplied{columns}"


def _covariates(done: Completed, readers: list[Variant]) -> str:
    known = {"age": done.scans["age"].notna().any(), "sex": done.scans["sex"].isin(["F", "M"]).any()}
    known["age"] &= set(done.study.regressed) != {"age"}
    names = list(done.study.covariates) or [
        name + " (unless it was the target)" * (name in done.study.regressed)
        for name, present in known.items()
        if present
    ]
    records = done.results.records
    configs = [config for variant in readers for config in done.of(variant)["config"]]
    pooled = {records[done.run.trials_of[config][0]].setting.pooled for config in configs}
    if True in pooled:
        names.append("domain (only with domains pooled)" if False in pooled else "domain")
    return listed(names) if names else "age and sex, which none of these scans had"


INPUTS = {"volumes": _volumes, "voxels": _volumes, "features": _features, "covariates": _covariates}
