"""What every part of the labeller works on: both domains in shared axes, and its settings."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from induda.labelling.graph import neighbour_graph
from induda.tensor_ops import class_means, join_blocks, sample_per_class, shares_of

MOST_SOURCE_IMAGES = 12_000
SAMPLE = 3000  # images of a domain that estimate a statistic, or anchor a kernel
BLOCK = 4096


class LabellerSettings(NamedTuple):
    """docs/method.md has the equations in which these stand."""

    dimensions: int = 512
    ridge: float = 0.004  # of the scores, as a share of the source's total variance
    shift: float = 1.5  # the shift's prior variance, over that seen off the classes' directions
    trust: float = 60.0  # the target counts as this many independent images
    sizes: float = 5.0  # and the source's class sizes as this many
    coupling: float = 7.5  # the cost of labels that cut the graph; 0 leaves out the clustering


class Space(NamedTuple):
    """The origin is the source's mean."""

    source: Tensor  # (M, D)
    labels: Tensor  # (M)
    shares: Tensor  # (C): the class sizes of the whole source, of which `source` may be a sample
    target: Tensor  # (N, D)
    graph: Tensor  # (N, N), sparse
    taught: Tensor  # (N): a class number, or a negative one

    @property
    def means(self) -> Tensor:
        return class_means(self.source, self.labels, len(self.shares))

    def only(self, rows: Tensor) -> "Space":
        target = self.target[rows]
        return self._replace(target=target, graph=neighbour_graph(target), taught=self.taught[rows])


def shared_space(
    source: Sequence[Tensor], labels: Tensor, target: Sequence[Tensor], taught: Tensor, most: int
) -> Space:
    """The views side by side, each of unit length, in their `most` principal components."""
    chosen = sample_per_class(labels, MOST_SOURCE_IMAGES)
    xs = _joined(source, chosen)
    origin = xs.mean(0)
    axes = xs.new_ones(xs.shape[1]).diag()
    if xs.shape[1] > most:
        both = torch.cat([xs[:SAMPLE], _joined(target, slice(SAMPLE))]) - origin
        axes = torch.svd_lowrank(both, min(most, len(both)), niter=2)[2]
    blocks = (slice(start, start + BLOCK) for start in range(0, len(taught), BLOCK))
    (xt,) = join_blocks(([(_joined(target, rows) - origin) @ axes] for rows in blocks), len(taught))
    shares = shares_of(labels, int(labels.max()) + 1)
    return Space((xs - origin) @ axes, labels[chosen], shares, xt, neighbour_graph(xt), taught)


def _joined(views: Sequence[Tensor], rows: slice | Tensor) -> Tensor:
    return torch.cat([F.normalize(view[rows].float()) for view in views], 1)


def pinned(probabilities: Tensor, taught: Tensor) -> Tensor:
    """With each taught image's row replaced by its class."""
    known = F.one_hot(taught.clamp(min=0), probabilities.shape[1]).to(probabilities.dtype)
    return torch.where(taught[:, None] >= 0, known, probabilities)


def pull_toward(logits: Tensor, sizes: Tensor) -> Tensor:
    """Probabilities (N, C) with class biases that bring their mean most of the way to `sizes`."""
    odds = logits.softmax(1) + 1e-20
    sizes = sizes + 0.02 / len(sizes)  # so that an absent class can come back
    boost = torch.ones_like(sizes)
    for _ in range(20):
        found = (1 / (odds @ boost)) @ odds / len(odds)
        boost = (sizes / (found + 1e-12)) ** 0.7
    return F.normalize(odds * boost, p=1, eps=1e-30)
