"""The table of parameters: every value that shapes a trial, and that a study may set, search or ablate.

The study's schema, the sampler, names, result columns and axes derive from it. A loss's weight comes from the
table of losses, and an option from the variant that has it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError

from ad2a.models.losses import LOSSES, loss_entry
from ad2a.models.variants import Variant
from ad2a.study_values import (
    Count,
    Positive,
    Range,
    Share,
    Some,
    Space,
    Value,
    Weight,
    Whole,
    WholeRange,
    listed,
    one_of,
)


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: Any  # its type, with its bounds
    default: Any
    label: str  # in figures and tables
    applies: Callable[[Variant], bool] = lambda variant: variant.is_network
    home: Literal["train", "model", "target", ""] = "train"  # the study's table that sets it, if any
    key: str = ""  # in that table, if that is not its name
    # The first stage that it affects. Training code finds it in `Recipe.values` or `Adaptation.values`, unless
    # it is `planned`, which means that trials.plan turns it into something else.
    affects: Literal["pretraining", "adaptation", "planned"] = "planned"
    grid: tuple[Any, ...] = ()  # what a search tries, unless the study says
    # Whether a trial's name has it even at the study's own value. A new parameter must leave this off.
    always_named: bool = False
    condition: bool = False  # it says how much data there is, so it is ablated and never chosen
    listed_only: bool = False  # each value needs a store of its own, so it takes no range
    as_written: bool = False  # otherwise, a trial records a whole number as a float
    meaning: str = ""  # for the report: "In AD2A: ..."

    @property
    def is_whole(self) -> bool:
        return type(self.default) is int

    def recorded(self, value: Any) -> Any:
        return float(value) if type(value) is int and not self.as_written else value

    def typed(self, value: Any) -> Any:
        """A recorded value, as training takes it."""
        return int(value) if self.is_whole and not self.as_written else value

    def space(self, given: Any) -> Space:
        """From one value, a list or a range. Raises pydantic's ValidationError, or a ValueError."""
        if isinstance(given, dict | Range):
            return self._range(dict(given))
        if isinstance(self.default, tuple) and not (isinstance(given, list | tuple) and _nested(given)):
            given = [given]  # one list, and not a list of values
        return tuple(map(self.recorded, _adapter(Some[self.kind]).validate_python(given)))  # type: ignore[name-defined]

    def _range(self, given: dict[str, Any]) -> Range:
        if type(self.default) not in (int, float):
            raise ValueError("it is no number, so it takes a list of values and not a range")
        if self.listed_only:
            raise ValueError("the scans are stored once for each value, so it takes a list and not a range")
        # An option whose default is written as 1 may well be meant to take 0.5.
        ends = [given.get("low"), given.get("high")]
        whole = self.is_whole and not (self.as_written and float in map(type, ends))
        space = (WholeRange if whole else Range).model_validate(given)
        for end, word in ((space.low, "low"), (space.high, "high")):
            try:
                _adapter(self.kind).validate_python(int(end) if whole else end)
            except ValidationError as error:
                rule = error.errors()[0]["msg"].removeprefix("Input ")
                raise ValueError(f"cannot be as {word} as {end:g}: it {rule}") from None
        return space


def _nested(values: Any) -> bool:
    return bool(values) and all(isinstance(value, list | tuple | bool) for value in values)


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _adapting(variant: Variant) -> bool:
    return variant.is_network and (variant.adapts or variant.generalises)


def _every(_: Variant) -> bool:
    return True


Channels = Annotated[tuple[Count, ...], Field(min_length=1, max_length=8)]
Threshold = Annotated[str, one_of(("0.5", "youden")), BeforeValidator(str)]
Precision = Annotated[str, one_of(("auto", "float32", "bfloat16"))]
NO_WEIGHTS = "none"
AUGMENTATIONS = ("flip", "shift", "affine", "gamma", "bias", "blur", "noise")
USUAL_AUGMENTATIONS = ("flip", "shift", "gamma", "bias", "blur", "noise")  # what `augment = true` means
Augmentations = Annotated[
    tuple[Annotated[str, one_of(AUGMENTATIONS)], ...],
    BeforeValidator(lambda given: USUAL_AUGMENTATIONS * given if isinstance(given, bool) else listed(given)),
    AfterValidator(lambda names: tuple(name for name in AUGMENTATIONS if name in names)),
]
# A recipe replaces the defaults of some parameters. Those in the table below are the paper's.
RECIPES: dict[str, dict[str, Any]] = {
    "paper": {},
    "tuned": {
        "batch_size": 8,
        "learning_rate": 2e-3,
        "schedule": "cosine",
        "augment": USUAL_AUGMENTATIONS,
        "average": 0.5,
        "head": "pooled",
        "remove_shading": 20.0,
    },
}
DEFAULT_RECIPE = "tuned"


def _named(*names: str) -> Any:
    return Annotated[str, one_of(names)]


_TABLE = [
    Parameter(
        "learning_rate",
        Positive,
        1e-4,
        "learning rate",
        always_named=True,
        meaning="the size of the optimiser’s steps",
    ),
    Parameter(
        "weight_decay",
        Weight,
        0.0,
        "weight decay",
        always_named=True,
        meaning="how strongly the weights are pulled towards 0",
    ),
    Parameter(
        "dropout",
        Share,
        0.5,
        "dropout",
        lambda v: v.is_network and v.network.has_dropout,
        always_named=True,
        meaning="the share of the head’s units that are switched off at each training step",
    ),
    Parameter(
        "C",
        Positive,
        1.0,
        "C",
        lambda v: not v.is_network,
        "",
        always_named=True,
        meaning="the inverse strength of the penalty on the coefficients, so a smaller C gives a simpler model",
    ),
    Parameter(
        "dimensions",
        Count,
        20,
        "dimensions",
        lambda v: "dimensions" in v.further,
        "",
        always_named=True,
        meaning="the size of the subspace that the features are mapped to",
    ),
    Parameter(
        "target_scans",
        Whole,
        0,
        "target scans",
        lambda v: v.adapts,
        "target",
        "scans",
        always_named=True,
        condition=True,
        meaning="how many unlabelled target scans adaptation sees",
    ),
    Parameter(
        "finetune",
        Share,
        0.0,
        "fine-tuning share",
        home="target",
        always_named=True,
        condition=True,
        meaning="the share of target people whose labels are trained on, and who are then not tested",
    ),
    Parameter(
        "recipe",
        _named(*RECIPES),
        DEFAULT_RECIPE,
        "recipe",
        meaning="a set of defaults for training, the paper’s or a tuned one",
    ),
    Parameter(
        "optimiser",
        _named("adam", "adamw", "sgd"),
        "adam",
        "optimiser",
        affects="pretraining",
        meaning="the rule that turns gradients into steps",
    ),
    Parameter(
        "schedule",
        _named("constant", "cosine"),
        "constant",
        "schedule",
        affects="pretraining",
        meaning="how the learning rate changes over the epochs",
    ),
    Parameter(
        "augment",
        Augmentations,
        (),
        "augmentation",
        affects="pretraining",
        meaning="the random changes that are made to training scans",
    ),
    Parameter(
        "average",
        Share,
        0.0,
        "share of epochs averaged",
        affects="pretraining",
        meaning="the last share of the epochs, over which the weights are averaged",
    ),
    Parameter(
        "head",
        _named("dense", "linear", "pooled"),
        "dense",
        "head",
        lambda v: v.is_network and not v.network.gives_features,
        "model",
        meaning="the layers that turn the network’s last map into a prediction",
    ),
    Parameter(
        "remove_shading",
        Weight,
        0.0,
        "shading removed beyond (mm)",
        home="model",
        meaning="the width of the blur that each scan is divided by, to remove slow changes of brightness (0 is none)",
    ),
    Parameter(
        "epochs", Count, 100, "epochs", meaning="the passes over the training scans, pretraining included"
    ),
    Parameter(
        "pretrain_epochs",
        Whole,
        30,
        "pretraining epochs",
        lambda v: _adapting(v) and not v.source_free,
        meaning="the first epochs, on the source alone",
    ),
    Parameter("batch_size", Count, 2, "batch size", meaning="the scans of each domain in one training step"),
    Parameter(
        "adapt_batch_size",
        Whole,
        0,
        "batch size in adaptation",
        _adapting,
        meaning="the scans of each domain in one step of adaptation (0 is the usual number)",
    ),
    Parameter(
        "adapt_epochs",
        Count,
        10,
        "epochs without the source",
        lambda v: v.source_free,
        meaning="the epochs of adaptation on the target alone",
    ),
    Parameter(
        "adapt_rate",
        Weight,
        0.0,
        "learning rate in adaptation",
        _adapting,
        affects="adaptation",
        meaning="the size of the optimiser’s steps while adapting (0 is the learning rate)",
    ),
    Parameter(
        "sources",
        _named("merged", "separate"),
        "merged",
        "source domains",
        lambda v: v.is_network and v.adapts and not v.source_free,
        meaning="whether adaptation takes several source domains as one, or keeps them apart",
    ),
    Parameter(
        "finetune_epochs",
        Count,
        10,
        "fine-tuning epochs",
        home="target",
        meaning="the epochs of training on labelled target people",
    ),
    Parameter(
        "patience",
        Whole,
        0,
        "patience",
        lambda v: v.is_network and (v.source_free or not v.adapts),
        meaning="the epochs without a lower validation loss after which training stops (0 is never)",
    ),
    Parameter(
        "class_weights",
        bool,
        False,
        "class weights",
        _every,
        meaning="whether rarer classes weigh more in training",
    ),
    Parameter(
        "threshold",
        Threshold,
        "0.5",
        "threshold",
        _every,
        meaning="where a probability becomes a class, at 0.5 or at Youden’s best point on validation scans",
    ),
    Parameter(
        "precision", Precision, "auto", "precision", meaning="the type of number that training computes in"
    ),
    Parameter(
        "channels",
        Channels,
        (8, 16, 32, 64, 128),
        "channels",
        lambda v: v.is_network and "channels" in v.network.takes,
        "model",
        meaning="the width of each stage of the encoder",
    ),
    Parameter(
        "crop",
        Literal[True, False, "tight"],
        True,
        "crop",
        home="model",
        meaning="whether the scans’ empty border is cut off",
    ),
    Parameter(
        "resolution",
        Weight,
        0.0,
        "resolution (mm)",
        lambda v: v.reads in ("volumes", "voxels"),
        "model",
        listed_only=True,
        meaning="the size of the voxels that are trained on (0 is the files’ own)",
    ),
    # A trial records a file's name, and the study its path.
    Parameter(
        "weights",
        Annotated[
            str, BeforeValidator(lambda path: Path(path).name if isinstance(path, str | Path) else path)
        ],
        "",
        "starting weights",
        lambda v: v.has_weights,
        "",
        meaning="the file of weights that training starts from",
    ),
]
PARAMETERS = {parameter.name: parameter for parameter in _TABLE}


def recipe_value(recipe: str, name: str) -> Any:
    return RECIPES[recipe].get(name, PARAMETERS[name].default)


def weight_parameter(name: str) -> Parameter:
    """A built-in loss gives its weight's name a default and a grid. Any other weight is 1."""
    weight = Parameter(name, Weight, 1.0, name, lambda variant: name in variant.losses, "", always_named=True)
    if usual := next((entry for entry in LOSSES.values() if entry.weight == name), None):
        return replace(weight, default=usual.default, grid=usual.grid, label=usual.symbol or name)
    return weight


@cache
def _weight_of(name: str, loss: str) -> Parameter:
    meaning = f"how strongly training uses {loss_entry(loss).description}"
    return replace(weight_parameter(name), meaning=meaning)


def parameters_of(variant: Variant) -> dict[str, Parameter]:
    """Any other is not sampled for the variant, and is empty in its results."""
    usual = [entry.weight for entry in LOSSES.values()]
    weights = sorted(variant.losses, key=lambda name: usual.index(name) if name in usual else len(usual))
    own = {name: _weight_of(name, variant.losses[name]) for name in weights}
    own |= {name: parameter for name, parameter in PARAMETERS.items() if parameter.applies(variant)}
    positive = {name for loss in variant.losses.values() for name in loss_entry(loss).positive}
    for name, default in variant.all_options.items():
        kind, written = Positive if name in positive else Value, name in variant.written_options
        meaning = f"an option of {'the network' if name in variant.options_of() else 'a loss'}"
        own.setdefault(
            name,
            Parameter(
                name, kind, default, name, home="", always_named=written, as_written=True, meaning=meaning
            ),
        )
    return own | {name: replace(own[name], grid=grid) for name, grid in variant.grids.items()}


def shown(value: Any, digits: int = 6) -> str:
    """A parameter's value in words."""
    if isinstance(value, tuple):
        return f"[{', '.join(map(shown, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def written_values(values: Mapping[str, Any], digits: int = 6) -> str:
    return " ".join(f"{name}={shown(value, digits)}" for name, value in values.items())


def store_name(values: Mapping[str, Any]) -> str:
    """Tells apart the volume stores of a run whose trials differ in `crop` or `resolution`."""
    resolution = values.get("resolution")
    return shown(values["crop"]) + (f" at {resolution!r} mm" if resolution else "")
