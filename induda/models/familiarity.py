"""How unlike all the classes an image is, from its features alone."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from induda.tensor_ops import join_blocks

UNFAMILIAR = 0.5  # from this score on, an image probably shows none of the classes
LEAST_EVIDENCE = 0.6  # of the typical target image's
SOFTNESS = 0.08
FAR = 3.0  # times the typical target image's squared distance from the centre


class Familiarity(nn.Module):
    """Features (N, D) to `unfamiliar` (N), from 0 to 1.

    An image is familiar if a linear score finds evidence for some class in it, and it does not lie
    far from the target, where a linear score means nothing.
    """

    weight: Tensor
    bias: Tensor
    centre: Tensor
    spread: Tensor

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(classes, channels))
        self.register_buffer("bias", torch.ones(classes))
        self.register_buffer("centre", torch.zeros(channels))
        self.register_buffer("spread", torch.ones(()))

    def forward(self, features: Tensor) -> Tensor:
        unit = F.normalize(features.float())
        evidence = F.linear(unit, self.weight, self.bias).amax(1)
        distance = (unit - self.centre).square().sum(1) / (FAR * self.spread)
        evidence = evidence / distance.clamp(min=1).square()
        return ((LEAST_EVIDENCE - evidence) / SOFTNESS).sigmoid()

    def of_stored(self, features: Tensor) -> Tensor:
        """For a whole domain in float16, a block at a time."""
        return join_blocks(([self(block)] for block in features.split(8192)), len(features))[0]
