"""The pseudo-labellers. Each takes views of both domains, of which the first is the current one."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from induda.method.class_mix import trust_in_votes
from induda.method.graph import neighbour_graph
from induda.method.heads import sample_per_class
from induda.method.kmeans import class_means, spherical_kmeans
from induda.method.refinement import refine
from induda.method.second_opinion import second_opinion

DIMENSIONS = 512
MOST_SOURCE_IMAGES = 12_000
_BLOCK = 8192


class Labelling(NamedTuple):
    labels: Tensor  # (N)
    distances: Tensor  # (N): (1 - cos) / 2 to the class's centre
    centres: Tensor  # (C, D), in the labeller's own space


Labeller = Callable[[Sequence[Tensor], Tensor, Sequence[Tensor]], Labelling]


def kmeans_labeller(source: Sequence[Tensor], labels: Tensor, target: Sequence[Tensor]) -> Labelling:
    """The paper's: spherical k-means, started from the source's class centres."""
    start = class_means(F.normalize(source[0].float()), labels, int(labels.max()) + 1)
    points = F.normalize(target[0].float())
    found, centres = spherical_kmeans(points, F.normalize(start))
    return _labelling(points, found, centres)


def refined_labeller(source: Sequence[Tensor], labels: Tensor, target: Sequence[Tensor]) -> Labelling:
    """Ours. docs/method.md gives its steps."""
    chosen = sample_per_class(labels, MOST_SOURCE_IMAGES)
    labels = labels[chosen]
    xs, xt = _shared_space([view[chosen] for view in source], target)
    graph = neighbour_graph(F.normalize(xt))
    refined = refine(xs, labels, xt, graph, trust=0.0)
    if trust := trust_in_votes(refined.votes):
        refined = refine(xs, labels, xt, graph, trust)

    xs = xs - refined.mix @ class_means(xs, labels, len(refined.mix))
    probabilities = second_opinion(
        F.normalize(xs), labels, F.normalize(xt), refined.probabilities, refined.mix, graph
      )
    return _labelling(refined.points, probabilities.argmax(1), refined.centres)


LABELLERS: dict[str, Labeller] = {"kmeans": kmeans_labeller, "refined": refined_labeller}


def _labelling(points: Tensor, labels: Tensor, centres: Tensor) -> Labelling:
    return Labelling(labels, (1 - (points @ centres.T).gather(1, labels[:, None])[:, 0]) / 2, centres)


def _shared_space(source: Sequence[Tensor], target: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The views side by side, each domain centred on its mean, in their principal components."""
    xs, xt = _centred(source), _centred(target)
    if xs.shape[1] <= DIMENSIONS:
        return xs, xt
    sample = torch.cat([xs[:3000], xt[:3000]])
    axes = torch.svd_lowrank(sample, min(DIMENSIONS, len(sample)), niter=1)[2]
    return xs @ axes, xt @ axes


def _centred(views: Sequence[Tensor]) -> Tensor:
    joined = torch.cat([F.normalize(view.float()) for view in views], 1).div_(len(views) ** 0.5)
    return joined.sub_(joined.mean(0))
