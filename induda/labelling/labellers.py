"""The pseudo-labellers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from induda.labelling import NO_CLASS, UNTAUGHT
from induda.labelling.clustering import cluster
from induda.labelling.graph import NEIGHBOURS, cut, purity
from induda.labelling.mixture import mixture_posterior
from induda.labelling.self_training import self_train, spread_taught
from induda.labelling.space import LabellerSettings, Space, shared_space
from induda.labelling.unfamiliar import fit_familiarity
from induda.method.kmeans import spherical_kmeans
from induda.tensor_ops import class_means

SIZE_COST = 0.04  # of leaving the source's class sizes, beside that of cutting the graph
RENAMING_COST = 1.5  # for each class, in surely labelled images that were taught otherwise
SET_ASIDE = 0.99  # the `unfamiliar` from which an image has no say


class Labelling(NamedTuple):
    probabilities: Tensor  # (N, C)
    cosines: Tensor  # (N, C): between each image and each centre
    centres: Tensor  # (C, D), in the labeller's own space
    support: Tensor | None = None  # (N): how far the labeller's parts agree on each image's label

    @property
    def labels(self) -> Tensor:
        return self.probabilities.argmax(1)

    @property
    def distances(self) -> Tensor:
        """(1 - cos) / 2 between each image and its class's centre."""
        return (1 - self.cosines.gather(1, self.labels[:, None])[:, 0]) / 2


class Evidence(NamedTuple):
    source: Sequence[Tensor]  # views (M, D), of which the first is the current features
    labels: Tensor  # (M)
    target: Sequence[Tensor]  # the same views (N, D)
    source_only: Tensor  # (N, C): the logits of a model that never saw the target
    taught: Tensor | None = None  # (N): a person's class number, `NO_CLASS` or `UNTAUGHT`


Labeller = Callable[[Evidence], Labelling]


def kmeans_labeller(evidence: Evidence) -> Labelling:
    """The paper's: spherical k-means, started from the source's class centres."""
    source, points = (F.normalize(views[0].float()) for views in (evidence.source, evidence.target))
    start = class_means(source, evidence.labels, evidence.source_only.shape[1])
    found, centres = spherical_kmeans(points, F.normalize(start))
    return Labelling(F.one_hot(found, len(centres)).float(), points @ centres.T, centres)


def refined_labeller(
    evidence: Evidence,
    settings: LabellerSettings = LabellerSettings(),  # noqa: B008
) -> Labelling:
    """Ours. docs/method.md states its model."""
    source, labels, target, _, taught = evidence
    if taught is None:
        taught = labels.new_full((len(target[0]),), UNTAUGHT)
    space = shared_space(source, labels, target, taught, settings.dimensions)
    source_purity = purity(source[-1], labels)  # of a frozen view: training makes any source pure

    unfamiliar = fit_familiarity(source[0], labels, target[0], taught).of_stored(target[0])
    takes_part = (taught >= 0) | ((unfamiliar < SET_ASIDE) & (taught != NO_CLASS))
    takes_part |= takes_part.sum() <= NEIGHBOURS
    fitted = space if takes_part.all() else space.only(takes_part)
    if (taught >= 0).any():
        untaught = fitted._replace(taught=torch.full_like(fitted.taught, UNTAUGHT))
        fitted = _renamed(fitted, *_least_energy(untaught, source_purity, settings))
    found, support = _least_energy(fitted, source_purity, settings)

    # The images that were set aside go to their nearest centre
    origin = fitted.target.mean(0) - found.mean(0) @ (fitted.means - fitted.means.mean(0))
    points = F.normalize(space.target - origin)
    centres = F.normalize(found.T @ points[takes_part])
    cosines = points @ centres.T
    probabilities = (20 * cosines).softmax(1).index_put_((takes_part,), found)
    support = torch.zeros_like(unfamiliar).index_put_((takes_part,), support)
    return Labelling(probabilities, cosines, centres, support)


LABELLERS: dict[str, Labeller] = {"kmeans": kmeans_labeller, "refined": refined_labeller}


def _least_energy(
    space: Space, source_purity: float, settings: LabellerSettings
) -> tuple[Tensor, Tensor]:
    """The probabilities (N, C) of the proposal with the least energy, and their support (N)."""
    posterior, classes = mixture_posterior(space, settings), len(space.shares)
    # Clusters count for as much as they follow the classes in the source
    coupling = settings.coupling * (classes - 1) * source_purity**4

    def energy(proposal: Tensor) -> float:
        labels = proposal.argmax(1)
        misfit = -(posterior.gather(1, labels[:, None]) + 1e-9).log().mean()
        sizes = (labels.bincount(minlength=classes) + 1.0).float() / (len(labels) + classes)
        size_change = -float(space.shares @ sizes.log())
        return float(misfit) + coupling * (cut(space.graph, labels) + SIZE_COST * size_change)

    proposals = [self_train(space, posterior)]
    if coupling:
        equal = torch.full_like(space.shares, 1 / classes)
        proposals += [cluster(space, space.shares), cluster(space, equal)]
    best = min(proposals, key=energy)
    if (space.taught >= 0).any():
        best = self_train(space, spread_taught(space, best))
    elif best is not proposals[0]:
        best = self_train(space, best)
    opinions = torch.stack([posterior, *proposals[:2], best, best]).mean(0)
    return best, opinions.gather(1, best.argmax(1, keepdim=True))[:, 0]


def _renamed(space: Space, untaught: Tensor, support: Tensor) -> Space:
    """Where taught images show that classes have traded places, the source's trade their names."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and rarely needed

    rows = space.taught >= 0
    votes = torch.full_like(space.shares, RENAMING_COST).diag()
    votes.index_put_((untaught[rows].argmax(1), space.taught[rows]), support[rows] ** 4, True)
    names = space.labels.new_tensor(linear_sum_assignment(votes.cpu().numpy(), maximize=True)[1])
    return space._replace(labels=names[space.labels], shares=space.shares[names.argsort()])
