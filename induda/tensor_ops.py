"""Means, ranks and samples within each class, and joining blocks of rows."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor


def class_means(points: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Of shape (C, D). Zero for a class without points."""
    sums = points.new_zeros(classes, points.shape[1]).index_add_(0, labels, points)
    return sums / labels.bincount(minlength=classes).clamp(min=1)[:, None]


def shares_of(labels: Tensor, classes: int) -> Tensor:
    return labels.bincount(minlength=classes).float() / len(labels)


def sample_per_class(labels: Tensor, most: int) -> Tensor:
    """Indices of about `most` images at the most, shared equally among the classes that have them.

    The first of each class serve, because images are stored in the random order of their hashes.
    """
    everyone = torch.arange(len(labels), device=labels.device)
    if len(labels) <= most:
        return everyone
    return everyone[ranks_in_class(labels, everyone) < max(1, most // len(labels.unique()))]


def nearest_share(distances: Tensor, labels: Tensor, share: float) -> Tensor:
    """True for the `share` of each class, rounded up, that has the smallest distances.

    >>> nearest_share(torch.tensor([0.3, 0.1, 0.9, 0.2]), torch.tensor([0, 0, 1, 0]), 0.5)
    tensor([False,  True,  True,  True])
    """
    ranks = ranks_in_class(labels, distances.argsort(stable=True))
    return ranks < share * labels.bincount()[labels].double() - 1e-9


def ranks_in_class(labels: Tensor, order: Tensor) -> Tensor:
    """Each point's place within its class, from 0, when the points are taken in `order`."""
    order = order[labels[order].argsort(stable=True)]
    sizes = labels.bincount()
    ranks = torch.empty_like(labels)
    ranks[order] = torch.arange(len(labels), device=labels.device)
    return ranks - (sizes.cumsum(0) - sizes)[labels]


def join_blocks(blocks: Iterable[Sequence[Tensor]], rows: int) -> list[Tensor]:
    """`torch.cat` for each of the tensors that a block gives, which have `rows` rows in all.

    Each block is copied into place at once. Were they kept, the small results would split the gaps
    that large temporaries leave, and the heap would grow by such a temporary for most blocks.

    >>> import torch
    >>> join_blocks(([block, -block] for block in torch.arange(3).split(2)), 3)
    [tensor([0, 1, 2]), tensor([ 0, -1, -2])]
    """
    wholes: list[Tensor] = []
    start = 0
    for parts in blocks:
        wholes = wholes or [part.new_empty(rows, *part.shape[1:]) for part in parts]
        for whole, part in zip(wholes, parts, strict=True):
            whole[start : start + len(part)] = part
        start += len(parts[0])
    return wholes
