"""Each domain's starting point: the source's model, and the target's first features."""

import copy
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from induda.device import start_stage
from induda.errors import InputError, gist
from induda.models.backbones import normalisation, pretrained_backbone
from induda.models.classifier import Classifier, ModelConfig, Preprocessing
from induda.models.domains import FineTuning, TwoDomainModel
from induda.models.heads import LABEL_SMOOTHING, feature_scale, fit_logistic, stored_logits
from induda.models.layers import blocks_of, pooled_mlp
from induda.models.traits import stored_side, traits_of
from induda.params import RunConfig
from induda.training.augment import RECIPES, augment
from induda.training.embedding import Embedded, embed, estimate_batch_norm, first_pass
from induda.training.feed import Feed, StoredImages
from induda.training.loop import train
from induda.training.optimiser import Group, Optimiser
from induda.training.own_head import keep_own_head
from induda.training.state import SECOND, VIEW, Features, Frozen, History, RoundState, Views

SCRATCH_BATCH = 64
SCRATCH_RATE = 0.05


class Pretrained(NamedTuple):
    baseline: Classifier  # source only. Without batch norm per domain, `align` trains this very one
    model: TwoDomainModel
    features: Features
    views: Views


def pretrain(
    source: StoredImages,
    source_labels: list[int],
    classes: list[str],
    config: RunConfig,
    own_backbone: nn.Module | None = None,
) -> Pretrained:
    """Fit the source's model, and the source-only baseline."""
    device, traits = start_stage(config.seed, "pretrain"), traits_of(config.backbone)
    labels, feed = torch.tensor(source_labels, device=device), Feed(source.pixels, device)
    backbone = pretrained_backbone(config.backbone, config.input_size, config.weights, own_backbone)
    mean, std = (
        usual if given == "auto" else (given[0], given[1], given[2])
        for usual, given in zip(
            normalisation(backbone), (config.model.mean, config.model.std), strict=True
        )
    )
    preprocessing = Preprocessing(config.stored_size, config.input_size, mean, std)
    baseline = _with_head(config.backbone, backbone, classes, preprocessing).place(device)
    baseline.keep_ranges(source.ranges)
    tuning = FineTuning.settle(config.model, baseline)
    steps = traits.pretrain_steps if config.pretrain.steps == "auto" else config.pretrain.steps

    if not traits.pretrained:
        _train_from_scratch(baseline, feed, labels, steps, tuning.flip)
    embedded, views = _embed_once(baseline, source, feed, tuning, "the source")
    has_head = config.weights and keep_own_head(baseline, config.weights, embedded.one_view, labels)
    features = _rescale(baseline, embedded.features)
    if traits.pretrained and not has_head:
        baseline.set_head(*fit_logistic(features, labels, len(classes), steps))

    model = TwoDomainModel(baseline, tuning)
    if model.own_batch_norm:
        baseline = copy.deepcopy(baseline)
        if traits.pretrained:
            estimate_batch_norm(model.source, feed)
            features = embed(model.source, feed, tuning, "the source with its own batch norm")[0]
            model.source.set_head(*fit_logistic(features, labels, len(classes), steps))
    return Pretrained(
        baseline, model, Features(features, labels, features[:0], features[:0]), views
    )


def embed_target(
    start: Pretrained, target: StoredImages, config: RunConfig
) -> tuple[RoundState, Frozen]:
    """Round 0: the target's batch norm, its first features, and the source-only logits."""
    feed, model = Feed(target.pixels, start_stage(config.seed, "embed")), start.model
    embedded, views = _embed_once(start.baseline, target, feed, model.tuning, "the target")
    logits = stored_logits(start.baseline.head, embedded.one_view)
    frozen = Frozen(start.views, views, logits, embedded.one_view)
    if model.own_batch_norm:
        model.target.load_state_dict(model.source.state_dict())
        estimate_batch_norm(model.target, feed)
        embedded = embed(model.target, feed, model.tuning, "the target with its own batch norm")
    features = start.features._replace(target=embedded.features, target_one_view=embedded.one_view)
    return RoundState(model, {}, features, History.of(model.source.head, features)), frozen


def _with_head(
    name: str, backbone: nn.Module, classes: list[str], preprocessing: Preprocessing
) -> Classifier:
    """The head is yet to be fitted."""
    crop = preprocessing.crop
    try:
        with torch.no_grad():
            output = backbone.eval()(torch.zeros(1, 3, crop, crop))
    except (RuntimeError, AssertionError, ValueError) as fault:
        own_size = getattr(backbone, "pretrained_cfg", {}).get("input_size")
        hint = f" It was trained at {own_size[1]}." if own_size else ""
        raise InputError(f"{name} cannot take `image_size` {crop}: {gist(fault)}.{hint}") from None
    shape = tuple(getattr(output, "shape", ()))
    if len(shape) < 2 or set(shape[2:]) - {1}:
        raise InputError(
            f"the backbone must give features of shape (images, channels), and for one image it "
            f"gives {shape or type(output).__name__}. End it with pooling."
        )
    return Classifier(ModelConfig(name, shape[1], classes, preprocessing), backbone)


def _train_from_scratch(
    model: Classifier, feed: Feed, labels: Tensor, steps: int, flip: bool
) -> None:
    recipe = RECIPES[traits_of(model.config.backbone).augment][0]

    def losses(images: Tensor, truth: Tensor) -> dict[str, Tensor]:
        pixels = augment(images, recipe, model.config.preprocessing.crop, flip)
        logits = model.head(model.features(pixels))
        return {"source": F.cross_entropy(logits, truth, label_smoothing=LABEL_SMOOTHING)}

    drawn = torch.randint(len(feed), (steps, SCRATCH_BATCH), device=model.device)
    cosine = (1 + torch.linspace(0, torch.pi, steps, device=model.device).cos()) / 2
    optimiser = Optimiser("sgd", [Group(dict(model.named_parameters()), SCRATCH_RATE)])
    batches = zip(feed.batches(drawn.unbind()), labels[drawn], strict=True)
    model.train()
    train(losses, {"source": 1.0}, optimiser, batches, cosine, "pretraining")
    model.eval()


def _embed_once(
    model: Classifier, images: StoredImages, feed: Feed, tuning: FineTuning, what: str
) -> tuple[Embedded, Views]:
    """Also makes what later rounds cannot change: the stored trunk and the frozen views."""
    embedded, view = first_pass(model, feed, tuning, what, images.trunk)
    if not (name := tuning.second_backbone):
        return embedded, {VIEW: view}
    size = traits_of(name).size
    backbone = pretrained_backbone(name, size)
    preprocessing = Preprocessing(stored_side(name, size), size, *normalisation(backbone))
    second = _with_head(name, backbone, model.config.classes, preprocessing).place(model.device)
    # As `light` runs it, so that the two presets share their remembered embeddings
    blocks = len(blocks_of(backbone)) if pooled_mlp(backbone) else 0
    frozen = FineTuning(True, False, 0, blocks, None)
    feed = Feed(images.second_pixels, model.device)
    (features, _), view = first_pass(second, feed, frozen, f"{what} with {name}")
    return embedded, {VIEW: view, SECOND: features}


@torch.no_grad()
def _rescale(model: Classifier, features: Tensor) -> Tensor:
    """Bring the model's features to the standard size, keeping its logits. Returns them so."""
    scale = feature_scale(features)
    model.scale.mul_(scale)
    model.head.weight.div_(scale)
    return features.mul_(scale)
