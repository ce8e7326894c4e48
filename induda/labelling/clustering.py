"""One cluster a class, of given sizes, in a metric that is learnt as it goes."""

import torch
import torch.nn.functional as F
from torch import Tensor

from induda.labelling.graph import smooth
from induda.labelling.space import Space, pinned, pull_toward
from induda.tensor_ops import class_means, nearest_share

PASSES = 8
TEMPERATURE = 0.05
SHRINKAGE = 0.15
SOURCE_WEIGHT = 1.5  # of a class's source centre, beside a small target cluster
SMALL_CLUSTER = 25  # images; beyond them that weight falls in proportion
REACH = 0.7


def cluster(space: Space, sizes: Tensor) -> Tensor:
    """Class probabilities (N, C), if the target's classes have about these `sizes` (C)."""
    means = space.means - space.means.mean(0)
    centred = space.target - space.target.mean(0)
    # Centring removed the shift, and with it the mean of the classes that are present
    target = centred + sizes @ means
    # Before the target has labels, its neighbours show what varies within a class
    known = _scatter(space.source, space.labels) + centred.T @ (centred - space.graph @ centred)
    held = (SMALL_CLUSTER / (len(target) * sizes[:, None])).clamp(max=1)
    scatter, probabilities = known, target.new_zeros(len(target), len(sizes))

    for number in range(1, PASSES + 1):
        whiten = _whitening(scatter)
        points = F.normalize(target @ whiten)
        anchors = SOURCE_WEIGHT * held * F.normalize(means @ whiten)
        # A small cluster starts each pass from the source, or it would confirm its own errors. A
        # large one goes on from where it was: a misplaced source centre would keep it split
        centres = F.normalize((1 - held) * F.normalize(probabilities.T @ points) + anchors)
        for _ in range(4):
            probabilities = pinned(
                pull_toward(points @ centres.T / TEMPERATURE, sizes), space.taught
            )
            probabilities = pinned(smooth(space.graph, probabilities, REACH), space.taught)
            centres = F.normalize(F.normalize(probabilities.T @ points) + anchors)

        found = probabilities.argmax(1)
        sure = nearest_share(-(points * centres[found]).sum(1), found, number / PASSES)
        scatter = known + _scatter(target[sure], found[sure])
    return probabilities


def _scatter(points: Tensor, labels: Tensor) -> Tensor:
    residuals = points - class_means(points, labels, int(labels.max()) + 1)[labels]
    return residuals.T @ residuals


def _whitening(scatter: Tensor) -> Tensor:
    identity = torch.eye(len(scatter), dtype=scatter.dtype, device=scatter.device)
    size = scatter.diagonal().mean().clamp(min=1e-6)
    lower = torch.linalg.cholesky(scatter / size + SHRINKAGE * identity)
    return torch.linalg.solve_triangular(lower, identity, upper=False).T
