"""Choosing the images whose labels would help most."""

import torch.nn.functional as F
from torch import Tensor

from induda.labelling import UNTAUGHT
from induda.labelling.self_training import PENALTY, kernel
from induda.labelling.space import SAMPLE

LEAST_DOUBT = 0.01


def worth_teaching(features: Tensor, doubt: Tensor, taught: Tensor, count: int) -> list[int]:
    """Up to `count` untaught rows, the best first.

    The labels' errors are taken for a Gaussian process, as large as each image's `doubt` (N) and
    alike for alike images. Each pick is the one that removes most of the variance that is left, so
    it is typical of a doubtful group, and the next one lies elsewhere.
    """
    rows = (taught == UNTAUGHT).nonzero()[:SAMPLE, 0]
    if not len(rows):
        return []
    points = F.normalize(features[rows].float())
    points = F.normalize(points - points.mean(0))
    covariance = kernel(points, points)
    covariance += covariance.mean() - covariance.mean(0) - covariance.mean(1, keepdim=True)
    variance = doubt[rows] + LEAST_DOUBT
    covariance *= variance.sqrt() * variance.sqrt()[:, None]
    noise, picks = PENALTY * variance.mean(), list[int]()
    for _ in range(min(count, len(rows))):
        gains = covariance.norm(dim=1).square() / (covariance.diagonal() + noise)
        gains[picks] = -1
        picks.append(pick := int(gains.argmax()))
        column = covariance[pick].clone()
        covariance.addr_(column, column / (column[pick] + noise), alpha=-1)
    return rows[picks].tolist()
