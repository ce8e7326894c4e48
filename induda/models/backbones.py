"""Building a backbone: any timm model without its classifier, or the demo's network."""

import logging
import pickle
import re
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from torch import nn

from induda.errors import InputError, gist
from induda.models.digits_cnn import DigitsCNN
from induda.models.layers import blocks_of
from induda.models.weights import timm_config
from induda.params import DIGITS_CNN

Colour = tuple[float, float, float]


def build_backbone(name: str, size: int, weights: Path | None = None) -> nn.Module:
    """`name` for inputs of `size`. Without `weights` it is random, for a checkpoint to fill."""
    if name == DIGITS_CNN:
        return DigitsCNN()
    import timm

    options: dict[str, Any] = {"num_classes": 0}
    if timm_config(name).fixed_input_size:
        options["img_size"] = size
    if weights is None:
        return timm.create_model(name, **options)
    overlay = {"file": str(weights), "custom_load": False, "hf_hub_id": None, "url": None}
    try:
        with _timms_log() as log:
            backbone = timm.create_model(name, True, pretrained_cfg_overlay=overlay, **options)
    except Exception as fault:  # timm passes on whatever the file's parser raises
        unpickled = isinstance(fault, pickle.UnpicklingError) or "weights_only" in str(fault)
        cause = "it is no file of plain tensors" if unpickled else gist(fault)
        raise InputError(f"{weights} does not load as {name} at size {size}: {cause}.") from None
    if misfit := _misfit(backbone, log):
        raise InputError(
            f"{weights} does not hold the weights of {name}: {misfit}. Set `backbone` to the "
            "model that it was saved from."
        )
    return backbone


def normalisation(name: str) -> tuple[Colour, Colour]:
    """The mean and deviation that `name` was trained with."""
    if name == DIGITS_CNN:
        return (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)
    config = timm_config(name)
    return config.mean, config.std


@contextmanager
def _timms_log() -> Iterator[list[logging.LogRecord]]:
    logger, handler = logging.getLogger("timm.models._builder"), BufferingHandler(1000)
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def _misfit(backbone: nn.Module, log: list[logging.LogRecord]) -> str | None:
    """timm leaves missing layers at random and drops a deeper model's. It says so only in a log."""
    said = "".join(record.getMessage() for record in log)
    if missing := re.search(r"Missing keys \(([^,)]*)", said):
        return f"it lacks {missing[1]}"
    blocks = blocks_of(backbone)
    body = {name.partition(".")[0] for name, part in backbone.named_modules() if part in blocks}
    for keys in re.findall(r"Unexpected keys \((.*?)\)", said):
        for key in keys.split(", "):
            if key.partition(".")[0] in body and key.endswith(".weight"):
                return f"it also has {key}"
    return None
