"""The paper's claim, measured: which half of the latent tells the class, and which the domain."""

import torch
import torch.nn.functional as F
from torch import Tensor

from induda.method.flows import Flow
from induda.scoring import mean_class_accuracy
from induda.training.state import Features

MOST_PROBED = 2000  # images of each domain


@torch.no_grad()
def probe_flow(
    flow: Flow, features: Features, pseudo_labels: Tensor, masks: Tensor
) -> dict[str, float]:
    source, target = features.source[:MOST_PROBED], features.target[:MOST_PROBED]
    if min(len(source), len(target)) < 4:
        return {}
    zs, zt = flow.encode(source.float(), target.float())
    labels = torch.cat([features.source_labels[:MOST_PROBED], pseudo_labels[:MOST_PROBED]])
    in_target = torch.arange(len(labels), device=labels.device) >= len(zs)
    return probe_halves(torch.cat([zs, zt]), labels, in_target, masks)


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

    def score(found: Tensor, truth: Tensor) -> float:
        return mean_class_accuracy(found.tolist(), truth[held_out].tolist())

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
        scores[f"class_from_{half}"] = score(is_class.argmax(1), labels)
        scores[f"domain_from_{half}"] = score(own_verdict.long(), domain)
    return scores
