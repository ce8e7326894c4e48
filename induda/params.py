"""The parameters of a run, and the one place that validates them. `params.yaml` explains each."""

import difflib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta
from ruamel.yaml import YAML, YAMLError

from induda import layout
from induda.errors import InputError

DIGITS_CNN = "digits-cnn"

Auto = Literal["auto"]
Text = Annotated[str, Meta(min_length=1)]
Share = Annotated[float, Meta(gt=0, le=1)]
Weight = Annotated[float, Meta(ge=0, le=1e6)]
Rate = Annotated[float, Meta(gt=0, le=1e6)]
Steps = Annotated[int, Meta(ge=0, le=1_000_000)]
Count = Annotated[int, Meta(ge=1, le=1000)]
Distance = Literal["cdd", "l2"]


class Section(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    pass


class ModelParams(Section, frozen=True):
    light: bool
    train_blocks: Count | Auto
    flip: bool | Auto
    second_backbone: Text | None


class PretrainParams(Section, frozen=True):
    steps: Steps


class LabelParams(Section, frozen=True):
    method: Literal["refined", "kmeans"]
    confident: Annotated[list[Share], Meta(min_length=1)]
    d0: Share | None
    memory: Annotated[float, Meta(ge=0, lt=1)]


class BatchParams(Section, frozen=True):
    classes: Annotated[int, Meta(ge=2, le=100)]
    per_class: Annotated[int, Meta(ge=1, le=100)]


class FlowParams(Section, frozen=True):
    kind: Literal["coupling", "two-flows", "doublemap"]
    blocks: Annotated[int, Meta(ge=1, le=32)]
    steps: Steps
    lr: Rate
    swap: Weight
    con: Weight
    distance: Distance


class AlignParams(Section, frozen=True):
    loss: Literal["induda", "can"]
    gamma: Weight
    distance: Distance
    noise: bool
    softmax: bool
    pseudo_weight: Weight
    augment: Literal["auto", "photo", "paper", "digits"]
    steps: Steps
    lr: Rate | Auto
    head_lr: Rate | Auto


class ScheduleParams(Section, frozen=True):
    rounds: Count
    power: Annotated[float, Meta(ge=0, le=10)]


class EvaluateParams(Section, frozen=True):
    refit_head: bool


class Params(Section, frozen=True):
    source: Text
    target: Text
    backbone: Text
    weights: Text | None
    image_size: Annotated[int, Meta(ge=8, le=1024)] | Auto
    seed: Annotated[int, Meta(ge=0)]
    rounds: Annotated[int, Meta(ge=0, le=100)]
    tau_frac: Share
    model: ModelParams
    pretrain: PretrainParams
    label: LabelParams
    batch: BatchParams
    flow: FlowParams
    align: AlignParams
    schedule: ScheduleParams
    evaluate: EvaluateParams
    previous: dict[str, int]

    @property
    def input_size(self) -> int:
        """Side of the network's input."""
        if self.image_size == "auto":
            return 16 if self.backbone == DIGITS_CNN else 224
        return self.image_size

    @property
    def stored_size(self) -> int:
        """Side of a stored image, whose centre is the input: 256 for 224. Tiny ones stay whole."""
        return self.input_size if self.input_size <= 32 else self.input_size * 8 // 7


def read_params(path: Path = layout.PARAMS) -> Params:
    return validate(read_yaml(path, YAML(typ="safe")))


def read_yaml(path: Path, parser: YAML) -> Any:
    try:
        return parser.load(path.read_bytes())
    except FileNotFoundError:
        raise InputError(f"{path} is missing. `induda init DIR` makes a project.") from None
    except YAMLError as fault:
        raise InputError(f"{path} is not valid YAML: {fault}") from None


def validate(values: Any) -> Params:
    """Check plain `values`, as read from `params.yaml`. Every message names the key."""
    if isinstance(values, Mapping):
        for key in dotted_keys(values):
            require_known(key)
    try:
        params = msgspec.convert(values, Params)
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
    for name, kind in _types(Params).items()
    if isinstance(kind, type) and issubclass(kind, Section)
}
_TYPES = _types(Params) | {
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
