"""The pseudo-labellers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from induda.labelling.candidates import best_candidate
from induda.labelling.graph import neighbour_graph
from induda.labelling.refinement import Space, known_scatter
from induda.labelling.second_opinion import second_opinion
from induda.method.kmeans import spherical_kmeans
from induda.tensor_ops import class_means, join_blocks, sample_per_class

DIMENSIONS = 512
MOST_SOURCE_IMAGES = 12_000
_PCA_SAMPLE = 3000
_BLOCK = 8192


class Labelling(NamedTuple):
    probabilities: Tensor  # (N, C)
    cosines: Tensor  # (N, C): between each image and each centre
    centres: Tensor  # (C, D), in the labeller's own space

    @property
    def labels(self) -> Tensor:
        return self.probabilities.argmax(1)

    @property
    def distances(self) -> Tensor:
        """(1 - cos) / 2 between each image and its class's centre."""
        return (1 - self.cosines.gather(1, self.labels[:, None])[:, 0]) / 2


class Evidence(NamedTuple):
    source: Sequence[Tensor]  # views (M, D), of which the first is the current features
    labels: Tensor  # (M)
    target: Sequence[Tensor]  # the same views (N, D)
    source_only: Tensor  # (N, C): the logits of a model that never saw the target
    taught: Tensor | None = None  # (N): a person's class number, `NO_CLASS` or `UNTAUGHT`


Labeller = Callable[[Evidence], Labelling]


def kmeans_labeller(evidence: Evidence) -> Labelling:
    """The paper's: spherical k-means, started from the source's class centres."""
    source, points = (F.normalize(views[0].float()) for views in (evidence.source, evidence.target))
    start = class_means(source, evidence.labels, evidence.source_only.shape[1])
    found, centres = spherical_kmeans(points, F.normalize(start))
    return Labelling(F.one_hot(found, len(centres)).float(), points @ centres.T, centres)


def refined_labeller(evidence: Evidence) -> Labelling:
    """Ours. docs/method.md gives its steps."""
    chosen = sample_per_class(evidence.labels, MOST_SOURCE_IMAGES)
    source = [view[chosen] for view in evidence.source]
    space = _shared_space(source, evidence.labels[chosen], evidence.target)
    best = best_candidate(space, evidence.source_only)
    probabilities = second_opinion(space, best.probabilities, best.mix)
    return Labelling(probabilities, best.points @ best.centres.T, best.centres)


LABELLERS: dict[str, Labeller] = {"kmeans": kmeans_labeller, "refined": refined_labeller}


def _shared_space(source: Sequence[Tensor], labels: Tensor, target: Sequence[Tensor]) -> Space:
    """The views side by side, in their principal components."""
    xs, sample = _joined(source, slice(None)), _joined(target, slice(_PCA_SAMPLE))
    if xs.shape[1] <= DIMENSIONS:
        axes = torch.eye(xs.shape[1], device=xs.device)
    else:
        both = torch.cat([xs[:_PCA_SAMPLE] - xs.mean(0), sample - sample.mean(0)])
        axes = torch.svd_lowrank(both, min(DIMENSIONS, len(both)), niter=1)[2]
    xs = xs @ axes
    count = len(target[0])
    blocks = (slice(start, start + _BLOCK) for start in range(0, count, _BLOCK))
    (xt,) = join_blocks(([_joined(target, rows) @ axes] for rows in blocks), count)
    centred = xt - xt.mean(0)
    graph = neighbour_graph(F.normalize(centred))
    xs = xs - xs.mean(0)
    return Space(xs, labels, centred, graph, known_scatter(xs, labels, centred, graph))


def _joined(views: Sequence[Tensor], rows: slice) -> Tensor:
    return torch.cat([F.normalize(view[rows].float()) for view in views], 1)
