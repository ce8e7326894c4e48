"""The mask bank: for each class, the channels that count as domain-invariant."""

from collections.abc import Callable

import torch
from torch import Tensor


def mask_bank(
    head: Callable[[Tensor], Tensor], features: Tensor, labels: Tensor, tau_frac: float
) -> Tensor:
    """Booleans of shape (C, D), from source `features` (N, D) and their `labels` (N).

    A channel is kept where the gradient of the class's output exceeds a threshold for every image
    of the class. The threshold keeps `tau_frac` of the channels, so this ranks by the minimum.

    >>> weights = torch.tensor([[3.0, 1.0, 2.0, 0.0], [0.0, 1.0, 2.0, 3.0]])
    >>> mask_bank(lambda f: f @ weights.T, torch.rand(2, 4), torch.arange(2), 0.5).int()
    tensor([[1, 0, 1, 0],
            [0, 0, 1, 1]], dtype=torch.int32)
    """
    channels = features.shape[1]
    lowest = torch.full((int(labels.max()) + 1, channels), torch.inf, device=features.device)
    for block, own in zip(features.split(8192), labels.split(8192), strict=True):
        block = block.detach().float().requires_grad_()
        (gradient,) = torch.autograd.grad(head(block).gather(1, own[:, None]).sum(), block)
        lowest.scatter_reduce_(0, own[:, None].expand_as(gradient), gradient, "amin")
    kept = lowest.argsort(dim=1, descending=True, stable=True)[
        :, : max(1, round(tau_frac * channels))
    ]
    return torch.zeros_like(lowest, dtype=torch.bool).scatter_(1, kept, True)
