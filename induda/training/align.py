"""One round of training the extractor and the head, with the flow held fixed."""

import math

import torch
from torch import Tensor

from induda.device import start_stage
from induda.method.alignment import PAIRINGS, alignment_losses
from induda.method.batches import draw_batches
from induda.method.decomposition import Noise, ideal_features
from induda.method.distances import DISTANCES
from induda.method.flows import FLOWS, Pair
from induda.models.domains import TwoDomainModel
from induda.models.heads import LABEL_SMOOTHING
from induda.models.layers import batch_norms, chain_of
from induda.models.traits import traits_of
from induda.params import AlignParams, RunConfig
from induda.plugins import piece
from induda.training.augment import RECIPES, Recipe, augment
from induda.training.embedding import embed
from induda.training.feed import Feed, StoredImages, from_rows
from induda.training.flow import TrainedFlow
from induda.training.loop import decay, train
from induda.training.optimiser import Group, Kind, Optimiser
from induda.training.state import Features, History, PseudoLabels, RoundState

STEPS_SUIT_IMAGES = 3000
WARM_UP_STEPS = 15
GRADIENT_CLIP = 20.0


def align(
    state: RoundState,
    source: StoredImages,
    target: StoredImages,
    labels: PseudoLabels,
    flow: TrainedFlow,
    masks: Tensor,
    config: RunConfig,
    round_: int,
) -> RoundState:
    """Train `state.model`, and embed both domains with it for the next round."""
    device = start_stage(config.seed, "align", round_)
    model, features, tuning = state.model, state.features, state.model.tuning
    optimiser = _optimiser_for(model, config.align)
    optimiser.restore(state.optimiser)
    feeds = [Feed(images.shortest_way, device) for images in (source, target)]
    inputs = feeds
    if config.align.augment != "auto":  # which a stored trunk cannot be given
        inputs = [
            feed if feed.holds_images else Feed(images.pixels, device)
            for feed, images in zip(feeds, (source, target), strict=True)
        ]

    losses = _train(model, optimiser, inputs, features, labels, flow, masks, config, round_)

    if config.align.steps:  # otherwise the stored features still hold
        new_source = embed(model.source, feeds[0], tuning, f"the source in round {round_}")
        new_target = embed(model.target, feeds[1], tuning, f"the target in round {round_}")
        features = Features(new_source.features, features.source_labels, *new_target[:2])
    record = History.of(model.source.head, features, labels.label, losses)
    return RoundState(model, optimiser.tensors(), features, state.history.then(record))


def _train(
    model: TwoDomainModel,
    optimiser: Optimiser,
    feeds: list[Feed],
    stored: Features,
    labels: PseudoLabels,
    flow: TrainedFlow,
    masks: Tensor,
    config: RunConfig,
    round_: int,
) -> Tensor:
    """Returns the losses (steps, 3): source, target, align."""
    params, tuning, classifier, noise = config.align, model.tuning, model.source, flow.noise
    if not params.noise:
        noise = Noise(torch.zeros_like(noise.mean), torch.zeros_like(noise.deviation))
    pairing, distance = piece(PAIRINGS, params.loss), piece(DISTANCES, params.distance)
    is_auto = params.augment == "auto"
    recipes = RECIPES[traits_of(classifier.config.backbone).augment if is_auto else params.augment]

    def prepare(batch: Tensor, feed: Feed, recipe: Recipe) -> Tensor:
        if not feed.holds_images:
            return from_rows(batch)
        if tuning.light and is_auto:
            return classifier.trunk(classifier.centre(batch), tuning.trunk_blocks)
        pixels = augment(batch, recipe, classifier.config.preprocessing.crop, tuning.flip)
        return classifier.trunk(pixels, tuning.trunk_blocks)

    def losses(
        classes: Tensor, source: Tensor, target: Tensor, *inputs: Tensor
    ) -> dict[str, Tensor]:
        def ideal() -> Pair:
            fs, ft = stored.source[source].float(), stored.target[target].float()
            return ideal_features(flow.flow, fs, ft, masks[classes, None], noise, classes)

        xs, xt = map(prepare, inputs, feeds, recipes)
        live = model.features(xs, xt, tuning.trunk_blocks).unflatten(1, source.shape)
        head = classifier.head
        return alignment_losses(
            live, ideal, classes, head, pairing, distance, params.softmax, LABEL_SMOOTHING
        )

    steps = math.ceil(params.steps * max(1, len(stored.target) / STEPS_SUIT_IMAGES))
    drawn = draw_batches(
        stored.source_labels,
        labels.label,
        labels.confident,
        steps,
        *config.batch.shape(len(masks)),
    )
    source_inputs = feeds[0].batches(drawn.source.flatten(1).unbind())
    target_inputs = feeds[1].batches(drawn.target.flatten(1).unbind())
    is_ours = params.loss in PAIRINGS and params.distance in DISTANCES and config.flow.kind in FLOWS
    model.train()
    record = train(
        losses,
        {"source": 1.0, "target": params.pseudo_weight, "align": params.gamma},
        optimiser,
        zip(*drawn, source_inputs, target_inputs, strict=True),
        decay(config.schedule, round_, len(drawn.classes), WARM_UP_STEPS).to(classifier.device),
        f"round {round_}, align",
        # Other families, and a user's pieces, may wait for the device
        capturable=is_ours and chain_of(classifier.backbone) is not None,
    )
    model.eval()
    return record


def _optimiser_for(model: TwoDomainModel, params: AlignParams) -> Optimiser:
    usual: Kind = "sgd" if batch_norms(model) else "adamw"  # without batch norm SGD collapses
    kind = usual if params.optimiser == "auto" else params.optimiser
    sgd_rate = traits_of(model.source.config.backbone).sgd_rate
    rate, head_rate = (sgd_rate, sgd_rate) if kind == "sgd" else (2e-5, 1e-3)
    trained: dict[str, Tensor] = {n: p for n, p in model.named_parameters() if p.requires_grad}
    head = {name: trained.pop(name) for name in ("source.head.weight", "source.head.bias")}
    groups = (
        Group(trained, rate if params.lr == "auto" else params.lr),
        Group(head, head_rate if params.head_lr == "auto" else params.head_lr),
    )
    return Optimiser(kind, groups, GRADIENT_CLIP)
