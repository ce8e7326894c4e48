"""A loss, distance, flow or labeller of one's own, named by its import path in the parameters."""

import importlib.util
import os
import pkgutil
import re
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any, TypeVar

from induda.errors import InputError, gist
from induda.validation import flattened

Piece = TypeVar("Piece")

# Each parameter that may hold an import path, with the stages that run what it names.
# `evaluate` runs `finish` where dvc.yaml lacks that stage
STAGES_USING = {
    "label.method": ("pseudo_label", "finish", "evaluate"),
    "flow.kind": ("flow", "align", "finish", "evaluate"),
    "flow.distance": ("flow",),
    "align.loss": ("align",),
    "align.distance": ("align",),
}


def own_pieces(values: Mapping[str, Any]) -> dict[str, str]:
    """The import paths among nested or dotted parameters, by their dotted keys."""
    named = {key: str(value) for key, value in flattened(values).items() if key in STAGES_USING}
    return {key: name for key, name in named.items() if re.search("[.:]", name)}


def piece(built_in: Mapping[str, Piece], name: str) -> Piece:
    """What a validated parameter names. Never give it a name that was read from an artifact."""
    if name in built_in:
        return built_in[name]
    is_new = (top := _top_level(name)) not in sys.modules
    try:
        if is_new:
            spec = _find(name)
            sys.modules[top] = module = importlib.util.module_from_spec(spec)
            if spec.loader:
                spec.loader.exec_module(module)
        return pkgutil.resolve_name(name)
    except Exception as fault:  # the user's code may raise anything
        if is_new:
            sys.modules.pop(top, None)  # so that the mended file is read
        raise InputError(f"cannot import {name}: {gist(fault)}.") from fault


def files_of(name: str) -> list[Path]:
    """The source behind an import path: its module, or all of its package. Nothing is run."""
    spec = _find(name)
    if folders := spec.submodule_search_locations:
        return sorted(file for folder in folders for file in Path(folder).rglob("*.py"))
    return [Path(spec.origin)] if spec.origin and spec.has_location else []


def _find(name: str) -> ModuleSpec:
    """The working folder is searched for this one name, and never joins the import path."""
    top = _top_level(name)
    if spec := importlib.util.find_spec(top) or PathFinder.find_spec(top, [os.getcwd()]):
        return spec
    raise InputError(f"the module {top} is not installed, nor in {os.getcwd()}.")


def _top_level(name: str) -> str:
    return re.split("[.:]", name)[0]
