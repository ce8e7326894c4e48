"""How common each class is in the target, and pulling soft labels toward that mix."""

import torch
from torch import Tensor

PULL = 0.7


def shares_of(labels: Tensor, classes: int) -> Tensor:
    return labels.bincount(minlength=classes) / len(labels)


def evenness(shares: Tensor) -> float:
    """The effective number of classes, as a share of all: 1 if equal, 1/3 if only a third occur.

    >>> round(evenness(torch.tensor([0.5, 0.5, 0.0, 0.0])), 2)
    0.5
    """
    return float(torch.special.entr(shares).sum().exp()) / len(shares)


def as_mix(shares: Tensor) -> Tensor:
    """`shares` with a little left for absent classes, so that they can come back."""
    return (shares + 0.02 / len(shares)) / 1.02


def pull_toward(logits: Tensor, mix: Tensor) -> Tensor:
    """Probabilities (N, C) with class biases that bring their mean part of the way to `mix`."""
    odds = logits.softmax(1) + 1e-20
    boost = torch.ones_like(mix)
    for _ in range(20):
        found = (1 / (odds @ boost)) @ odds / len(odds)
        boost = (mix / (found + 1e-12)) ** PULL
    pulled = odds * boost
    return pulled / pulled.sum(1, keepdim=True)
