"""Unsupervised domain adaptation for image classifiers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from induda.errors import InputError

if TYPE_CHECKING:
    from os import PathLike

    from induda.predictor import Predictor

__all__ = ["InputError", "load"]


def load(model: str | PathLike[str]) -> Predictor:
    """Open a model folder, such as a run's `out/model`, for prediction."""
    # Imported here, because torch is slow to import and `--help` has no use for it
    from induda.predictor import Predictor

    return Predictor.load(model)
