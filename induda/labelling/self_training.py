"""Correcting labels by kernel regression: from the rest of both domains, and from taught images."""

import torch
import torch.nn.functional as F
from torch import Tensor

from induda.labelling.graph import NEIGHBOURS, smooth
from induda.labelling.space import BLOCK, SAMPLE, Space, pinned, pull_toward
from induda.tensor_ops import join_blocks, sample_per_class

STEPS = 6
SHARPNESS = 2.0
PENALTY = 0.3
TEMPERATURE = 0.15
MEMORY = 0.3  # the weight of the starting labels' logarithm
REACH = 0.5
SAME_DOMAIN = 3.0  # how much more a taught image says of the target than a source image


def self_train(space: Space, start: Tensor) -> Tensor:
    """New probabilities (N, C), to which no image has contributed its own vote."""
    if len(start) <= NEIGHBOURS:  # centred on so few, an image says nothing of itself
        return start
    sizes = start.mean(0)
    source, known, target = _on_one_sphere(space, sizes)
    voters = sample_per_class(start.argmax(1), SAMPLE)
    anchors = torch.cat([source, target[voters]])
    root = _penalised_root(kernel(anchors, anchors))
    # The voters' block of the inverse needs only their block of the root
    precisions = torch.cholesky_inverse(root[len(known) :, len(known) :]).diagonal()[:, None]
    everyone = torch.arange(len(target), device=target.device)
    others = everyone[~torch.isin(everyone, voters)]

    probabilities = start
    for _ in range(STEPS):
        wanted = torch.cat([known, probabilities[voters]]) - 1 / len(sizes)
        weights = _solve(root, wanted)
        scores = torch.empty_like(start)
        for block in others.split(BLOCK):
            scores[block] = kernel(target[block], anchors) @ weights
        # For the voters, the closed form of leaving each one out
        scores[voters] = wanted[len(known) :] - weights[len(known) :] / precisions
        logits = scores / scores.amax(1).mean().clamp(min=1e-6) / TEMPERATURE
        probabilities = pinned(
            pull_toward(logits + MEMORY * (start + 1e-4).log(), sizes), space.taught
        )
        probabilities = pinned(smooth(space.graph, probabilities, REACH), space.taught)
    return probabilities


def spread_taught(space: Space, start: Tensor) -> Tensor:
    """`start`, weighed with what the true labels alone say. Pseudo-labels would outvote them."""
    taught = sample_per_class(space.taught.clamp(min=-1) + 1, SAMPLE)
    taught = taught[space.taught[taught] >= 0]
    source, known, target = _on_one_sphere(space, start.mean(0))
    anchors = torch.cat([source, target[taught]])
    matrix = kernel(anchors, anchors)
    matrix[len(source) :, len(source) :] *= SAME_DOMAIN
    wanted = torch.cat([known, pinned(start, space.taught)[taught]]) - 1 / start.shape[1]
    weights = _solve(_penalised_root(matrix), wanted)
    weights[len(source) :] *= SAME_DOMAIN
    blocks = ([kernel(block, anchors) @ weights] for block in target.split(BLOCK))
    (scores,) = join_blocks(blocks, len(target))
    return pinned((scores / TEMPERATURE + (start + 0.03).log()).softmax(1), space.taught)


def kernel(x: Tensor, y: Tensor) -> Tensor:
    """Between points of unit length."""
    return (x @ y.T).sub_(1).mul_(SHARPNESS).exp_()


def _on_one_sphere(space: Space, sizes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A sample of the source, its one-hot labels, and the target, with the shift removed."""
    chosen = sample_per_class(space.labels, SAMPLE)
    return (
        F.normalize(space.source[chosen] - sizes @ space.means),
        F.one_hot(space.labels[chosen], len(sizes)).to(sizes.dtype),
        F.normalize(space.target - space.target.mean(0)),
    )


def _penalised_root(matrix: Tensor) -> Tensor:
    matrix.diagonal().add_(PENALTY)
    return torch.linalg.cholesky(matrix)


def _solve(root: Tensor, wanted: Tensor) -> Tensor:
    """`torch.cholesky_solve`, without its copy of the root."""
    half = torch.linalg.solve_triangular(root, wanted, upper=False)
    return torch.linalg.solve_triangular(root.mT, half, upper=True)
