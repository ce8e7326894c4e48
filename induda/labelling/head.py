"""The head that ships: fitted on the source and the pseudo-labelled target."""

import torch
import torch.nn.functional as F
from torch import Tensor

from induda.models.heads import ridge
from induda.tensor_ops import sample_per_class

MOST_FITTED = 15_000  # images of each domain
PENALTY = 0.1  # times the features' mean variance
TARGET_WEIGHT = 3.0  # of the whole target, beside the whole source
LEAST_WEIGHT = 0.4  # that a label keeps, so that the head still gives it
SUREST = 0.99


def fit_head(
    source: Tensor, labels: Tensor, target: Tensor, pseudo_labels: Tensor, support: Tensor
) -> tuple[Tensor, Tensor]:
    """Weight (C, D) and bias (C). Its confidence on the target follows the labels' `support`."""
    classes = int(labels.max()) + 1
    from_source, from_target = (sample_per_class(y, MOST_FITTED) for y in (labels, pseudo_labels))
    xs, xt = source[from_source].float(), target[from_target].float()
    ys, yt = (
        F.one_hot(y, classes).float() for y in (labels[from_source], pseudo_labels[from_target])
    )
    sure = support[from_target, None]

    softened = yt.lerp(torch.full_like(yt, 1 / classes), (1 - LEAST_WEIGHT) * (1 - sure))
    importance = xs.new_full((len(xs) + len(xt),), 1 / len(xs))
    importance[len(xs) :] = TARGET_WEIGHT / len(xt)
    both = torch.cat([xs, xt])
    weight, bias = ridge(both, torch.cat([ys, softened]), importance, PENALTY / both.shape[1])

    # The scale at which the mean confidence is the mean support
    scores, scales = F.linear(xt, weight, bias), torch.logspace(0, 2.5, 101, device=xs.device)
    confidences = torch.stack([(scale * scores).softmax(1).amax(1).mean() for scale in scales])
    scale = scales[(confidences - sure.mean().clamp(max=SUREST)).abs().argmin()]
    return scale * weight, scale * bias
