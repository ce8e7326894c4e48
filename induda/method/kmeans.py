"""Spherical k-means, the paper's pseudo-labeller."""

import torch
import torch.nn.functional as F
from torch import Tensor

from induda.tensor_ops import class_means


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
