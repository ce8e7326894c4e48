"""Labelling the target from a run's features, and choosing the confident images."""

from torch import Tensor

from induda.console import progress
from induda.device import start_stage
from induda.labelling.labellers import LABELLERS, Evidence
from induda.params import RunConfig
from induda.plugins import piece
from induda.tensor_ops import nearest_share
from induda.training.state import Features, Frozen, PseudoLabels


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
    start_stage(config.seed, "pseudo-label", round_)
    params, views = config.label, sorted(frozen.source_views)
    evidence = Evidence(
        [features.source, *(frozen.source_views[name] for name in views)],
        features.source_labels,
        [features.target, *(frozen.target_views[name] for name in views)],
        frozen.source_only,
        taught.to(frozen.source_only.device),
    )
    with progress("Labelling the target", None):
        found = piece(LABELLERS, params.method)(evidence)
    if earlier:
        memory = min(params.memory, (round_ - 1) / round_)  # a plain mean at first
        found = found._replace(
            probabilities=found.probabilities.lerp(earlier.probabilities, memory)
        )

    if params.d0 is not None:
        confident = found.distances < params.d0
    else:
        share = params.confident[min(round_, len(params.confident)) - 1]
        confident = nearest_share(found.distances, found.labels, share)
    return PseudoLabels(
        found.labels, found.distances, confident, found.probabilities, found.centres
    )
