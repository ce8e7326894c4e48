"""Independent feature decomposition: the flow's loss, and the ideal features that it gives.

Features have shape (P, K, D), and masks (P, 1, D).
"""

from typing import NamedTuple

import torch
from torch import Tensor

from induda.method.distances import Distance, cdd
from induda.method.flows import Flow, Pair


def flow_losses(
    flow: Flow, source: Tensor, target: Tensor, masks: Tensor, swap_distance: Distance
) -> dict[str, Tensor]:
    """L_swap and L_con (He et al., 2023), and a term that keeps the latents from growing."""
    zs, zt = flow.encode(source, target)
    swapped = flow.decode(torch.where(masks, zt, zs), torch.where(masks, zs, zt))
    features = torch.stack([source, target])
    growth = (torch.stack([zs, zt]).square().mean() + 1e-12) / (features.square().mean() + 1e-12)
    return {
        "swap": swap_distance(torch.stack(swapped), features).sum(),
        "con": cdd(masks * zs, masks * zt),
        "size": growth.log().square(),
    }


class Noise(NamedTuple):
    """What replaces the domain-specific channels. The paper's N(0, I) lies far off the latents."""

    mean: Tensor  # (C, D): each class's mean latent
    deviation: Tensor  # (D): pooled within the classes

    def draw(self, classes: Tensor, like: Tensor) -> Tensor:
        return self.mean[classes, None] + self.deviation * torch.randn_like(like)


@torch.no_grad()
def fit_noise(
    flow: Flow, source: Tensor, source_labels: Tensor, target: Tensor, target_labels: Tensor
) -> Noise:
    """From the latents of the source (N, D) and the confident target (M, D), a block at a time."""
    labels = torch.cat([source_labels, target_labels])
    sizes = labels.bincount()[:, None]
    sums = source.new_zeros(len(sizes), source.shape[1], dtype=torch.float64)
    squares = torch.zeros_like(sums[0])
    blocks = len(labels) // 4096 + 1
    parts = (t.tensor_split(blocks) for t in (source, source_labels, target, target_labels))
    for fs, ys, ft, yt in zip(*parts, strict=True):
        latents = torch.cat(flow.encode(fs.float(), ft.float())).double()
        sums.index_add_(0, torch.cat([ys, yt]), latents)
        squares += latents.square().sum(0)
    mean = sums / sizes.clamp(min=1)
    variance = (squares - (sums * mean).sum(0)).clamp(min=0) / len(labels)
    return Noise(mean.float(), variance.sqrt().float())


@torch.no_grad()
def ideal_features(
    flow: Flow, source: Tensor, target: Tensor, masks: Tensor, noise: Noise, classes: Tensor
) -> Pair:
    """G^-1(m z + (1 - m) r), for the stored features that the flow was trained on."""
    zs, zt = (torch.where(masks, z, noise.draw(classes, z)) for z in flow.encode(source, target))
    return flow.decode(zs, zt)
