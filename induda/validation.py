"""Reading `params.yaml`, and refusing it in plain words that name the key."""

import difflib
import json
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from ruamel.yaml import YAML, YAMLError

from induda import layout
from induda.errors import InputError
from induda.params import RunConfig, Section

TEMPLATE = Path(__file__).parent / "project" / "template"

# Settings that another's value would leave without effect. Only their defaults go with it
_IGNORED_WITH = {
    "flow.blocks": ("flow.kind", "doublemap"),
    "align.noise": ("align.loss", "can"),
}


def read_params(path: Path = layout.PARAMS) -> RunConfig:
    return validate(read_yaml(path, YAML(typ="safe")))


def read_yaml(path: Path, parser: YAML) -> Any:
    try:
        return parser.load(path.read_bytes())
    except FileNotFoundError:
        raise InputError(f"{path} is missing. `induda init DIR` makes a project.") from None
    except YAMLError as fault:
        raise InputError(f"{path} is not valid YAML: {fault}") from None


def validate(values: Any) -> RunConfig:
    """Check plain `values`, as read from `params.yaml`. Those that it lacks take their default."""
    if not isinstance(values, Mapping):
        raise InputError("params.yaml holds no parameters. `induda init .` puts them back.")
    for key in flattened(values):
        require_known(key)
    values = {**defaults(), **values}
    for name in _SECTIONS:
        if isinstance(values[name], Mapping):
            values[name] = {**defaults()[name], **values[name]}
    try:
        config = msgspec.convert(values, RunConfig)
    except msgspec.ValidationError as fault:
        raise InputError(_in_plain_words(str(fault), values)) from None
    if config.previous != previous_table(len(config.previous)) or not config.previous:
        raise InputError("parameter `previous` was edited. `induda init .` writes it again.")
    if config.rounds > len(config.previous):
        raise InputError(
            f"parameter `rounds` is {config.rounds}, and `previous` has only "
            f"{len(config.previous)} entries. Run `induda init . --set rounds={config.rounds}`."
        )
    if config.stored_size < config.input_size:
        raise InputError(
            f"parameter `model.resize` is {config.stored_size}, which is less than the "
            f"`image_size` of {config.input_size}."
        )
    given, default = flattened(values), flattened(defaults())
    for key, (other, value) in _IGNORED_WITH.items():
        if given[other] == value and given[key] != default[key]:
            raise InputError(
                f"parameter `{key}` does nothing with `{other}: {value}`. Set it back to "
                f"{json.dumps(default[key])}."
            )
    return config


@cache
def defaults() -> dict[str, Any]:
    return read_yaml(TEMPLATE / "params.yaml", YAML(typ="safe"))


def previous_table(length: int) -> dict[str, int]:
    return {str(round_ + 1): round_ for round_ in range(length)}


def flattened(values: Mapping[str, Any]) -> dict[str, Any]:
    """A nested mapping of parameters by its dotted keys: `seed`, `flow.steps` and so on."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping) and key in _SECTIONS:
            flat |= {f"{key}.{inner}": setting for inner, setting in value.items()}
        else:
            flat[str(key)] = value
    return flat


def require_known(key: str) -> None:
    if key not in _TYPES:
        same_name = [known for known in _TYPES if known.endswith(f".{key}")]
        nearest = same_name or difflib.get_close_matches(key, _TYPES, n=1)
        hint = f" Did you mean `{'` or `'.join(nearest)}`?" if nearest else ""
        raise InputError(f"unknown parameter `{key}`.{hint}")


def _types(section: type[Section]) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(section)}


_SECTIONS = {
    name: kind
    for name, kind in _types(RunConfig).items()
    if isinstance(kind, type) and issubclass(kind, Section)
}
_TYPES = _types(RunConfig) | {
    f"{name}.{key}": kind
    for name, section in _SECTIONS.items()
    for key, kind in _types(section).items()
}


def _in_plain_words(message: str, values: Any) -> str:
    problem, _, place = message.partition(" - at `$.")
    key = re.split(r"[`\[]", place)[0]
    value = values
    for part in key.split("."):
        value = value[part]
    if problem.startswith("Invalid enum") or "matching regex" in problem:
        problem = f"expected {_choices(msgspec.inspect.type_info(_TYPES[key]))}"
    return f"parameter `{key}` cannot be {value!r}: {problem[0].lower()}{problem[1:]}."


def _choices(kind: msgspec.inspect.Type) -> str:
    if isinstance(kind, msgspec.inspect.Metadata):
        return (kind.extra_json_schema or {})["description"]
    if isinstance(kind, msgspec.inspect.UnionType):
        return " or ".join(map(_choices, kind.types))
    if isinstance(kind, msgspec.inspect.LiteralType):
        return " or ".join(map(str, kind.values))
    return "true or false" if isinstance(kind, msgspec.inspect.BoolType) else "a number"
