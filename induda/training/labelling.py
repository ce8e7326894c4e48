"""Labelling the target from a run's stored features, and choosing the confident images."""

from torch import Tensor

from induda import layout
from induda.console import progress
from induda.labelling.labellers import LABELLERS, Evidence, Labelling
from induda.params import LabelParams
from induda.storage.tensors import read_tensors
from induda.tensor_ops import nearest_share
from induda.training.rounds import Features


def label_target(features: Features, params: LabelParams, after_round: int) -> Labelling:
    """From `features` and the frozen views, averaged with the earlier rounds' soft labels.

    The average steadies small clusters that would otherwise flip from round to round.
    """
    device = features.source.device
    source, _ = read_tensors(layout.PRETRAIN / layout.VIEWS, device)
    target, _ = read_tensors(layout.EMBED / layout.VIEWS, device)
    evidence = Evidence(
        [features.source, *(source[name] for name in sorted(source))],
        features.source_labels,
        [features.target, *(target[name] for name in sorted(source))],
        read_tensors(layout.EMBED / layout.SOURCE_ONLY, device)[0]["logits"],
    )
    with progress("Labelling the target", None):
        found = LABELLERS[params.method](evidence)
    if not after_round:
        return found
    earlier, _ = read_tensors(layout.labels(after_round) / layout.CENTRES, device)
    memory = min(params.memory, after_round / (after_round + 1))  # a plain mean at first
    return found._replace(probabilities=found.probabilities.lerp(earlier["probabilities"], memory))


def confident_images(labelling: Labelling, params: LabelParams, round_: int) -> Tensor:
    if params.d0 is not None:
        return labelling.distances < params.d0
    share = params.confident[min(round_, len(params.confident)) - 1]
    return nearest_share(labelling.distances, labelling.labels, share)
