"""Unsupervised domain adaptation for image classifiers."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from induda.errors import InputError

# The functions import what they need: torch is slow to import, and `--help` has no use for it
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from os import PathLike

    from torch.nn import Module

    from induda.in_process import Adapted
    from induda.labelling.adapter import FeatureAdapter
    from induda.predictor import Predictor

__all__ = ["FeatureAdapter", "InputError", "adapt", "load"]


def load(model: str | PathLike[str], backbone: Module | None = None) -> Predictor:
    """Open a model folder, such as a run's `out/model`, for prediction.

    A model that was adapted from a module of your own needs such a module as `backbone`.
    """
    from induda.predictor import Predictor

    return Predictor.load(model, backbone)


def adapt(
    source: Any,
    target: Any,
    presets: Sequence[str] = (),
    overrides: Mapping[str, Any] | None = None,
    labels: Any = None,
) -> Adapted:
    """Adapt a classifier from the labelled `source` to `target`, in this process.

    A domain is a path, a data set's name, a torch data set of (image, label) pairs, or the tuple
    `(images, labels)`. The target may also be images alone; its labels are only for scoring.
    `overrides` are parameters, such as `{"align.steps": 20}`. Their `backbone` may be any timm
    name, or an `nn.Module` that gives features. `labels` are a few of the target's to learn
    from: a file such as a filled-in review, a mapping from path to class, or a table.
    """
    from induda.in_process import adapt_in_process

    return adapt_in_process(source, target, presets, overrides or {}, labels)


def __getattr__(name: str) -> Any:
    if name != "FeatureAdapter":
        raise AttributeError(f"module 'induda' has no attribute {name!r}")
    from induda.labelling.adapter import FeatureAdapter

    return FeatureAdapter


class _Package(ModuleType):
    def __setattr__(self, name: str, value: object) -> None:
        # Importing the module `induda.adapt` would put it in the place of the function
        if name != "adapt" or not isinstance(value, ModuleType):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
