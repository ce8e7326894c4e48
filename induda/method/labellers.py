"""The pseudo-labellers. Each takes views of both domains, of which the first is the current one."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from induda.method.class_mix import trust_in_votes
from induda.method.graph import neighbour_graph
from induda.method.heads import feature_scale, fit_logistic, sample_per_class
from induda.method.kmeans import class_means, spherical_kmeans
from induda.method.refinement import Assumptions, Space, refine
from induda.method.second_opinion import second_opinion

DIMENSIONS = 512
MOST_SOURCE_IMAGES = 12_000
GUESSES = ((0.0, 0.0), (0.5, 0.0), (0.0, 0.4), (0.5, 0.4))  # `plain` and `offset` of Assumptions
_PCA_SAMPLE = 3000
_BLOCK = 8192


class Labelling(NamedTuple):
    labels: Tensor  # (N)
    distances: Tensor  # (N): (1 - cos) / 2 to the class's centre
    centres: Tensor  # (C, D), in the labeller's own space


Labeller = Callable[[Sequence[Tensor], Tensor, Sequence[Tensor]], Labelling]


def kmeans_labeller(
    source: Sequence[Tensor], labels: Tensor, target: Sequence[Tensor]
) -> Labelling:
    """The paper's: spherical k-means, started from the source's class centres."""
    start = class_means(F.normalize(source[0].float()), labels, int(labels.max()) + 1)
    points = F.normalize(target[0].float())
    found, centres = spherical_kmeans(points, F.normalize(start))
    return _labelling(points, found, centres)


def refined_labeller(
    source: Sequence[Tensor], labels: Tensor, target: Sequence[Tensor]
) -> Labelling:
    """Ours. docs/method.md gives its steps."""
    chosen = sample_per_class(labels, MOST_SOURCE_IMAGES)
    space = _shared_space([view[chosen] for view in source], labels[chosen], target)
    refined = refine(space, Assumptions())
    if trust := trust_in_votes(refined.votes):
        # With unequal classes the shift cannot be told from the mix, and no one guess always holds
        guesses = (Assumptions(trust, trust * plain, trust * offset) for plain, offset in GUESSES)
        opinion = _source_opinion(space)
        refined = max(
            (refine(space, guess) for guess in guesses),
            key=lambda found: _kappa(found.probabilities.argmax(1), opinion, len(found.mix)),
        )
    probabilities = second_opinion(space, refined.probabilities, refined.mix)
    return _labelling(refined.points, probabilities.argmax(1), refined.centres)


LABELLERS: dict[str, Labeller] = {"kmeans": kmeans_labeller, "refined": refined_labeller}


def _labelling(points: Tensor, labels: Tensor, centres: Tensor) -> Labelling:
    return Labelling(
        labels, (1 - (points @ centres.T).gather(1, labels[:, None])[:, 0]) / 2, centres
    )


def _shared_space(source: Sequence[Tensor], labels: Tensor, target: Sequence[Tensor]) -> Space:
    """The views side by side, in their principal components."""
    xs, sample = _joined(source, slice(None)), _joined(target, slice(_PCA_SAMPLE))
    axes = torch.eye(xs.shape[1], device=xs.device) if xs.shape[1] <= DIMENSIONS else None
    if axes is None:
        both = torch.cat([xs[:_PCA_SAMPLE] - xs.mean(0), sample - sample.mean(0)])
        axes = torch.svd_lowrank(both, min(DIMENSIONS, len(both)), niter=1)[2]
    xs = xs @ axes
    blocks = range(0, len(target[0]), _BLOCK)
    xt = torch.cat([_joined(target, slice(start, start + _BLOCK)) @ axes for start in blocks])
    centred = xt - xt.mean(0)
    graph = neighbour_graph(F.normalize(centred))
    return Space(xs - xs.mean(0), labels, centred, xt.mean(0) - xs.mean(0), graph)


def _joined(views: Sequence[Tensor], rows: slice) -> Tensor:
    return torch.cat([F.normalize(view[rows].float()) for view in views], 1)


def _source_opinion(space: Space) -> Tensor:
    """What a head that knows only the source says of the target, as it is."""
    scale = feature_scale(space.source)
    weight, bias = fit_logistic(scale * space.source, space.labels, int(space.labels.max()) + 1)
    return F.linear(scale * (space.target + space.offset), weight, bias).argmax(1)


def _kappa(first: Tensor, second: Tensor, classes: int) -> float:
    """Cohen's agreement beyond chance, which a collapse onto one class cannot raise."""
    counts = first.bincount(minlength=classes) * second.bincount(minlength=classes)
    chance = float(counts.sum()) / len(first) ** 2
    return (float((first == second).float().mean()) - chance) / (1 - chance + 1e-9)
