"""A domain's nearest-neighbour graph: smoothing labels along it, and how they cut it."""

import warnings

import torch
import torch.nn.functional as F
from torch import Tensor

from induda.tensor_ops import join_blocks, sample_per_class

NEIGHBOURS = 8
ONE_SIDED_WEIGHT = 0.1  # of an edge that only one of its two images chose
_PURITY_SAMPLE = 3000
_BLOCK_ENTRIES = 2**24


def nearest_neighbours(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Cosines and indices (N, count) of each unit point's nearest others, found in blocks."""
    size = max(1, _BLOCK_ENTRIES // len(points))

    def nearest(start: int) -> tuple[Tensor, Tensor]:
        cosines = points[start : start + size] @ points.T
        cosines.diagonal(start).fill_(-1)
        return cosines.topk(min(count, len(points)))

    cosines, indices = join_blocks(map(nearest, range(0, len(points), size)), len(points))
    return cosines, indices


def neighbour_graph(points: Tensor) -> Tensor:
    """Sparse, symmetric W (N, N): weights max(cos, 0)^3, scaled by degree^-1/2 on both sides."""
    cosines, others = nearest_neighbours(F.normalize(points - points.mean(0)), NEIGHBOURS)
    own = torch.arange(len(points), device=points.device)[:, None].expand_as(others)
    mutual = (others[others] == own[..., None]).any(-1)  # such an edge is listed from both ends
    weights = (
        cosines.clamp(min=0) ** 3 * torch.where(mutual, 0.5, ONE_SIDED_WEIGHT).float()
    ).flatten()
    rows, columns = torch.cat([own, others]).flatten(), torch.cat([others, own]).flatten()
    weights = weights.repeat(2)
    scale = points.new_zeros(len(points)).index_add_(0, rows, weights).clamp(min=1e-9).rsqrt()
    edges = torch.stack([rows, columns])
    values = scale[rows] * weights * scale[columns]
    with warnings.catch_warnings(action="ignore"):  # torch calls its sparse tensors beta
        return torch.sparse_coo_tensor(edges, values, (len(points),) * 2).coalesce().to_sparse_csr()


def smooth(graph: Tensor, probabilities: Tensor, reach: float) -> Tensor:
    """Eight steps of y = reach W y + (1 - reach) q, with each row then summing to one."""
    smoothed = probabilities
    for _ in range(8):
        smoothed = reach * (graph @ smoothed) + (1 - reach) * probabilities
    return smoothed / smoothed.sum(1, keepdim=True)


def cut(graph: Tensor, labels: Tensor) -> float:
    """The share of the edges' weight that joins different `labels`."""
    members = F.one_hot(labels).to(graph.dtype)
    joined = graph @ members
    return float((joined * (1 - members)).sum() / joined.sum().clamp(min=1e-12))


def purity(features: Tensor, labels: Tensor) -> float:
    """How far neighbours share their label: 0 if only by chance, 1 if always."""
    chosen = sample_per_class(labels, _PURITY_SAMPLE)
    graph, labels = neighbour_graph(F.normalize(features[chosen].float())), labels[chosen]
    by_chance = 1 - float((labels.bincount() / len(labels)).square().sum())
    return max(0.0, 1 - cut(graph, labels) / max(by_chance, 1e-9))
