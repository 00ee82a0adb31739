"""The study as one validated, frozen object. ad2a.study_file reads it from TOML."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from ad2a.data.schemes import SCHEMES
from ad2a.data.settings import LEAVE_ONE_OUT, OTHERS, POOLED, Setting, regressed, task_name, transfer_name
from ad2a.data.tables import column_name
from ad2a.errors import InputError
from ad2a.evaluation.combinations import COMBINATIONS, selector_of
from ad2a.evaluation.selectors import WITHOUT_TARGET
from ad2a.models.losses import loss_entry
from ad2a.models.variants import VARIANTS, Variant, variant_name
from ad2a.published import PUBLISHED_WEIGHTS
from ad2a.study_parameters import (
    NO_WEIGHTS,
    PARAMETERS,
    Parameter,
    parameters_of,
    recipe_value,
    weight_parameter,
)
from ad2a.study_tables import (
    PRETRAINING_TENTHS,
    Ablate,
    ModelTable,
    Search,
    Target,
    Train,
    unknown_key,
    usual_parameters,
)
from ad2a.study_values import Parameters, Positive, Range, Some, Space, Table, Whole, in_order, listed, one_of
from ad2a.study_variants import VariantTable, own_variant_name
from ad2a.tasks import CLASSIFICATION, TaskKind, kind_of

MOST_TRIALS = 100_000
Task = Annotated[str, AfterValidator(task_name)]
Transfer = Annotated[str, AfterValidator(transfer_name)]


def _variant_name(text: str, info: ValidationInfo) -> str:
    # Where a [variant.NAME] table has a mistake, that has a message of its own.
    return variant_name(text, info.data["variant"]) if "variant" in info.data else text


class TaskTransfers(Table):
    """One entry of [[settings]]."""

    task: Task
    transfers: Some[Transfer]


class Study(Table):
    manifest: Some[Path]
    tasks: Some[Task] | None = None
    transfers: Some[Transfer] | None = None
    settings: Some[TaskTransfers] | None = None
    left_out: Some[str] | None = Field(None, validate_default=True)  # the targets of leave-one-out
    validation: Annotated[str, one_of(("people", "domain"))] = "people"  # what a source holds out as `val`
    splits: Some[Annotated[str, one_of(SCHEMES)]] = ("patient",)
    variant: dict[Annotated[str, AfterValidator(own_variant_name)], VariantTable] = Field(
        default_factory=dict
    )
    variants: Some[Annotated[str, AfterValidator(_variant_name)]] = ("ADN", "ADN-T", "AD2A-S", "AD2A")
    primary: Annotated[str, AfterValidator(_variant_name)] | None = None  # is set against each other variant
    worthwhile: Positive | None = None  # the least gain worth having, in the task's headline metric
    seeds: Annotated[tuple[Whole, ...], Field(min_length=1), AfterValidator(in_order)] = (0, 1, 2)
    folds: Annotated[int, Field(strict=True, ge=1, le=100)] = 1
    visits: Annotated[str, one_of(("all", "baseline"))] = "all"
    distinct: Annotated[tuple[str, ...], BeforeValidator(listed)] = ()  # names that are no slips
    fewest_people: Annotated[int, Field(strict=True, ge=2)] = 5  # of each class, in a source
    # Columns of the manifest that the networks' classifiers read beside the image.
    covariates: Annotated[
        tuple[Annotated[str, AfterValidator(column_name)], ...],
        BeforeValidator(listed),
        AfterValidator(in_order),
    ] = ()
    features: Path | None = None
    feature_columns: Some[str] | None = None  # names, or patterns with *; by default all
    atlas: Path | None = None
    store: Path | None = None
    track: Annotated[tuple[Annotated[str, one_of(("tensorboard",))], ...], BeforeValidator(listed)] = ()
    preset: str | None = None
    names: dict[str, str] = Field(default_factory=dict)  # the papers' domain and class names → the user's
    model: ModelTable = Field(ModelTable(), validate_default=True)
    train: Train = Train()
    target: Target = Target()
    search: Search = Field(Search(), validate_default=True)
    ablate: Ablate = Ablate()

    @model_validator(mode="before")
    @classmethod
    def _with_own_variants(cls, given: Any) -> Any:
        """Without `variants`, those that the study defines run beside the usual four."""
        if (
            isinstance(given, dict)
            and "variants" not in given
            and isinstance(own := given.get("variant"), dict)
        ):
            return given | {"variants": [*cls.model_fields["variants"].default, *own]}
        return given

    @field_validator("left_out")
    @classmethod
    def _every_domain(cls, given: tuple[str, ...] | None, info: ValidationInfo) -> tuple[str, ...] | None:
        """A run stores the list, so that it opens without its manifest."""
        lists = [info.data.get("transfers"), *(entry.transfers for entry in info.data.get("settings") or ())]
        if given or "manifest" not in info.data or not any(LEAVE_ONE_OUT in (own or ()) for own in lists):
            return given
        from ad2a.data.manifest import read_manifest

        return tuple(read_manifest(info.data["manifest"], required=("subject", "domain"))["domain"].unique())

    @field_validator("model")
    @classmethod
    def _uncropped_to_generalise(cls, model: ModelTable, info: ValidationInfo) -> ModelTable:
        """A crop box is drawn around the target's scans too."""
        tables = {**VARIANTS, **info.data.get("variant", {})}
        generalises = any(
            tables[name].generalises for name in info.data.get("variants", ()) if name in tables
        )
        unsaid = "crop" not in model.model_fields_set
        return model.model_copy(update={"crop": False}) if generalises and unsaid else model

    @field_validator("search")
    @classmethod
    def _by_the_headline(cls, search: Search, info: ValidationInfo) -> Search:
        """Where a task has no AUC, the selectors that are named after it read the task's own headline."""
        tasks = [*(info.data.get("tasks") or ()), *(entry.task for entry in info.data.get("settings") or ())]
        kind = kind_of(tasks[0]) if tasks else CLASSIFICATION
        own = {
            CLASSIFICATION.source_score: kind.source_score,
            CLASSIFICATION.labelled_selector: kind.labelled_selector,
        }
        given = {"objective": search.objective, "select": search.select}
        return search.model_copy(
            update={key: own[name] for key, name in given.items() if own.get(name, name) != name}
        )

    @model_validator(mode="after")
    def _parameters_fit(self) -> Self:
        variants = [self.variant_named(name) for name in (*self.variant, *self.variants)]
        known = {**usual_parameters(), **PARAMETERS}
        known |= {name: own for variant in variants for name, own in parameters_of(variant).items()}
        for place, table in (("search", self.search), ("ablate", self.ablate)):
            if unknown := [name for name in table.given if name not in known]:
                keys = [*known, *type(table).model_fields]
                raise ValueError(
                    "\n  ".join(unknown_key(f"{place}.{key}", keys, Study.model_fields) for key in unknown)
                )
            for variant in variants:
                table.check(parameters_of(variant), place)
        for variant in map(self.variant_named, self.variants):
            self._require_room_to_adapt(variant)
            if variant.control and variant.from_study and variant.control not in self.variants:
                raise ValueError(f"the control of {variant.name}, {variant.control!r}, is not among variants")
        if len({path.name for path in self.listed_weights()}) < len(set(self.listed_weights())):
            raise ValueError("two of the starting weights have the same file name. Rename one")
        return self

    def _require_room_to_adapt(self, variant: Variant) -> None:
        if "pretrain_epochs" in parameters_of(variant):
            lengths, starts = (
                [{name: value} for value in self.tried(variant).get(name, ())] or [{}]
                for name in ("epochs", "pretrain_epochs")
            )
            for first, second in product(lengths, starts):
                if (values := self.values(variant, first | second))["pretrain_epochs"] >= values["epochs"]:
                    raise ValueError(
                        f"{variant.name}: epochs ({values['epochs']:g}) must be more than the pretrain_epochs "
                        f"({values['pretrain_epochs']:g}) in it"
                    )

    @model_validator(mode="after")
    def _suits_its_tasks(self) -> Self:
        if len(kinds := {kind_of(own.task).name: own.task for own in self.all_settings()}) > 1:
            first, second = kinds.values()
            raise ValueError(
                f"{first!r} and {second!r} have no score in common, so they cannot be in one study. Make one for each"
            )
        for name in (self.search.objective, self.search.select):
            if name not in (*self.kind.selectors, *COMBINATIONS):
                raise ValueError(
                    f"{name} does not apply to {self.kind.name}. Its selectors are {', '.join(self.kind.selectors)}"
                )
        if given_away := [name for name in self.covariates if name in (self.regressed or ["label"])]:
            raise ValueError(
                f"covariates: {given_away[0]} is what a task predicts, so it cannot be a covariate"
            )
        for variant in () if self.kind.has_classes else map(self.variant_named, self.variants):
            if losses := [name for name in variant.losses.values() if loss_entry(name).needs_classes]:
                raise ValueError(f"{variant.name} cannot regress: its loss {losses[0]!r} needs classes")
            if taken := sorted(self.kind.metrics.keys() & {*variant.losses, *variant.all_options}):
                raise ValueError(f"{variant.name}: {taken[0]!r} names a score of a regression. Rename it")
            for name in ("class_weights", "threshold"):
                if {self.values(variant)[name], *self.tried(variant).get(name, ())} != {
                    PARAMETERS[name].default
                }:
                    raise ValueError(f"{name} needs classes, and a regression has none. Leave it out")
        return self

    @model_validator(mode="after")
    def _consistent(self, info: ValidationInfo) -> Self:
        if bool(self.settings) == bool(self.tasks or self.transfers) or bool(self.tasks) != bool(
            self.transfers
        ):
            raise ValueError("give both tasks and transfers, or [[settings]] entries in place of the two")
        if self.features and self.atlas:
            raise ValueError("give features or atlas, not both")
        if not (self.features or self.atlas) and (names := [v.name for v in self.reading("features")]):
            raise ValueError(f"{', '.join(names)}: ROI baselines need features (a table) or atlas (a volume)")
        for setting in self.all_settings():
            if setting.fold and SCHEMES[setting.split].chosen:
                raise ValueError(f"the {setting.split} scheme has no folds. Set folds = 1, or leave it out")
            if self.validation == "domain" and (setting.pooled or SCHEMES[setting.split].leaks):
                raise ValueError(
                    f'validation = "domain" needs a target domain and a split by person: {setting}'
                )
        stored = info.context and info.context.get("stored")
        if self.uses_target_labels and max(self._finetune_shares()) and not stored:
            raise ValueError(
                f"{self.kind.labelled_selector} would choose on the people that finetune trains on. Use one of them"
            )
        if self.uses_target_labels and not self.target.labelled:
            raise ValueError(
                f"{self.kind.labelled_selector} needs target.labelled, the share of target people to choose on"
            )
        return self

    @model_validator(mode="after")
    def _can_be_judged(self) -> Self:
        if self.primary and self.primary not in self.variants:
            raise ValueError(f"primary is {self.primary}, which is not among variants")
        if self.worthwhile and self.kind.has_classes and self.worthwhile >= 0.5:
            raise ValueError(f"worthwhile is a gain in AUC, such as 0.02, but got {self.worthwhile:g}")
        if self.worthwhile and len(self.regressed) > 1:
            raise ValueError(
                f"worthwhile is in the target's unit, which {' and '.join(self.regressed)} do not share. "
                "Leave it out, or make a study for each"
            )
        return self

    @model_validator(mode="after")
    def _target_unseen(self) -> Self:
        names = ", ".join(variant.name for variant in self.reading("volumes") if variant.generalises)
        crops = [crop for variant in self.reading("volumes") for crop in self.tried(variant).get("crop", ())]
        blind = [name for name in WITHOUT_TARGET if name in self.kind.selectors]
        leaks = {
            "a crop box is drawn around its scans. Set model.crop = false, or leave it out": any(
                [self.model.crop, *crops]
            ),
            "finetune trains on its labels": max(self._finetune_shares()),
            f"search.select and search.objective read it, unless they are among {', '.join(blind)}": (
                {self.selector, self.search.objective}.difference(blind)
            ),
        }
        if names and (found := [why for why, leaking in leaks.items() if leaking]):
            raise ValueError(f"{names} may see nothing of the target, and {found[0]}")
        return self

    @property
    def all_tasks(self) -> tuple[str, ...]:
        return in_order([*(entry.task for entry in self.settings or ()), *(self.tasks or ())])

    @property
    def kind(self) -> TaskKind:
        """Of all its tasks."""
        return kind_of(self.all_tasks[0]) if self.all_tasks else CLASSIFICATION

    @property
    def regressed(self) -> tuple[str, ...]:
        """The columns that its tasks predict."""
        return tuple(filter(None, map(regressed, self.all_tasks)))

    @property
    def columns(self) -> tuple[str, ...]:
        """Those of the manifest that it names."""
        return (*self.regressed, *self.covariates)

    @property
    def selector(self) -> str:
        """What ranks configurations, also where `search.select` combines them."""
        return selector_of(self.search.select, self.kind.source_score)

    @property
    def generalises(self) -> bool:
        """Then the target plays no part in any variant that does not adapt."""
        return any(variant.generalises for variant in self.reading("volumes"))

    @property
    def uses_target_labels(self) -> bool:
        return self.kind.labelled_selector in (self.search.select, self.search.objective)

    @property
    def labelled_share(self) -> float:
        """The share of target people that is set aside, so that all configurations have one test set."""
        return max(self.target.labelled, *self._finetune_shares())

    def _finetune_shares(self) -> tuple[float, ...]:
        return (self.target.finetune, *self.listed(PARAMETERS["finetune"]))

    def require_feasible(self, configurations: int) -> None:
        if (trials := configurations * len(self.seeds)) > MOST_TRIALS:
            raise InputError(f"The study has {trials:,} trials, and a run holds at most {MOST_TRIALS:,}.")

    def reading(self, *kinds: Literal["volumes", "voxels", "features", "covariates"]) -> list[Variant]:
        return [variant for variant in map(self.variant_named, self.variants) if variant.reads in kinds]

    def all_settings(self) -> tuple[Setting, ...]:
        entries = [(entry.task, entry.transfers) for entry in self.settings or ()]
        entries += [(task, self.transfers or ()) for task in self.tasks or ()]
        each_in_turn = [f"{OTHERS} -> {name}" for name in self.left_out or ()]
        return in_order(
            Setting(task, transfer, split, fold)
            for task, transfers in entries
            for written in transfers
            for transfer in (each_in_turn if written == LEAVE_ONE_OUT else [written])
            for split in self.splits
            for fold in range(self.folds if transfer == POOLED else 1)
        )

    # Variants, and the values of their parameters.

    def variant_named(self, name: str) -> Variant:
        if name not in self.variant:
            return VARIANTS[name]
        variant = self.variant[name].variant(name)
        return (
            variant
            if variant.control or not variant.losses
            else replace(variant, control=self._control(variant))
        )

    def _control(self, variant: Variant) -> str | None:
        """The study's variant that is the same without adaptation, if it has one."""
        others = (
            self.variant[name].variant(name) if name in self.variant else VARIANTS[name]
            for name in self.variants
        )
        same = (other for other in others if other.is_network and not other.losses)
        return next((other.name for other in same if other.unadapted == variant.unadapted), None)

    def training(self, variant: Variant, parameters: Mapping[str, Any] | None = None) -> Train:
        """[train], as it is for a variant and, if they are given, for a trial's parameters."""
        own = {key: value for key, value in variant.defaults.items() if key not in self.train.written}
        own = {
            key: PARAMETERS[key].typed(value)
            for key, value in {**own, **variant.overrides, **(parameters or {})}.items()
            if key in PARAMETERS and PARAMETERS[key].home == "train"
        }
        if "epochs" in own and "pretrain_epochs" not in (*own, *self.train.written):
            own["pretrain_epochs"] = own["epochs"] * PRETRAINING_TENTHS // 10
        return (self.train.under(own["recipe"]) if "recipe" in own else self.train).model_copy(update=own)

    def begun_under(self, recipe: str) -> "Study":
        """As a run that began under `recipe` reads it: a new default changes nothing that has begun."""
        return (
            self
            if "recipe" in self.train.written
            else self.model_copy(update={"train": self.train.under(recipe)})
        )

    def values(self, variant: Variant, parameters: Mapping[str, Any] | None = None) -> Parameters:
        """All the variant's parameters: a trial's `parameters`, and otherwise the study's values."""
        tables = {"train": self.training(variant, parameters), "model": self.model, "target": self.target}
        given = {**variant.overrides, **(parameters or {}), **variant.fixed}
        if variant.has_weights:
            given.setdefault("weights", variant.weights.name if variant.weights else "")
        values = {}
        for name, own in parameters_of(variant).items():
            usual = (
                getattr(tables[own.home], own.key or name)
                if own.home
                else variant.defaults.get(name, own.default)
            )
            usual = recipe_value(tables["train"].recipe, name) if usual is None else usual
            values[name] = own.recorded(given.get(name, usual))
        return values

    def adaptation_epochs(self, variant: Variant, parameters: Mapping[str, Any] | None = None) -> range:
        """The epochs in which a network adapts, counted from 0 at the start of its trial."""
        train = self.training(variant, parameters)
        if variant.source_free:
            return range(train.epochs, train.epochs + train.adapt_epochs)
        return range(train.pretrain_epochs, train.epochs)

    def point(self, variant: Variant, varied: Mapping[str, Any] | None = None) -> Parameters:
        """A trial's `parameters`, which name it. So that a new key renames nothing, most are there only if
        they differ from the study's value."""
        values, varied = self.values(variant, varied), varied or {}

        def differs(name: str) -> bool:
            return (
                values[name]
                != self.values(variant, {key: varied[key] for key in varied if key != name})[name]
            )

        own = parameters_of(variant)
        return {
            name: values[name] for name in own if own[name].always_named or (name in varied and differs(name))
        }

    def space(self, variant: Variant) -> dict[str, Space]:
        """What a search samples for this variant. The weight of a built-in loss has a grid by default."""
        given = self.search.given
        return {
            name: parameter.space(given[name]) if name in given else parameter.grid
            for name, parameter in parameters_of(variant).items()
            if (name in given or parameter.grid) and name not in variant.fixed
        }

    def listed(self, parameter: Parameter) -> tuple[Any, ...]:
        """Its values under [ablate]."""
        space = (
            parameter.space(self.ablate.given[parameter.name]) if parameter.name in self.ablate.given else ()
        )
        assert isinstance(space, tuple)
        return space

    def tried(self, variant: Variant) -> dict[str, tuple[Any, ...]]:
        """The values that [search] and [ablate] give the variant's parameters. A range counts as its two ends."""
        found = {}
        for name, own in parameters_of(variant).items():
            space = own.space(self.search.given[name]) if name in self.search.given else ()
            ends = tuple(map(own.recorded, space.ends)) if isinstance(space, Range) else space
            if name not in variant.fixed and (values := in_order([*ends, *self.listed(own)])):
                found[name] = values
        return found

    def listed_weights(self) -> list[Path]:
        """The starting weights that [search] and [ablate] name, and those of the study's own variants."""
        named = [
            own for table in (self.search, self.ablate) for own in listed(table.given.get("weights", ()))
        ]
        own = [table.weights for table in self.variant.values() if table.weights] if named else []
        return [Path(path) for path in (*named, *own) if path != NO_WEIGHTS]

    def parameters(self) -> dict[str, Parameter]:
        """Those that have a column in the results: the usual ones, and whatever else the study's trials vary in."""
        found = {name: weight_parameter(name) for name in PUBLISHED_WEIGHTS}
        found |= {name: own for name, own in PARAMETERS.items() if own.always_named}
        for variant in map(self.variant_named, self.variants):
            varied = {*self.search.given, *self.ablate.given, *variant.overrides, *variant.grids}
            for name, own in parameters_of(variant).items():
                if own.always_named or name in varied:
                    found.setdefault(name, own)
        return found
