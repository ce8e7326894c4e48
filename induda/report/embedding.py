"""The features of both domains in two dimensions, by t-SNE."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from sklearn.manifold import TSNE
from torch import Tensor

MOST_POINTS = 300  # of each domain


class Point(NamedTuple):
    x: float  # from 0 to 1
    y: float
    label: int
    in_target: bool


def embedding(source: Tensor, labels: Tensor, target: Tensor, predictions: Tensor) -> list[Point]:
    """The first images of each domain, which are stored in the random order of their hashes."""
    source, target = source[:MOST_POINTS], target[:MOST_POINTS]
    features = F.normalize(torch.cat([source, target]).float())
    distances = torch.cdist(features, features).numpy()
    tsne = TSNE(
        perplexity=min(20, len(features) / 3),
        max_iter=350,
        metric="precomputed",
        init="random",
        random_state=0,
    )
    places = tsne.fit_transform(distances)
    places = (places - places.min(0)) / (places.max(0) - places.min(0) + 1e-9)
    classes = torch.cat([labels[: len(source)], predictions[: len(target)]]).tolist()
    return [
        Point(x, y, label, number >= len(source))
        for number, ((x, y), label) in enumerate(zip(places.tolist(), classes, strict=True))
    ]
