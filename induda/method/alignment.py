"""Instance alignment: the loss that trains the extractor and the head."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from induda.method.distances import Distance
from induda.method.flows import Pair

# From the live features (2, P, K, D), and a way to get the ideal ones, to the two batches that
# the distance brings together
Pairing = Callable[[Tensor, Callable[[], Pair]], tuple[Tensor, Tensor]]


def with_ideal(live: Tensor, ideal: Callable[[], Pair]) -> tuple[Tensor, Tensor]:
    """L_align (He et al., 2023): each domain against its own ideal features."""
    return live, torch.stack(ideal())


def between_domains(live: Tensor, ideal: Callable[[], Pair]) -> tuple[Tensor, Tensor]:
    """CAN (Kang et al., 2019): the source against the target, with no flow."""
    return live[0], live[1]


PAIRINGS: dict[str, Pairing] = {"induda": with_ideal, "can": between_domains}


def alignment_losses(
    live: Tensor,
    ideal: Callable[[], Pair],
    classes: Tensor,
    head: Callable[[Tensor], Tensor],
    pairing: Pairing,
    distance: Distance,
    on_softmax: bool,
    smoothing: float = 0.0,
) -> dict[str, Tensor]:
    """Cross-entropy on the source and on the pseudo-labelled target, and the alignment term."""
    labels = classes[:, None].expand(live.shape[1:3]).flatten()
    source_logits, target_logits = head(live).flatten(1, 2)
    x, y = pairing(live, ideal)
    align = distance(x, y).sum()
    if on_softmax:
        y_outputs = head(y).softmax(-1)
        y_outputs = y_outputs if y.requires_grad else y_outputs.detach()  # ideals are targets
        align = align + distance(head(x).softmax(-1), y_outputs).sum()
    return {
        "source": F.cross_entropy(source_logits, labels, label_smoothing=smoothing),
        "target": F.cross_entropy(target_logits, labels, label_smoothing=smoothing),
        "align": align,
    }
