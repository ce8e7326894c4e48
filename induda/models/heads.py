"""Fitting the linear head on stored features."""

import torch
import torch.nn.functional as F
from torch import Tensor

from induda.tensor_ops import join_blocks, sample_per_class

LABEL_SMOOTHING = 0.1
# The spread of ResNet-50's features on photographs, for which the rates were set
FEATURE_SPREAD = 16.0
MOST_FITTED = 30_000


def feature_scale(features: Tensor) -> Tensor:
    """The factor that gives `features` (N, D) the standard spread about their mean."""
    spread = features[:MOST_FITTED].float().var(0, correction=0).sum().sqrt()
    return torch.where(spread > 1e-4, FEATURE_SPREAD / spread, 1.0)


@torch.no_grad()
def stored_logits(head: torch.nn.Linear, features: Tensor) -> Tensor:
    """For float16 `features` (N, D), a block at a time."""
    return join_blocks(([head(block.float())] for block in features.split(8192)), len(features))[0]


def fit_logistic(
    features: Tensor, labels: Tensor, classes: int, steps: int = 150
) -> tuple[Tensor, Tensor]:
    """Weight (C, D) and bias (C): full-batch steps of SGD from zero, on centred features."""
    chosen = sample_per_class(labels, MOST_FITTED)
    x = features[chosen].float()
    centre = x.mean(0)
    x = F.pad(x - centre, (0, 1), value=1.0)
    wanted = F.one_hot(labels[chosen], classes) * (1 - LABEL_SMOOTHING) + LABEL_SMOOTHING / classes
    weight = x.new_zeros(classes, x.shape[1])
    velocity = torch.zeros_like(weight)
    for _ in range(steps):
        gradient = ((x @ weight.T).softmax(1) - wanted).T @ x / len(x)
        velocity = 0.9 * velocity + gradient + 5e-4 * weight
        weight = weight - 0.02 * velocity
    return weight[:, :-1], weight[:, -1] - weight[:, :-1] @ centre


def ridge(x: Tensor, wanted: Tensor, importance: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
    """Weight (C, D) and bias (C) by weighted regression. `penalty` is a share of x's variance."""
    share = (importance / importance.sum())[:, None]
    centre = (share * x).sum(0)
    x = x - centre
    covariance = ((share * x).T @ x).double()
    covariance.diagonal().add_(penalty * covariance.trace() + 1e-8)
    weight = torch.linalg.solve(covariance, ((share * x).T @ wanted).double()).T.float()
    return weight, (share * wanted).sum(0) - weight @ centre
