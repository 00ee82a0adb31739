"""Reading a study from TOML, with overrides, and saying plainly what is wrong with it."""

import os
import re
import tomllib
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from ad2a.errors import InputError, listing, suggest
from ad2a.own_code.references import is_own
from ad2a.study import Study, TaskTransfers
from ad2a.study_parameters import NO_WEIGHTS
from ad2a.study_tables import TABLES, unknown_key
from ad2a.study_values import Range, listed
from ad2a.study_variants import LossTable, VariantTable

Keys = dict[str, Any]
LARGEST = 1 << 20
PATHS = ("manifest", "features", "atlas", "store", "model.weights", "search.weights", "ablate.weights")
# What a line that is not TOML may hold, and the mend. The first that matches is given.
SLIPS = {
    r"^\s*```": "Remove the lines of ``` that were copied with the text.",
    r"[\u00a0\u2000-\u200d\u202f\u3000\ufeff]": "It has a no-break or invisible space. Type the line again.",
    r"[“”„‘’«»]": 'Text goes in straight quotes ("), not curly ones.',
    r"\\": "Paths take forward slashes.",
    r"=\s*\d+,\d": "Decimals take a point, and lists go in square brackets.",
    r"\b(True|False|TRUE|FALSE)\b": "Write true and false in small letters.",
    r"^\s*[\w.-]+\s*:": "Write key = value, with an equals sign.",
    r"": "Text goes in quotes, brackets must be closed, and each key and [table] is given once.",
}


def as_study(study: Study | Path | str) -> Study:
    return study if isinstance(study, Study) else load_study(study)


def load_study(
    path: Path | str, overrides: Sequence[str] = (), preset: Callable[[Keys], Keys] | None = None
) -> Study:
    """Read a study file. `preset` rewrites its keys, and `overrides` (`key=value`, dotted) come last.

    Paths in the file are relative to it, and paths in overrides to the working folder.
    """
    path = Path(path)
    keys = _read(path)
    _anchor(keys, path.parent, str(path))
    _override(keys, overrides)  # before the preset too, which reads `names`
    if preset:
        keys = preset(keys)
        _override(keys, overrides)
    _anchor(keys, Path.cwd(), "--set")
    try:
        return Study.model_validate(keys)
    except ValidationError as error:
        problems = dict.fromkeys(filter(None, map(_explain, error.errors())))
        raise InputError(listing(f"{path} is not a valid study:", list(problems))) from None


def _read(path: Path) -> Keys:
    try:
        if path.stat().st_size > LARGEST:
            raise InputError(f"{path} is larger than 1 MB, so it is not a study file. `init` writes one.")
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(f"Cannot read the study file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
        mend = next(mend for slip, mend in SLIPS.items() if re.search(slip, line.partition("#")[0]))
        raise InputError(f"{path} is not valid TOML: {error}.\n  {line[:100]!r}\n{mend}") from None


def _locate(keys: Keys, dotted: str) -> tuple[Keys, str]:
    table, _, rest = dotted.partition(".")
    if not rest:
        return keys, dotted
    if not isinstance(inner := keys.setdefault(table, {}), dict):
        inner = keys[table] = {}
    return (inner, rest) if table == "names" else _locate(inner, rest)


def _anchor(keys: Keys, folder: Path, origin: str) -> None:
    def anchored(dotted: str, value: Any) -> Any:
        if isinstance(value, list):
            return [anchored(dotted, item) for item in value]
        if not isinstance(value, str) or (value == NO_WEIGHTS and dotted in PATHS[-2:]):
            return value
        if not value.strip():
            raise InputError(f"{origin}: {dotted} is empty. Give a path, or leave the key out.")
        if not os.path.exists(folder / value):  # noqa: PTH110 (Path's own raises on a name too long)
            # "data\new\table.csv" is valid TOML, and holds a line end and a tab.
            if re.search(r"[\x00-\x1f]", value):
                raise InputError(
                    f"{origin}: a backslash in {dotted} = {value!r} was read as an escape. Use forward slashes."
                )
            # Path.expanduser raises on a name such as ~old.csv.
            value = os.path.expanduser(value.replace("\\", "/"))  # noqa: PTH111
        return (folder / value).resolve()  # no longer text, so that a second pass leaves it alone

    for dotted in PATHS:
        table, _, key = dotted.rpartition(".")
        if isinstance(holder := keys.get(table) if table else keys, dict) and key in holder:
            holder[key] = anchored(dotted, holder[key])

    def code(dotted: str, text: Any) -> Any:
        file, _, name = text.rpartition(":") if isinstance(text, str) and is_own(text) else ("", "", "")
        return f"{anchored(dotted, file.strip())}:{name}" if file.strip().endswith(".py") else text

    for name, own in keys["variant"].items() if isinstance(keys.get("variant"), dict) else ():
        if isinstance(own, dict):
            own.setdefault("folder", ".")
            own |= {
                key: anchored(f"variant.{name}.{key}", own[key])
                for key in ("folder", "weights")
                if key in own
            }
            own |= {key: code(f"variant.{name}.{key}", own[key]) for key in ("network",) if key in own}
            for weight, loss in own["losses"].items() if isinstance(own.get("losses"), dict) else ():
                holder, key = (
                    (loss, "term") if isinstance(loss, dict) and "term" in loss else (own["losses"], weight)
                )
                holder[key] = code(f"variant.{name}.losses.{weight}", holder[key])


def _override(keys: Keys, overrides: Sequence[str]) -> None:
    for override in overrides:
        dotted, equals, text = (part.strip() for part in override.partition("="))
        if not (dotted and equals):
            raise InputError(f"--set takes key=value, as in train.epochs=20, but got {override!r}.")
        table, key = _locate(keys, dotted)
        table[key] = _value(text)
        if dotted in ("tasks", "transfers") and "settings" in keys:
            entries = [entry for entry in listed(keys.pop("settings")) if isinstance(entry, dict)]
            keys.setdefault("tasks", [entry.get("task") for entry in entries])
            keys.setdefault("transfers", [name for e in entries for name in listed(e.get("transfers", []))])


def _value(text: str) -> Any:
    """A TOML value, or plain text: shells strip the quotes from `variants=["ADN","AD2A"]`."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        if text.startswith("[") and text.endswith("]"):
            return [_value(item.strip()) for item in text[1:-1].split(",")]
        return text


def _table_at(place: Sequence[str]) -> type[BaseModel]:
    match place:
        case ["variant", _]:
            return VariantTable
        case ["variant", *_]:
            return LossTable
        case ["settings"]:
            return TaskTransfers
        case [name]:
            return TABLES[name]
    return Range if place else Study


def _explain(error: ErrorDetails) -> str | None:
    # Pydantic's location also holds list positions and the branches of unions.
    place = [part for part in error["loc"] if isinstance(part, str) and "[" not in part]
    if error["type"] == "extra_forbidden":
        place[-1:] = [str(error["loc"][-1])]
    key = ".".join(place)
    match error["type"]:
        case "extra_forbidden":
            table = _table_at(place[:-1])
            if table in (Range, VariantTable, LossTable):
                return f"unknown key {key!r}. {suggest(place[-1], table.model_fields)}"
            return unknown_key(key, table.model_fields, Study.model_fields)
        case "missing":
            return f"{key} is required."
        case "value_error":
            reason = str(typing.cast(dict[str, Any], error.get("ctx"))["error"])
            return f"{key}: {reason}" if key else reason
        case "too_short" if error["input"]:
            return None  # every item was refused, each with a message of its own
        case "int_type" | "float_type" if re.fullmatch(r"'-?\d[\d.eE-]*'", repr(error["input"])):
            return f"{key}: a number goes without quotes, but got {error['input']!r}."
        case "tuple_type":
            return f"{key}: should be a list in square brackets, but got {error['input']!r}."
    return f"{key}: {error['msg'].removeprefix('Input ')}, but got {error['input']!r}."
