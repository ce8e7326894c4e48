"""The refined labeller's core: clustering the target in a metric that is learnt as it goes."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from induda.labelling.class_mix import as_mix, pull_toward, shares_of
from induda.labelling.graph import smooth
from induda.tensor_ops import class_means, nearest_share

PASSES = 8
TEMPERATURE = 0.05
SHRINKAGE = 0.15
SOURCE_WEIGHT = 1.25  # of a class's source centre, beside a small target cluster
SMALL_CLUSTER = 25  # images; beyond them that weight falls in proportion


class Space(NamedTuple):
    """Both domains in shared axes, each centred on its own mean."""

    source: Tensor  # (M, D)
    labels: Tensor  # (M)
    target: Tensor  # (N, D)
    graph: Tensor  # (N, N), sparse
    scatter: Tensor  # (D, D): from `known_scatter`


class Refined(NamedTuple):
    probabilities: Tensor  # (N, C)
    votes: Tensor  # (C): the share of the target that is nearest to each source centre
    mix: Tensor  # (C): the class sizes that the labels were pulled toward
    points: Tensor  # (N, D): the target in the learnt metric, of unit length
    centres: Tensor  # (C, D)


def known_scatter(source: Tensor, labels: Tensor, target: Tensor, graph: Tensor) -> Tensor:
    """What varies within a class, before the target has labels: neighbours mostly share one."""
    return _scatter(source, labels) + target.T @ (target - graph @ target)


def refine(space: Space, mix: Tensor, follow_votes: bool, plain: float = 0.0) -> Refined:
    """Label the target, with class sizes that start at `mix` (C).

    With `follow_votes` they then follow the source centres' votes. `plain` is the weight in those
    votes of the plain cosine, beside that of the learnt metric.
    """
    source, labels, target, graph, scatter = space
    classes = len(mix)
    means = class_means(source, labels, classes)
    means = means - means.mean(0)
    # Centring removed the domain's shift, and with it the mean of the classes that are present
    target_mean = mix @ means
    probabilities = target.new_zeros(len(target), classes)

    for number in range(1, PASSES + 1):
        whiten = _whitening(scatter)
        anchors, centred = means @ whiten, target @ whiten
        for _ in range(4 if number == 1 and follow_votes else 1):
            cosines = _cosines(centred + target_mean @ whiten, anchors)
            if plain:
                cosines = cosines.lerp(_cosines(target + target_mean, means), plain)
            voted = smooth(graph, (cosines / TEMPERATURE).softmax(1), 0.8).argmax(1)
            votes = shares_of(voted, classes)
            if follow_votes:
                mix = as_mix(votes)
                target_mean = _contrast(centred, anchors, voted, votes) * mix @ means

        points = F.normalize(centred + target_mean @ whiten)
        # A small cluster starts each pass from the source, or it would confirm its own errors. A
        # large one goes on from where it was: a misplaced source centre would keep it split
        held = (SMALL_CLUSTER / (len(target) * mix[:, None])).clamp(max=1)
        anchors = SOURCE_WEIGHT * held * F.normalize(anchors)
        centres = F.normalize((1 - held) * F.normalize(probabilities.T @ points) + anchors)
        for _ in range(4):
            probabilities = smooth(graph, pull_toward(points @ centres.T / TEMPERATURE, mix), 0.7)
            centres = F.normalize(F.normalize(probabilities.T @ points) + anchors)

        found = probabilities.argmax(1)
        closeness = (points @ centres.T).gather(1, found[:, None])[:, 0]
        sure = nearest_share(-closeness, found, number / PASSES)
        scatter = space.scatter + _scatter(target[sure], found[sure])
    return Refined(probabilities, votes, mix, points, centres)


def _cosines(points: Tensor, centres: Tensor) -> Tensor:
    return points @ F.normalize(centres).T / points.norm(dim=1, keepdim=True).clamp(min=1e-12)


def _contrast(centred: Tensor, anchors: Tensor, voted: Tensor, votes: Tensor) -> float:
    """How far apart the target's classes lie, as a share of how far the source's do."""
    expected = anchors - votes @ anchors
    covariance = (centred @ expected.T).gather(1, voted[:, None]).mean()
    variance = votes @ expected.square().sum(1)
    return float(covariance / variance) if variance > 1e-12 else 1.0  # one class has no contrast


def _scatter(points: Tensor, labels: Tensor) -> Tensor:
    residuals = points - class_means(points, labels, int(labels.max()) + 1)[labels]
    return residuals.T @ residuals


def _whitening(scatter: Tensor) -> Tensor:
    identity = torch.eye(len(scatter), dtype=scatter.dtype, device=scatter.device)
    size = scatter.diagonal().mean().clamp(min=1e-6)
    lower = torch.linalg.cholesky(scatter / size + SHRINKAGE * identity)
    return torch.linalg.solve_triangular(lower, identity, upper=False).T
