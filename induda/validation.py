"""Reading `params.yaml`, and refusing it in plain words that name the key."""

import difflib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
from ruamel.yaml import YAML, YAMLError

from induda import layout
from induda.errors import InputError
from induda.params import RunConfig, Section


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
    """Check plain `values`, as read from `params.yaml`. Every message names the key."""
    if isinstance(values, Mapping):
        for key in dotted_keys(values):
            require_known(key)
    try:
        params = msgspec.convert(values, RunConfig)
    except msgspec.ValidationError as fault:
        raise InputError(_in_plain_words(str(fault), values)) from None
    if params.previous != previous_table(len(params.previous)) or not params.previous:
        raise InputError("parameter `previous` was edited. `induda init .` writes it again.")
    if params.rounds > len(params.previous):
        raise InputError(
            f"parameter `rounds` is {params.rounds}, and `previous` has only "
            f"{len(params.previous)} entries. Run `induda init . --set rounds={params.rounds}`."
        )
    return params


def previous_table(length: int) -> dict[str, int]:
    return {str(round_ + 1): round_ for round_ in range(length)}


def dotted_keys(values: Mapping[str, Any]) -> Iterator[str]:
    """`seed`, `flow.steps` and so on, for a nested mapping of parameters."""
    for key, value in values.items():
        if isinstance(value, Mapping) and key in _SECTIONS:
            yield from (f"{key}.{inner}" for inner in value)
        else:
            yield str(key)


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
    if missing := re.match(r"Object missing required field `(.+)`", problem):
        name = f"{key}.{missing[1]}".lstrip(".")
        return f"parameter `{name}` is missing. `induda init .` puts it back."
    if not key:
        return "params.yaml holds no parameters. `induda init .` puts them back."
    value = values
    for part in key.split("."):
        value = value[part]
    if problem.startswith("Invalid enum"):
        problem = f"expected {_choices(msgspec.inspect.type_info(_TYPES[key]))}"
    return f"parameter `{key}` cannot be {value!r}: {problem[0].lower()}{problem[1:]}."


def _choices(kind: msgspec.inspect.Type) -> str:
    if isinstance(kind, msgspec.inspect.UnionType):
        return " or ".join(map(_choices, kind.types))
    if isinstance(kind, msgspec.inspect.LiteralType):
        return " or ".join(map(str, kind.values))
    return "true or false" if isinstance(kind, msgspec.inspect.BoolType) else "a number"
