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


class Space(NamedTuple):
    """Both domains in shared axes, each centred on its own mean."""

    source: Tensor  # (M, D)
    labels: Tensor  # (M)
    target: Tensor  # (N, D)
    offset: Tensor  # (D): the target's mean less the source's
    graph: Tensor  # (N, N), sparse


class Assumptions(NamedTuple):
    trust: float = 0.0  # that class sizes are as the source centres vote, rather than equal
    plain: float = 0.0  # weight of the plain cosine in those votes, beside the learnt metric
    offset: float = 0.0  # share of the domains' offset that comes from the class mix, not the shift


class Refined(NamedTuple):
    probabilities: Tensor  # (N, C)
    votes: Tensor  # (C): the share of the target that is nearest to each source centre
    mix: Tensor  # (C): the class sizes that the labels were pulled toward
    points: Tensor  # (N, D): the target in the learnt metric, of unit length
    centres: Tensor  # (C, D)


def refine(space: Space, assumed: Assumptions) -> Refined:
    source, labels, target, offset, graph = space
    classes = int(labels.max()) + 1
    means = class_means(source, labels, classes)
    means, offset = means - means.mean(0), offset - means.mean(0)
    # Neighbours mostly share a class, so their differences show what varies within one
    known_scatter = _scatter(source, labels, classes) + target.T @ (target - graph @ target)
    scatter = known_scatter
    mix = means.new_full((classes,), 1 / classes)
    contrast = 1.0

    def target_mean() -> Tensor:
        """Centring removed the domain's shift, and with it the mean of the classes present."""
        return torch.lerp(contrast * mix @ means, offset, assumed.offset)

    for number in range(1, PASSES + 1):
        whiten = _whitening(scatter)
        anchors, centred = means @ whiten, target @ whiten
        for _ in range(4 if number == 1 else 1):
            cosines = _cosines(centred + target_mean() @ whiten, anchors)
            if assumed.plain:
                cosines = cosines.lerp(_cosines(target + target_mean(), means), assumed.plain)
            voted = smooth(graph, (cosines / TEMPERATURE).softmax(1), 0.8).argmax(1)
            votes = voted.bincount(minlength=classes).to(mix.dtype) / len(voted)
            contrast = _contrast(centred, anchors, voted, votes)
            mix = expected_mix(votes, assumed.trust)

        points = F.normalize(centred + target_mean() @ whiten)
        centres = anchors = F.normalize(anchors)
        for _ in range(4):
            probabilities = smooth(graph, pull_toward(points @ centres.T / TEMPERATURE, mix), 0.7)
            centres = F.normalize(F.normalize(probabilities.T @ points) + SOURCE_WEIGHT * anchors)

        found = probabilities.argmax(1)
        closeness = (points @ centres.T).gather(1, found[:, None])[:, 0]
        sure = nearest_share(-closeness, found, number / PASSES)
        scatter = known_scatter + _scatter(target[sure], found[sure], classes)
    return Refined(probabilities, votes, mix, points, centres)


def _cosines(points: Tensor, centres: Tensor) -> Tensor:
    return points @ F.normalize(centres).T / points.norm(dim=1, keepdim=True).clamp(min=1e-12)


def _contrast(centred: Tensor, anchors: Tensor, voted: Tensor, votes: Tensor) -> float:
    """How far apart the target's classes lie, as a share of how far the source's do."""
    expected = anchors - votes @ anchors
    covariance = (centred @ expected.T).gather(1, voted[:, None]).mean()
    variance = votes @ expected.square().sum(1)
    return float(covariance / variance) if variance > 1e-12 else 1.0  # one class has no contrast


def _scatter(points: Tensor, labels: Tensor, classes: int) -> Tensor:
    residuals = points - class_means(points, labels, classes)[labels]
    return residuals.T @ residuals


def _whitening(scatter: Tensor) -> Tensor:
    identity = torch.eye(len(scatter), dtype=scatter.dtype, device=scatter.device)
    size = scatter.diagonal().mean().clamp(min=1e-6)
    lower = torch.linalg.cholesky(scatter / size + SHRINKAGE * identity)
    return torch.linalg.solve_triangular(lower, identity, upper=False).T
