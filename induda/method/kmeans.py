"""Spherical k-means, the paper's pseudo-labeller."""

import torch
import torch.nn.functional as F
from torch import Tensor


def class_means(points: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Of shape (C, D). Zero for a class without points."""
    sums = points.new_zeros(classes, points.shape[1]).index_add_(0, labels, points)
    return sums / labels.bincount(minlength=classes).clamp(min=1)[:, None]


def spherical_kmeans(
    points: Tensor, centres: Tensor, most_steps: int = 100
) -> tuple[Tensor, Tensor]:
    """Labels (N) and centres (C, D) for unit `points` (N, D). An empty cluster stays where it is.

    >>> points = F.normalize(torch.tensor([[1.0, 0.1], [1.0, 0.2], [0.1, 1.0]]))
    >>> spherical_kmeans(points, torch.eye(2))[0]
    tensor([0, 0, 1])
    """
    labels = (points @ centres.T).argmax(1)
    for _ in range(most_steps):
        moved = F.normalize(class_means(points, labels, len(centres)))
        centres = torch.where(moved.any(1, keepdim=True), moved, centres)
        previous, labels = labels, (points @ centres.T).argmax(1)
        if labels.equal(previous):
            break
    return labels, centres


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
