"""Each domain's starting point: the source's head, and the frozen views for the labeller."""

from pathlib import Path

import msgspec
import torch
from torch import Tensor

from induda import layout
from induda.errors import InputError, gist
from induda.models.backbones import build_backbone, normalisation
from induda.models.classifier import Classifier, ModelConfig, Preprocessing
from induda.models.domains import FineTuning
from induda.models.heads import feature_scale, fit_logistic
from induda.models.weights import timm_config, weights_file
from induda.params import DIGITS_CNN
from induda.storage.tensors import write_tensors
from induda.training.embedding import Embedded, embed
from induda.training.feed import Feed


def pretrained_classifier(
    name: str, weights: str | None, classes: list[str], resize: int, crop: int, device: torch.device
) -> Classifier:
    """The backbone with its pretrained weights, under a head that is yet to be fitted."""
    backbone = build_backbone(name, crop, weights_file(name, weights)).eval()
    try:
        with torch.no_grad():
            channels = backbone(torch.zeros(1, 3, crop, crop)).shape[1]
    except (RuntimeError, AssertionError) as fault:
        own = "" if name == DIGITS_CNN else f" It was trained at {timm_config(name).input_size[1]}."
        raise InputError(f"{name} cannot take `image_size` {crop}: {gist(fault)}.{own}") from None
    config = ModelConfig(name, channels, classes, Preprocessing(resize, crop, *normalisation(name)))
    return Classifier(config, backbone).place(device)


@torch.no_grad()
def rescale(model: Classifier, features: Tensor) -> Tensor:
    """Bring the model's features to the standard size, keeping its logits. Returns them so."""
    scale = feature_scale(features)
    model.scale.mul_(scale)
    model.head.weight.div_(scale)
    return features.mul_(scale)


@torch.no_grad()
def set_head(model: Classifier, weight: Tensor, bias: Tensor) -> None:
    model.head.weight.copy_(weight)
    model.head.bias.copy_(bias)


def fit_head(model: Classifier, features: Tensor, labels: Tensor) -> None:
    set_head(model, *fit_logistic(features, labels, len(model.config.classes)))


def embed_untouched(
    model: Classifier, feed: Feed, setup: FineTuning, what: str, folder: Path
) -> Embedded:
    """A domain's first pass. Stores what later rounds cannot change: the trunk and frozen views."""
    embedded = embed(model, feed, setup, what, frozen_view=True, store_trunk=folder / layout.TRUNK)
    assert embedded.frozen_view is not None
    views = {"pretrained": embedded.frozen_view}
    if name := setup.second_backbone:
        resize, crop = model.config.preprocessing.resize, model.config.preprocessing.crop
        second = pretrained_classifier(name, None, model.config.classes, resize, crop, model.device)
        plain = msgspec.structs.replace(setup, flip=False, trunk_blocks=0)
        views["second"] = embed(second, feed, plain, f"{what} with {name}").features
    write_tensors(folder / layout.VIEWS, views)
    return embedded
