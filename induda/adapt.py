"""The whole algorithm. Each stage of `dvc.yaml` runs one of these steps, between files."""

from torch import Tensor, nn

from induda.method.masks import mask_bank
from induda.models.classifier import Classifier
from induda.params import RunConfig
from induda.scoring import Findings
from induda.training.align import align
from induda.training.feed import StoredImages
from induda.training.finish import finish
from induda.training.flow import train_flow
from induda.training.labelling import pseudo_label
from induda.training.start import embed_target, pretrain


def adapt_classifier(
    source: StoredImages,
    source_labels: list[int],
    classes: list[str],
    target: StoredImages,
    taught: Tensor,
    config: RunConfig,
    backbone: nn.Module | None = None,
) -> tuple[Classifier, Findings]:
    """The target's model, and all that can be said of it with no target labels but the `taught`."""
    start = pretrain(source, source_labels, classes, config, backbone)
    head, features = start.model.source.head, start.features
    masks = mask_bank(head, features.source, features.source_labels, config.tau_frac)
    state, frozen = embed_target(start, target, config)

    labels = flow = None
    for round_ in range(1, config.rounds + 1):
        labels = pseudo_label(state.features, frozen, taught, labels, config, round_)
        flow = train_flow(flow, state.features, labels, masks, config, round_)
        state = align(state, source, target, labels, flow, masks, config, round_)

    model = state.model.target if config.rounds else start.baseline
    return model, finish(
        model, state.features, state.history, frozen, taught, labels, flow, masks, target, config
    )
