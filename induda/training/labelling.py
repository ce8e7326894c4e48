"""Labelling the target from a run's features, and choosing the confident images."""

import torch
from torch import Tensor

from induda.console import progress
from induda.device import start_stage
from induda.labelling import UNTAUGHT
from induda.labelling.labellers import LABELLERS, Evidence
from induda.labelling.space import pinned
from induda.params import RunConfig
from induda.plugins import piece
from induda.tensor_ops import nearest_share
from induda.training.state import Features, Frozen, PseudoLabels, labeller_views


def pseudo_label(
    features: Features,
    frozen: Frozen,
    taught: Tensor,
    earlier: PseudoLabels | None,
    config: RunConfig,
    round_: int,
) -> PseudoLabels:
    """The soft labels are averaged with the `earlier` round's.

    That steadies small clusters, which would otherwise flip from round to round.
    """
    device = start_stage(config.seed, "pseudo-label", round_)
    params, taught = config.label, taught.to(device)
    evidence = Evidence(
        labeller_views(features.source, frozen.source_views),
        features.source_labels,
        labeller_views(features.target, frozen.target_views),
        frozen.source_only,
        taught,
    )
    with progress("Labelling the target", None):
        found = piece(LABELLERS, params.method)(evidence)
    probabilities, support = found.probabilities, found.support
    if support is None:  # a labeller of one part has only the baseline to agree with
        support = probabilities.amax(1) * (1 + (found.labels == frozen.source_only.argmax(1))) / 2
    if earlier:
        memory = min(params.memory, (round_ - 1) / round_)  # a plain mean at first
        probabilities = probabilities.lerp(earlier.probabilities, memory)
        # Training makes any labels look well supported, so a label keeps its first support
        is_kept = probabilities.argmax(1) == earlier.label
        support = torch.where(is_kept, earlier.support, support.minimum(earlier.support))
    found = found._replace(probabilities=pinned(probabilities, taught))
    support = torch.where(taught == UNTAUGHT, support, (taught >= 0).float())

    if params.d0 is not None:
        confident = found.distances < params.d0
    else:
        share = params.confident[min(round_, len(params.confident)) - 1]
        confident = nearest_share(found.distances, found.labels, share)
    confident = (confident & (support > 0)) | (taught >= 0)
    return PseudoLabels(
        found.labels, found.distances, confident, found.probabilities, found.centres, support
    )
