"""Fitting the score that finds images of no class."""

import torch
import torch.nn.functional as F
from torch import Tensor

from induda.labelling import NO_CLASS, UNTAUGHT
from induda.labelling.graph import neighbour_graph, smooth
from induda.labelling.space import MOST_SOURCE_IMAGES, SAMPLE
from induda.models.familiarity import Familiarity
from induda.models.heads import ridge
from induda.tensor_ops import sample_per_class

SOURCE_PENALTY = 0.004
TARGET_PENALTY = 0.0003
REACH = 0.8


def fit_familiarity(source: Tensor, labels: Tensor, target: Tensor, taught: Tensor) -> Familiarity:
    """It uses no pseudo-label, as those put every image into a class."""
    classes = int(labels.max()) + 1
    chosen = sample_per_class(labels, MOST_SOURCE_IMAGES)
    xs, ys = F.normalize(source[chosen].float()), labels[chosen]
    rows = (taught == UNTAUGHT).long().argsort(stable=True)[:SAMPLE]  # the taught ones first
    xt, taught = F.normalize(target[rows].float()), taught[rows]

    # The evidence for each class, with the target's mean moved onto the source's. The classes
    # count equally, or a rare one's images would all seem unfamiliar
    weight, bias = ridge(
        xs, F.one_hot(ys, classes).float(), 1 / ys.bincount()[ys].float(), SOURCE_PENALTY
    )
    bias = bias + weight @ (xs.mean(0) - xt.mean(0))
    evidence = F.linear(xt, weight, bias).amax(1)
    typical = evidence.median().clamp(min=1e-6)
    evidence = evidence / typical

    # An image's neighbours know better than it does. A linear term learns what they would add
    known = torch.where(taught >= 0, evidence.clamp(min=1), evidence * (taught != NO_CLASS))
    pair = smooth(neighbour_graph(xt), torch.stack([known, torch.ones_like(known)], 1), REACH)
    wanted = torch.where(taught == UNTAUGHT, pair[:, 0] / pair[:, 1], known) - evidence
    correction = ridge(xt, wanted[:, None], torch.ones_like(wanted), TARGET_PENALTY)

    fitted = Familiarity(xs.shape[1], classes).to(xs.device)
    fitted.weight, fitted.bias = weight / typical + correction[0], bias / typical + correction[1]
    distances = (xt - xt.mean(0)).square().sum(1)
    fitted.centre = xt[distances <= distances.median()].mean(0)
    # The source's spread too, since a small target may hold a single class
    spreads = (xt - fitted.centre).square().sum(1).median(), xs.var(0, correction=0).sum()
    fitted.spread = torch.maximum(*spreads) + 1e-6
    return fitted
