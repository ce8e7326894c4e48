"""The refined labeller's core: clustering the target in a metric that is learnt as it goes."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from induda.method.class_mix import expected_mix, pull_toward
from induda.method.graph import smooth
from induda.method.kmeans import class_means, nearest_share

PASSES = 8
TEMPERATURE = 0.05
SHRINKAGE = 0.15
SOURCE_WEIGHT = 1.25  # of a class's source centre, beside its target cluster


class Refined(NamedTuple):
    probabilities: Tensor  # (N, C)
    votes: Tensor  # (C): the share of the target that is nearest to each source centre
    mix: Tensor  # (C): the class sizes that the labels were pulled toward
    points: Tensor  # (N, D): the target in the learnt metric, of unit length
    centres: Tensor  # (C, D)


def refine(source: Tensor, labels: Tensor, target: Tensor, graph: Tensor, trust: float) -> Refined:
    """Label `target` (N, D), which is centred on its mean. `trust` is that of `expected_mix`."""
    classes = int(labels.max()) + 1
    means = class_means(source, labels, classes)
    means = means - means.mean(0)
    # Neighbours mostly share a class, so their differences show what varies within one
    known_scatter = _scatter(source, labels, classes) + target.T @ (target - graph @ target)
    scatter = known_scatter
    mix = means.new_full((classes,), 1 / classes)
    contrast = 1.0

    for number in range(1, PASSES + 1):
        whiten = _whitening(scatter)
        anchors, centred = means @ whiten, target @ whiten
        for _ in range(4 if number == 1 else 1):
            # Centring removed the domain's offset, and with it the mean of the classes present
            points = F.normalize(centred + contrast * mix @ anchors)
            votes, contrast = _vote(points, centred, anchors, graph)
            mix = expected_mix(votes, trust)
        points = F.normalize(centred + contrast * mix @ anchors)

        centres = anchors = F.normalize(anchors)
        for _ in range(4):
            probabilities = smooth(graph, pull_toward(points @ centres.T / TEMPERATURE, mix), 0.7)
            centres = F.normalize(F.normalize(probabilities.T @ points) + SOURCE_WEIGHT * anchors)

        found = probabilities.argmax(1)
        sure = nearest_share(-(points * centres[found]).sum(1), found, number / PASSES)
        scatter = known_scatter + _scatter(target[sure], found[sure], classes)
    return Refined(probabilities, votes, mix, points, centres)


def _vote(points: Tensor, centred: Tensor, anchors: Tensor, graph: Tensor) -> tuple[Tensor, float]:
    """Each source centre's share of the target, and how far apart the target's classes lie
    compared with the source's."""
    logits = points @ F.normalize(anchors).T / TEMPERATURE
    voted = smooth(graph, logits.softmax(1), 0.8).argmax(1)
    shares = voted.bincount(minlength=len(anchors)).to(points.dtype) / len(voted)
    expected = anchors - shares @ anchors
    covariance = (centred @ expected.T).gather(1, voted[:, None]).mean()
    variance = shares @ expected.square().sum(1)
    # With one class alone there is no contrast to measure
    return shares, float(covariance / variance) if variance > 1e-12 else 1.0


def _scatter(points: Tensor, labels: Tensor, classes: int) -> Tensor:
    residuals = points - class_means(points, labels, classes)[labels]
    return residuals.T @ residuals


def _whitening(scatter: Tensor) -> Tensor:
    identity = torch.eye(len(scatter), dtype=scatter.dtype, device=scatter.device)
    size = scatter.diagonal().mean().clamp(min=1e-6)
    lower = torch.linalg.cholesky(scatter / size + SHRINKAGE * identity)
    return torch.linalg.solve_triangular(lower, identity, upper=False).T
