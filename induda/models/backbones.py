"""Building a backbone: any timm model without its classifier, or the demo's network."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from induda.errors import InputError
from induda.models.digits_cnn import DigitsCNN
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
        return timm.create_model(name, True, pretrained_cfg_overlay=overlay, **options)
    except Exception as fault:  # timm passes on whatever the file's parser raises
        cause = str(fault).strip().splitlines()[0]
        raise InputError(f"{weights} does not load as {name} at size {size}: {cause}") from None


def require_complete(name: str, size: int, weights: Path) -> None:
    """timm leaves at random the layers that a file lacks. Those differ between two loads."""
    with torch.random.fork_rng(devices=[]):
        first, second = (build_backbone(name, size, weights).state_dict() for _ in range(2))
    if missing := [key for key, tensor in first.items() if not tensor.equal(second[key])]:
        raise InputError(
            f"{weights} does not hold the weights of {name}: it lacks {missing[0]} and "
            f"{len(missing) - 1} more. Set `backbone` to the model that it was saved from."
        )


def normalisation(name: str) -> tuple[Colour, Colour]:
    """The mean and deviation that `name` was trained with."""
    if name == DIGITS_CNN:
        return (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)
    config = timm_config(name)
    return config.mean, config.std
