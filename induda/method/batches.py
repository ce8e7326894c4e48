"""Class-aware batches: P classes, with K source and K confident target images of each."""

from typing import NamedTuple

import torch
from torch import Tensor

ENOUGH_CONFIDENT = 3


class Batches(NamedTuple):
    classes: Tensor  # (steps, P)
    source: Tensor  # (steps, P, K): indices of images
    target: Tensor  # (steps, P, K)


def draw_batches(
    source_labels: Tensor,
    pseudo_labels: Tensor,
    confident: Tensor,
    steps: int,
    classes: int,
    per_class: int,
) -> Batches:
    """All of a round's batches at once, so that no step waits for a draw.

    A class with fewer than three confident images is left out, unless that leaves a small target
    without two classes. With fewer than two even so there is nothing to contrast, and no batch.
    """
    device = source_labels.device
    candidates = confident.nonzero()[:, 0]
    target_labels = pseudo_labels[candidates]
    sizes = target_labels.bincount(minlength=int(source_labels.max()) + 1)
    enough = sizes >= ENOUGH_CONFIDENT
    eligible = (enough if enough.sum() >= 2 else sizes > 0).nonzero()[:, 0]
    if len(eligible) < 2:
        steps = 0
    chosen = eligible[torch.rand(steps, len(eligible), device=device).argsort(1)[:, :classes]]
    return Batches(
        chosen,
        _members(source_labels, chosen, per_class),
        candidates[_members(target_labels, chosen, per_class)],
    )


def _members(labels: Tensor, classes: Tensor, count: int) -> Tensor:
    """`count` images of each of `classes`: one from each part of the shuffled class, so they
    differ wherever the class is large enough."""
    shuffled = torch.randperm(len(labels), device=labels.device)
    by_class = shuffled[labels[shuffled].argsort(stable=True)]
    sizes = labels.bincount()
    starts = sizes.cumsum(0) - sizes
    bounds = sizes[classes, None] * torch.arange(count + 1, device=labels.device) // count
    widths = bounds.diff().clamp(min=1)
    within = torch.randint(2**31, widths.shape, device=labels.device) % widths
    return by_class[starts[classes, None] + bounds[..., :-1] + within]
