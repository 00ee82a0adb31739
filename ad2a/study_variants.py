"""`[variant.NAME]`: a variant that a study defines from a network and losses, built-in or its own."""

import math
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ad2a.errors import suggest
from ad2a.models.losses import loss_entry, loss_name, term_of
from ad2a.models.networks import DEFAULT_NETWORK, network_entry, network_name
from ad2a.models.variants import VARIANTS, Variant
from ad2a.own_code.references import Reference, is_own
from ad2a.study_parameters import PARAMETERS
from ad2a.study_tables import Ablate, Search, Train
from ad2a.study_values import Parameters, Table, Weight

# Columns of the result tables, which no parameter may hide.
TAKEN = re.compile(
    r"(trial|config|task|transfer|split|fold|seeds?|variant|state|objective|selected|best|seconds|leaky|oracle"
    r"|collapsed|flat|reason|control|folds|people|scans|differs|p|cls|configurations|parameters|regret|selector"
    r"|planned_epochs|majority|oracle_auc|prevalence_shift|seed_noise_measured|question|group|eligible|candidates)"
    r"|constant|oracle_mae|combined|members"
    r"|(target|source|early|published|ensemble|auc|acc|bacc|sen|spe|mae|rmse|p_holm)"
    r"(_(auc|acc|bacc|sen|spe|mae|rmse|r2|r|slope|constant|loss|majority|target|low|high|diff|sd|run|prevalence|epoch|in)(_.*)?)?"
)


def _network(text: str) -> str:
    return str(Reference.parse(text)) if is_own(text) else network_name(text)


def _loss(text: str) -> str:
    return str(Reference.parse(text)) if is_own(text) else loss_name(text)


def own_variant_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w .+-]{0,39}", name) or name != name.strip():
        raise ValueError(f"a variant's name is up to 40 letters, digits, spaces and .+-_, but got {name!r}")
    if name.replace("²", "2").casefold() in map(str.casefold, VARIANTS):
        raise ValueError(f"{name} is a built-in variant. Give yours another name")
    return name


class LossTable(Table):
    term: Annotated[str, AfterValidator(_loss)]
    weight: Weight | None = None  # where it is not searched
    options: Parameters = Field(default_factory=dict)


class VariantTable(Table):
    network: Annotated[str, AfterValidator(_network)] = DEFAULT_NETWORK
    options: Parameters = Field(default_factory=dict)
    weights: Path | None = None
    attention: bool = False
    losses: dict[
        str, Annotated[LossTable, BeforeValidator(lambda own: {"term": own} if isinstance(own, str) else own)]
    ] = Field(default_factory=dict)
    source_free: bool = False
    generalises: bool = False
    trains: Literal["all", "encoder", "norm"] = "all"
    train: Parameters = Field(default_factory=dict)  # keys of [train], for this variant alone
    control: str | None = None
    description: str = ""
    folder: Path | None = None  # where its modules are looked for first; study_file sets the study's

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self._check_names()
        entry = network_entry(self.network)
        known = [*entry.options, *entry.takes, *["dropout"] * entry.has_dropout]
        _require_known(self.network, self.options, [name for name in known if name != "coronal"])
        for loss in self.losses.values():
            _require_known(loss.term, loss.options, list(loss_entry(loss.term).options))
            for name in loss.options.keys() & loss_entry(loss.term).positive:
                if type(value := loss.options[name]) not in (int, float) or not 0 < value < math.inf:
                    raise ValueError(f"{name} must be a number above 0, but is {value!r}")
            if loss_entry(loss.term).needs_attention and not self.attention:
                raise ValueError(f"the loss {loss.term!r} needs attention = true")
            if loss_entry(loss.term).needs_source and self.source_free:
                raise ValueError(f"the loss {loss.term!r} needs source scans, so source_free cannot be true")
            if self.generalises and not loss_entry(loss.term).between_sources:
                raise ValueError(f"the loss {loss.term!r} needs target scans, so generalises cannot be true")
            if loss_entry(loss.term).needs_labels and not self.generalises:
                raise ValueError(
                    f"the loss {loss.term!r} is for source domains, and needs generalises = true"
                )
        if self.generalises and (self.source_free or not self.losses):
            raise ValueError("generalises needs at least one loss, and cannot go with source_free")
        if len({term_of(name, loss.term) for name, loss in self.losses.items()}) < len(self.losses):
            raise ValueError("it has the same built-in loss twice")
        if not self.losses and (self.source_free or self.trains != "all"):
            raise ValueError("source_free and trains are about adaptation, which needs at least one loss")
        if self.attention and entry.gives_features:
            raise ValueError(f"attention needs a map, and {self.network} gives features")
        if unknown := [key for key in self.train if key not in PARAMETERS or PARAMETERS[key].home != "train"]:
            keys = [name for name, own in PARAMETERS.items() if own.home == "train"]
            raise ValueError(
                f"train has no key {unknown[0]!r} that a variant can set. {suggest(unknown[0], keys)}"
            )
        for name, value in self._overrides().items():
            if name in PARAMETERS and len(_checked(name, value)) != 1:
                raise ValueError(f"{name} takes one value here. Several go under [search] or [ablate]")
        return self

    def _check_names(self) -> None:
        tables = [self.options, *(loss.options for loss in self.losses.values())]
        options = [pair for table in tables for pair in table.items()]
        for name in [*self.losses, *dict(options)]:
            shared = name in self.options and name in ("dropout", "channels")
            if not name.isidentifier():
                raise ValueError(f"{name!r} cannot name a weight or an option: use letters, digits and _")
            keys = {*PARAMETERS, *Search.model_fields, *Ablate.model_fields, *Train.model_fields}
            if (name in keys and not shared) or TAKEN.fullmatch(name):
                raise ValueError(f"{name!r} means something else in a study or its results. Rename it")
        for name, value in options:
            if name in self.losses or dict(options)[name] != value:
                raise ValueError(f"{name!r} is used twice, as a weight or with two values. Rename one")

    def _overrides(self) -> dict[str, Any]:
        """Its own values for parameters that other variants have too."""
        entry = network_entry(self.network)
        shared = {
            name: self.options[name] for name in self.options if name == "dropout" or name in entry.takes
        }
        weights = {name: loss.weight for name, loss in self.losses.items() if loss.weight is not None}
        return self.train | shared | weights

    def variant(self, name: str) -> Variant:
        overrides = {
            key: _checked(key, value)[0] if key in PARAMETERS else value
            for key, value in self._overrides().items()
        }
        return Variant(
            name,
            self.network,
            attention=self.attention,
            adapts=bool(self.losses) and not self.generalises,
            generalises=self.generalises,
            losses={weight: loss.term for weight, loss in self.losses.items()},
            source_free=self.source_free,
            trains=self.trains,
            options=self.options,
            loss_options={weight: loss.options for weight, loss in self.losses.items()},
            weights=self.weights,
            overrides=overrides,
            control=self.control,
            definition=self.description,
            from_study=True,
        )


def _checked(name: str, value: Any) -> tuple[Any, ...]:
    try:
        space = PARAMETERS[name].space(value)
    except ValueError:
        raise ValueError(f"{name} cannot be {value!r}") from None
    assert isinstance(space, tuple)
    return space


def _require_known(code: str, options: Parameters, known: list[str]) -> None:
    if not is_own(code) and (unknown := [name for name in options if name not in known]):
        raise ValueError(
            f"{code} has no option {unknown[0]!r}. {suggest(unknown[0], known) if known else ''}"
        )
