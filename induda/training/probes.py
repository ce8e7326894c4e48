"""The paper's claim, measured: which half of the latent tells the class, and which the domain."""

import torch
import torch.nn.functional as F
from torch import Tensor

MOST_PROBED = 2000  # images of each domain


def probe_halves(
    latents: Tensor, labels: Tensor, in_target: Tensor, masks: Tensor
) -> dict[str, float]:
    """Held-out accuracy of linear probes, as a mean over classes or over the two domains.

    Each class has its own mask, whose pattern of zeros would give the class away. So each class
    gets one-against-all probes that read that class's channels of every image.
    """
    held_out = torch.arange(len(latents), device=latents.device) % 2 == 1
    x = latents - latents[~held_out].mean(0)
    train, test = x[~held_out], x[held_out]
    domain = in_target.long()
    weights = (1 / domain.bincount())[domain][~held_out, None]  # the domains count equally
    wanted = torch.cat([F.one_hot(labels, len(masks)), 2 * domain[:, None] - 1], 1)[~held_out]
    train = train - (weights * train).sum(0) / weights.sum()
    test = test - (weights * x[~held_out]).sum(0) / weights.sum()
    covariance = (weights * train).T @ train
    covariance.diagonal().add_(0.3 * covariance.diagonal().mean() + 1e-8)
    correlation = (weights * train).T @ wanted.float()

    scores = {}
    for half, channels in (("invariant", masks), ("specific", ~masks)):
        outputs = []
        for number, kept in enumerate(channels):
            lower = torch.linalg.cholesky(covariance[kept][:, kept])
            outputs.append(
                test[:, kept] @ torch.cholesky_solve(correlation[kept][:, [number, -1]], lower)
            )
        is_class, is_target = torch.stack(outputs, 1).unbind(2)
        own_verdict = is_target.gather(1, labels[held_out, None])[:, 0] > 0
        scores[f"class_from_{half}"] = mean_class_accuracy(is_class.argmax(1), labels[held_out])
        scores[f"domain_from_{half}"] = mean_class_accuracy(own_verdict.long(), domain[held_out])
    return scores


def mean_class_accuracy(predictions: Tensor, truth: Tensor) -> float:
    """The mean of the accuracies of the classes that occur in `truth`."""
    sizes = truth.bincount()
    right = truth[predictions == truth].bincount(minlength=len(sizes))
    return float((right[sizes > 0] / sizes[sizes > 0]).double().mean())
