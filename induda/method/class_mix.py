"""How common each class is in the target, and pulling soft labels toward that mix.

Pulling toward equal sizes repairs classes that the domain shift has starved, and ruins a target
whose classes really are unequal. So the pull follows the source centres' votes as far as those are
too uneven for the shift to explain.
"""

import torch
from torch import Tensor

# Evenness of the votes: above the first the classes count as equal, below the second as voted
EVEN, UNEVEN = 0.93, 0.83
PULL = 0.7


def evenness(shares: Tensor) -> float:
    """The effective number of classes, as a share of all: 1 if equal, 1/3 if only a third occur.

    >>> round(evenness(torch.tensor([0.5, 0.5, 0.0, 0.0])), 2)
    0.5
    """
    return float(torch.special.entr(shares).sum().exp()) / len(shares)


def trust_in_votes(shares: Tensor) -> float:
    """From 0, for votes as even as a balanced target gives, to 1."""
    return min(1.0, max(0.0, (EVEN - evenness(shares)) / (EVEN - UNEVEN)))


def expected_mix(shares: Tensor, trust: float) -> Tensor:
    """Equal sizes at a `trust` of 0, and the voted `shares` at 1."""
    mix = (shares + 0.02 / len(shares)) ** trust
    return mix / mix.sum()


def pull_toward(logits: Tensor, mix: Tensor) -> Tensor:
    """Probabilities (N, C) with class biases that bring their mean part of the way to `mix`."""
    odds = logits.softmax(1) + 1e-20
    boost = torch.ones_like(mix)
    for _ in range(20):
        found = (1 / (odds @ boost)) @ odds / len(odds)
        boost = (mix / (found + 1e-12)) ** PULL
    pulled = odds * boost
    return pulled / pulled.sum(1, keepdim=True)
