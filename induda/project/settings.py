"""Editing a `params.yaml` with presets and single values, while keeping its comments."""

import ctypes
import io
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from induda.console import say
from induda.data.entries import split_columns
from induda.errors import InputError
from induda.models.traits import DIGITS_CNN, OWN_MODULE
from induda.params import RunConfig
from induda.validation import (
    TEMPLATE,
    flattened,
    previous_table,
    read_yaml,
    require_known,
    validate,
)

_PRESETS = Path(__file__).with_name("presets")
PATH_KEYS = ("source", "target", "labels", "weights")
SPARE_ROUNDS = 2
DEFAULT_RECIPE = "siglip2"  # for a user's own images
ANY_BACKBONES_RECIPE = "resnet50"  # for a backbone that they name
SECOND_BACKBONE = "model.second_backbone"


class ParamsFile:
    """A parameters file, addressed by dotted keys. What it lacks comes from the shipped one."""

    def __init__(self, path: Path = TEMPLATE / "params.yaml") -> None:
        self._shipped = flattened(read_yaml(TEMPLATE / "params.yaml", _yaml()))
        self._document = read_yaml(path, _yaml()) or read_yaml(TEMPLATE / "params.yaml", _yaml())
        if not isinstance(self._document, Mapping):
            raise InputError(f"{path} holds no parameters. Remove it, and run `induda init`.")
        present = flattened(self._document)
        self.update({key: value for key, value in self._shipped.items() if key not in present})

    def __getitem__(self, key: str) -> Any:
        return flattened(self._document)[key]

    def update(self, values: Mapping[str, Any]) -> None:
        for key, value in flattened(values).items():
            require_known(key)
            *sections, name = key.split(".")
            place = self._document
            for section in sections:
                if not isinstance(place.get(section), Mapping):
                    place[section] = CommentedMap()
                place = place[section]
            place[name] = _on_one_line(value)

    def apply_presets(self, names: Sequence[str], recipe: str | None = None) -> None:
        """Left to right. Presets that name a backbone are whole recipes, and start afresh.

        `recipe` comes first where `names` hold none. Nobody named it, so it spares edited values.
        """
        known = _presets()
        if unknown := [name for name in names if name not in known]:
            raise InputError(f"unknown preset {unknown[0]!r}. Choose {', '.join(sorted(known))}.")
        presets = [known[name] for name in names]
        if any("backbone" in preset for preset in presets):
            self.update({key: self._shipped[key] for key in {"weights"}.union(*known.values())})
        elif recipe:
            self.update({k: v for k, v in known[recipe].items() if self[k] == self._shipped[k]})
        for preset in presets:
            self.update(preset)

    def anchor_paths(self, base: Path) -> None:
        """Make the paths that are relative to `base` work from any folder."""
        self.update(anchored({key: self[key] for key in PATH_KEYS}, base))

    def finish(self, spare_rounds: int = SPARE_ROUNDS) -> RunConfig:
        """Fit the table of rounds to `rounds`, and validate."""
        rounds = self["rounds"]
        if isinstance(rounds, int) and 0 <= rounds <= 100:
            self.update({"previous": previous_table(max(1, rounds + spare_rounds))})
        return validate(YAML(typ="safe").load(self.text()))

    def text(self) -> str:
        written = io.StringIO()
        _yaml().dump(self._document, written)
        return written.getvalue()


def apply_recipe(file: ParamsFile, presets: Sequence[str], values: Mapping[str, Any]) -> None:
    """`presets`, on top of the default recipe if `values` take the file away from the demo."""
    before, after = (
        str(source).startswith("digits/")
        for source in (file["source"], values.get("source", file["source"]))
    )
    backbone = values.get("backbone", None if before and not after else DIGITS_CNN)
    leaves_demo = file["backbone"] == DIGITS_CNN and backbone != DIGITS_CNN
    recipe = DEFAULT_RECIPE if backbone is None else ANY_BACKBONES_RECIPE
    file.apply_presets(presets, recipe if leaves_demo else None)
    if not leaves_demo or presets:
        return
    if "model.light" not in values and not _has_gpu():
        say("With no GPU to use, the `light` preset is added: it trains the backbone's end.")
        file.apply_presets([], recipe="light")
    if SECOND_BACKBONE not in values and _is_own_classifier(backbone, values.get("weights")):
        # On its own features, the labeller can leave it far worse than it was
        say(f"SigLIP 2 labels the target for your classifier, unless `{SECOND_BACKBONE}` is set.")
        file.update({SECOND_BACKBONE: _presets()[DEFAULT_RECIPE]["backbone"]})


def _is_own_classifier(backbone: object, weights: object) -> bool:
    if not isinstance(backbone, str) or not isinstance(weights, str) or backbone == OWN_MODULE:
        return False
    from induda.models.backbones import has_own_head  # it imports torch

    return has_own_head(backbone, weights)


def _presets() -> dict[str, dict[str, Any]]:
    return {
        path.stem: flattened(read_yaml(path, YAML(typ="safe"))) for path in _PRESETS.glob("*.yaml")
    }


def _has_gpu() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:  # with no driver, torch's slow import can be spared
        return False
    from induda.device import pick_device

    return pick_device().type == "cuda"


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`KEY=VALUE` as typed. A value is YAML, except a path, which stays text."""
    values = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set needs KEY=VALUE, such as tau_frac=0.25, not {assignment!r}.")
        try:
            is_path = key in PATH_KEYS and text != "null"
            values[key] = text if is_path else YAML(typ="safe").load(text)
        except YAMLError:
            raise InputError(
                f"parameter `{key}` cannot be {text!r}: it is not valid YAML."
            ) from None
    return values


def anchored(values: Mapping[str, Any], base: Path) -> dict[str, Any]:
    """`values`, with each path that exists made absolute. Names of data sets stay."""
    found = dict(values)
    for key in PATH_KEYS:
        if isinstance(spec := values.get(key), str) and spec:
            name, columns = split_columns(spec)
            if (path := base / Path(name).expanduser()).exists():
                found[key] = os.path.abspath(path) + columns
    return found


def _on_one_line(value: Any) -> Any:
    if not isinstance(value, list | dict):
        return value
    inline = CommentedSeq(value) if isinstance(value, list) else CommentedMap(value)
    inline.fa.set_flow_style()
    return inline


def _yaml() -> YAML:
    yaml = YAML()
    yaml.width = 4096
    yaml.preserve_quotes = True
    yaml.representer.add_representer(
        type(None),
        lambda representer, _: representer.represent_scalar("tag:yaml.org,2002:null", "null"),
    )
    return yaml
