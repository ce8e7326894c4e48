"""Distances between two class-aware batches, each of shape (..., P classes, K images, D)."""

from collections.abc import Callable

import torch
from torch import Tensor

Distance = Callable[[Tensor, Tensor], Tensor]

# Without a floor, a class whose points coincide gets a vanishing bandwidth and a huge gradient
BANDWIDTH_FLOOR = 0.1


def cdd(x: Tensor, y: Tensor) -> Tensor:
    """Contrastive domain discrepancy (Kang et al., 2019), of shape (...).

    The mean MMD between a class of `x` and the same class of `y`, less the mean between different
    classes. The bandwidth keeps its gradient: detached, it rewards inflating the features.

    >>> x = torch.eye(3)[:, None].repeat(1, 2, 1)
    >>> bool(cdd(x, x) < 0 < cdd(x, x.roll(1, 0)))
    True
    """
    classes, images = x.shape[-3:-1]
    squared = _squared_distances(torch.cat([x, y], -3).flatten(-3, -2))
    points = 2 * classes * images
    floor = BANDWIDTH_FLOOR * squared.sum((-2, -1)) / (points * (points - 1))

    # blocks[..., c, c', i, j] is between image i of class c and image j of class c'
    blocks = squared.unflatten(-1, (-1, images)).unflatten(-3, (-1, images)).transpose(-3, -2)
    within = blocks.diagonal(dim1=-4, dim2=-3).movedim(-1, -3)
    xy = blocks[..., :classes, classes:, :, :]
    xx = within[..., :classes, None, :, :].expand_as(xy)
    yy = within[..., None, classes:, :, :].expand_as(xy)
    pairs = torch.stack([xx, yy, xy], -3).flatten(-2)

    sums = pairs.sum(-1)
    bandwidth = (sums.sum(-1) + sums[..., 2]) / (2 * images * (2 * images - 1))
    bandwidth = torch.maximum(bandwidth, floor[..., None, None]) + 1e-12
    multiples = torch.logspace(-2, 2, 5, base=2, device=x.device, dtype=squared.dtype)
    scaled = pairs[..., None] / (bandwidth[..., None, None, None] * multiples)
    kernel = (-scaled).exp().sum(-1).mean(-1)
    mmd = kernel[..., 0] + kernel[..., 1] - 2 * kernel[..., 2]

    same = mmd.diagonal(dim1=-2, dim2=-1).sum(-1)
    different = mmd.sum((-2, -1)) - same
    return same / classes - different / max(1, classes * (classes - 1))


def l2(x: Tensor, y: Tensor) -> Tensor:
    """The paper's ablation: the mean squared distance between paired points, of shape (...).

    It is divided by the points' variance, so that the loss weights mean the same as with CDD.
    """
    variance = torch.cat([x, y], -3).flatten(-3, -2).var(-2).sum(-1)
    return (x - y).square().sum(-1).mean((-2, -1)) / (variance + 1e-12)


DISTANCES: dict[str, Distance] = {"cdd": cdd, "l2": l2}


def _squared_distances(points: Tensor) -> Tensor:
    centred = points - points.mean(-2, keepdim=True)  # keeps the subtraction below accurate
    products = centred @ centred.mT
    norms = products.diagonal(dim1=-2, dim2=-1)
    return (norms[..., :, None] + norms[..., None, :] - 2 * products).clamp(min=0)
