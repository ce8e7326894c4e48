"""Checkpoints as people save them: the backbone in one, and the classifier's head."""

import argparse
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from induda.errors import InputError, gist

State = dict[str, Tensor]

_WRAPPERS = ("state_dict_ema", "model_ema", "state_dict", "model_state_dict", "model", "net")
_HEAD = re.compile(r"(^|\.)(fc|heads?|classifier|linear|last_linear)(\.\w+)*\.weight$")
# What training scripts save beside the weights: their options, and scores as NumPy's numbers
_HARMLESS = [
    argparse.Namespace,
    np.dtype,
    np.float64(0).__reduce__()[0],
    *(type(np.dtype(name)) for name in ("float32", "float64", "int64")),
]


def read_checkpoint(file: Path) -> State:
    """The named tensors, out of whatever a training script put around them. No code is run."""
    try:
        if file.suffix == ".safetensors":
            return load_file(file)
        with torch.serialization.safe_globals(_HARMLESS):  # type: ignore[arg-type]
            saved = torch.load(file, "cpu", weights_only=True)
    except Exception as fault:  # each parser has its own kinds
        if "weights_only" in str(fault) and zipfile.is_zipfile(file):
            raise InputError(
                f"{file} does not load: it holds Python objects, such as a whole model, and "
                "those can run code. If you trust it, convert it where its classes can be imported:"
                f"\n    m = torch.load({str(file)!r}, weights_only=False); torch.save("
                "m.state_dict() if hasattr(m, 'state_dict') else m['state_dict'], 'weights.pth')"
            ) from None
        cause = "it is no file of plain tensors" if "weights_only" in str(fault) else gist(fault)
        raise InputError(f"{file} does not load: {cause}.") from None
    while isinstance(saved, Mapping) and (
        inner := next((saved[k] for k in _WRAPPERS if isinstance(saved.get(k), Mapping)), None)
    ):
        saved = inner
    named = saved.items() if isinstance(saved, Mapping) else ()
    if state := {str(name): value for name, value in named if isinstance(value, Tensor)}:
        return state
    raise InputError(f"{file} holds no state dict: bare, or under {' or '.join(_WRAPPERS[2:])}.")


def backbone_part(state: State, first_layer: str | tuple[str, ...] | None) -> State:
    """Without the prefix of a wrapper, such as `module.`, which the first layer's name reveals."""
    first = f"{first_layer[0] if isinstance(first_layer, tuple) else first_layer}.weight"
    prefixes = (name.removesuffix(first) for name in state if f".{name}".endswith(f".{first}"))
    prefix = min(prefixes, key=lambda found: found.count("."), default="")
    return {name[len(prefix) :]: t for name, t in state.items() if name.startswith(prefix)}


def head_layers(state: State, backbone: nn.Module) -> list[tuple[Tensor, Tensor]]:
    """The weight (outputs, inputs) and bias of each layer that the checkpoint has after it."""
    own = tuple(f".{name}" for name in backbone.state_dict())
    scale = state["scale"] if {"scale", "head.weight"} <= state.keys() else 1  # in our own models
    return [
        (weight.flatten(1).float() * scale, bias.float())
        for name, weight in state.items()
        if _HEAD.search(name) and weight.dim() > 1 and not f".{name}".endswith(own)
        for bias in [state.get(name.removesuffix("weight") + "bias", torch.zeros(len(weight)))]
    ]
