"""One round of training the extractor and the head, with the flow held fixed."""

import math

import torch
from torch import Tensor

from induda.method.alignment import PAIRINGS, alignment_losses
from induda.method.batches import draw_batches
from induda.method.decomposition import Noise, ideal_features
from induda.method.distances import DISTANCES
from induda.method.flows import Pair
from induda.models.domains import TwoDomainModel
from induda.models.heads import LABEL_SMOOTHING
from induda.models.layers import batch_norms, chain_of
from induda.params import DIGITS_CNN, AlignParams, RunConfig
from induda.training.augment import RECIPES, Recipe, augment
from induda.training.feed import Feed, from_rows
from induda.training.flow import TrainedFlow
from induda.training.loop import decay, train
from induda.training.optimiser import Group, Kind, Optimiser
from induda.training.pseudo_labels import PseudoLabels
from induda.training.rounds import Features

STEPS_SUIT_IMAGES = 3000
WARM_UP_STEPS = 15
GRADIENT_CLIP = 20.0


def train_extractor(
    domains: TwoDomainModel,
    optimiser: Optimiser,
    feeds: tuple[Feed, Feed],
    stored: Features,
    labels: PseudoLabels,
    trained: TrainedFlow,
    masks: Tensor,
    params: RunConfig,
    round_: int,
) -> Tensor:
    """Returns the losses (steps, 3): source, target, align."""
    settings, model, setup = params.align, domains.source, domains.setup
    noise = trained.noise
    if not settings.noise:
        noise = Noise(torch.zeros_like(noise.mean), torch.zeros_like(noise.deviation))
    by_backbone = "digits" if model.config.backbone == DIGITS_CNN else "photo"
    recipes = RECIPES[by_backbone if settings.augment == "auto" else settings.augment]

    def prepare(batch: Tensor, feed: Feed, recipe: Recipe) -> Tensor:
        if not feed.holds_images:
            return from_rows(batch)
        size = model.config.preprocessing.crop
        pixels = model.centre(batch) if setup.light else augment(batch, recipe, size, setup.flip)
        return model.trunk(pixels, setup.trunk_blocks)

    def losses(
        classes: Tensor, source: Tensor, target: Tensor, *inputs: Tensor
    ) -> dict[str, Tensor]:
        def ideal() -> Pair:
            fs, ft = stored.source[source].float(), stored.target[target].float()
            return ideal_features(trained.flow, fs, ft, masks[classes, None], noise, classes)

        xs, xt = map(prepare, inputs, feeds, recipes)
        live = domains.features(xs, xt, setup.trunk_blocks).unflatten(1, source.shape)
        pairing, distance = PAIRINGS[settings.loss], DISTANCES[settings.distance]
        return alignment_losses(
            live, ideal, classes, model.head, pairing, distance, settings.softmax, LABEL_SMOOTHING
        )

    steps = math.ceil(settings.steps * max(1, len(stored.target) / STEPS_SUIT_IMAGES))
    drawn = draw_batches(
        stored.source_labels,
        labels.label,
        labels.confident,
        steps,
        params.batch.classes,
        params.batch.per_class,
    )
    source_inputs = feeds[0].batches(drawn.source.flatten(1).unbind())
    target_inputs = feeds[1].batches(drawn.target.flatten(1).unbind())
    domains.train()
    record = train(
        losses,
        {"source": 1.0, "target": settings.pseudo_weight, "align": settings.gamma},
        optimiser,
        zip(*drawn, source_inputs, target_inputs, strict=True),
        decay(params.schedule, round_, len(drawn.classes), WARM_UP_STEPS).to(model.device),
        f"round {round_}, align",
        capturable=chain_of(model.backbone) is not None,  # other families may wait for the device
    )
    domains.eval()
    return record


def optimiser_for(domains: TwoDomainModel, params: AlignParams) -> Optimiser:
    """SGD for a backbone with batch norm. Without it SGD collapses, so AdamW."""
    model = domains.source
    kind: Kind
    if model.config.backbone == DIGITS_CNN:
        kind, rate, head_rate = "sgd", 1e-3, 1e-3
    elif batch_norms(model):
        kind, rate, head_rate = "sgd", 4e-3, 4e-3
    else:
        kind, rate, head_rate = "adamw", 2e-5, 1e-3
    trained: dict[str, Tensor] = {n: p for n, p in domains.named_parameters() if p.requires_grad}
    head = {name: trained.pop(name) for name in ("source.head.weight", "source.head.bias")}
    groups = (
        Group(trained, rate if params.lr == "auto" else params.lr),
        Group(head, head_rate if params.head_lr == "auto" else params.head_lr),
    )
    return Optimiser(kind, groups, GRADIENT_CLIP)
