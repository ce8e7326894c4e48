"""Correcting cluster labels by kernel regression, in which no image votes for itself.

A cluster has one centre, and its members hold that centre in place. This sees classes with
several looks, and lets the rest of the data outvote a member.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from induda.labelling.class_mix import pull_toward
from induda.labelling.graph import NEIGHBOURS, smooth
from induda.labelling.refinement import Space
from induda.tensor_ops import class_means, sample_per_class

MOST_ANCHORS = 3000  # of each domain, which bounds the kernel matrix
SHARPNESS = 2.0
PENALTY = 0.3
STEPS = 6
TEMPERATURE = 0.1


def second_opinion(space: Space, probabilities: Tensor, mix: Tensor) -> Tensor:
    """New `probabilities` (N, C) for the target, from the source and the rest of the target."""
    if len(space.target) <= NEIGHBOURS:  # centred on so few, an image says nothing of itself
        return probabilities
    classes, labels = len(mix), space.labels
    source = F.normalize(space.source - mix @ class_means(space.source, labels, classes))
    target = F.normalize(space.target)
    from_source = sample_per_class(labels, MOST_ANCHORS)
    from_target = sample_per_class(probabilities.argmax(1), MOST_ANCHORS)
    anchors = torch.cat([source[from_source], target[from_target]])
    matrix = _kernel(anchors, anchors)
    matrix.diagonal().add_(PENALTY)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(matrix))
    known = F.one_hot(labels[from_source], classes).to(source.dtype)
    everyone = torch.arange(len(target), device=target.device)
    others = everyone[~torch.isin(everyone, from_target)]

    for _ in range(STEPS):
        wanted = torch.cat([known, probabilities[from_target]]) - 1 / classes
        weights = inverse @ wanted
        scores = torch.empty_like(probabilities)
        for block in others.split(4096):
            scores[block] = _kernel(target[block], anchors) @ weights
        # For the anchors, the closed form of leaving each one out
        scores[from_target] = (wanted - weights / inverse.diagonal()[:, None])[len(known) :]
        logits = scores / scores.amax(1).mean().clamp(min=1e-6) / TEMPERATURE
        probabilities = smooth(space.graph, pull_toward(logits, mix), 0.6)
    return probabilities


def _kernel(x: Tensor, y: Tensor) -> Tensor:
    return (x @ y.T).sub_(1).mul_(SHARPNESS).exp_()
