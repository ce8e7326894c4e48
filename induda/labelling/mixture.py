"""What moved the target: a shift, a change of class sizes, or both.

In the space of a linear classifier's scores, a target image is taken to be a source image that
has faded and shifted, with noise. Priors share the move of the mean out between the shift and
the class sizes.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from induda.labelling.space import BLOCK, SAMPLE, LabellerSettings, Space
from induda.tensor_ops import class_means, join_blocks, sample_per_class, shares_of

STEPS = 30
FREE_SHIFT_COST = 0.06  # in log-likelihood of a score: what a shift beyond the prior must gain
MOST_COMPONENTS = 1000
ISOTROPY = 0.004  # of the total variance, in every direction


class Scores(NamedTuple):
    """In C - 1 axes, along each of which a shift is equally likely."""

    source: Tensor  # (M, C - 1), each from a fit that left that image out
    target: Tensor  # (N, C - 1)
    shift_variance: Tensor


def ridge_scores(space: Space, ridge: float) -> Scores:
    x, means, classes = space.source, space.means, len(space.shares)
    identity = x.new_ones(x.shape[1]).diag()
    covariance = x.T @ x / len(x)
    variance = covariance.trace() + 1e-9
    inverse = torch.linalg.inv(covariance + ridge * variance * identity)
    wanted = F.one_hot(space.labels, classes).float()
    wanted = (wanted - wanted.mean(0))[:, 1:]
    weight = inverse @ x.T @ wanted / len(x)
    leverage = (((x @ inverse * x).sum(1, keepdim=True) + 1) / len(x)).clamp(max=0.99)
    left_out = (x @ weight - leverage * wanted) / (1 - leverage)

    # A shift runs along the directions in which images vary anyway, and a little along all
    residuals = x - means[space.labels]
    shape = residuals.T @ residuals / len(x) + ISOTROPY * variance * identity
    sizes, axes = torch.linalg.eigh(weight.T @ shape @ weight)
    whiten = axes / sizes.clamp(min=1e-6 * sizes[-1] + 1e-12).sqrt()
    # No change of class sizes can move the mean off the classes' own directions
    moved = space.target.mean(0)
    unexplained = moved - moved @ torch.linalg.pinv(means, rtol=1e-4) @ means
    shift_variance = unexplained.square().sum() / shape.trace()
    return Scores(left_out @ whiten, space.target @ weight @ whiten, shift_variance + 1e-7)


def mixture_posterior(space: Space, settings: LabellerSettings) -> Tensor:
    """Each target image's class probabilities (N, C)."""
    scores = ridge_scores(space, settings.ridge)
    usual, likelihood = _fit(space, scores, settings, settings.shift * scores.shift_variance)
    free, free_likelihood = _fit(space, scores, settings, None)
    # A free shift must explain a change of sizes away, not make one: it can fit by collapsing
    change, free_change = ((p.mean(0) - space.shares).abs().sum() for p in (usual, free))
    is_better = free_likelihood > likelihood + FREE_SHIFT_COST and free_change < change
    return free if is_better else usual


def _fit(
    space: Space, scores: Scores, settings: LabellerSettings, shift_variance: Tensor | None
) -> tuple[Tensor, float]:
    """By EM: the posterior, and the log-likelihood of a score. With no variance, any shift goes."""
    classes = len(space.shares)
    means = class_means(scores.source, space.labels, classes)
    noise = spread = (scores.source - means[space.labels]).square().mean() + 1e-6
    chosen = sample_per_class(space.labels, MOST_COMPONENTS)
    components, labels = scores.source[chosen], space.labels[chosen]
    counts = shares_of(labels, classes).clamp(min=1e-9)

    sample = scores.target[:SAMPLE]
    sizes, shift = space.shares, sample.mean(0) * (shift_variance is None)
    variances = [part.var(0, correction=0).sum() + 1e-9 for part in (sample, scores.source)]
    contrast = (variances[0] / variances[1]).sqrt().clamp(0.05, 1)

    lengths = components.square().sum(1)
    members = F.one_hot(labels, classes).to(components.dtype)
    # One product then gives all that an image expects of its component
    moments = torch.cat([members, components, lengths[:, None]], 1)

    def logits_of(points: Tensor, taught: Tensor) -> Tensor:
        """Of the components, without the term that is the same for them all."""
        prior = (sizes / counts).log()[labels] - contrast**2 * lengths / (2 * noise)
        logits = torch.addmm(prior, points - shift, components.T * (contrast / noise))
        rows = taught >= 0
        logits[rows] = logits[rows].masked_fill(taught[rows, None] != labels, -1e30)
        return logits

    for _ in range(STEPS):
        logits, moved = logits_of(sample, space.taught[:SAMPLE]), sample - shift
        by_class, expected, energies = (logits.softmax(1) @ moments).split(
            [classes, classes - 1, 1], 1
        )
        energy, length = energies.sum() + 1e-9, moved.square().sum()
        common = length / len(sample) / (2 * noise)
        squared = length - 2 * contrast * (moved * expected).sum() + contrast**2 * energy
        sizes = settings.trust * by_class.mean(0) + settings.sizes * space.shares
        sizes = sizes / sizes.sum()
        shift = (sample - contrast * expected).mean(0)
        if shift_variance is not None:
            shift = shift * shift_variance / (shift_variance + noise / settings.trust)
        contrast = (((sample - shift) * expected).sum() / energy).clamp(0.05, 1.2)
        noise = (squared / sample.numel()).clamp(min=0.1 * spread)

    likelihood = (logits.logsumexp(1).mean() - common) / (classes - 1) - noise.log() / 2
    blocks = zip(scores.target.split(BLOCK), space.taught.split(BLOCK), strict=True)
    posteriors = ([logits_of(*block).softmax(1) @ members] for block in blocks)
    return join_blocks(posteriors, len(space.target))[0], float(likelihood)
