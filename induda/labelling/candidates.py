"""Labelling under several guesses at the target's class sizes, and choosing without labels.

Equal sizes repair classes that the shift has starved, and ruin a target whose classes really
are unequal. No one guess always holds: a shift toward a class looks like more of that class.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from induda.labelling.class_mix import as_mix, evenness, shares_of
from induda.labelling.graph import smooth
from induda.labelling.refinement import Refined, Space, refine

# Evenness of the source centres' votes, over which the preference for equal sizes fades in
UNEVEN, EVEN = 0.89, 0.92
# The source-only model's certainty: below the first it is doubted, above the second believed
UNSURE, SURE = 0.45, 0.65


def best_candidate(space: Space, source_only: Tensor) -> Refined:
    """`source_only` (N, C) are the logits of a model that never saw the target."""
    classes = source_only.shape[1]
    uniform = source_only.new_full((classes,), 1 / classes)
    smoothed = smooth(space.graph, (2 * source_only).softmax(1), 0.8)
    source_only_mix = as_mix(shares_of(smoothed.argmax(1), classes))

    equal = refine(space, uniform, follow_votes=False)
    voted = refine(space, uniform, follow_votes=True)
    from_source_only = refine(space, source_only_mix, follow_votes=True, plain=0.5)
    centres = F.normalize(smoothed.T @ equal.points)
    unrefined = equal._replace(probabilities=smoothed, mix=source_only_mix, centres=centres)

    # Even votes are no accident among many classes. Between two, centring alone makes them so
    fade = min(1.0, max(0.0, (evenness(equal.votes) - UNEVEN) / (EVEN - UNEVEN)))
    # An unsure source-only model tends to put a whole domain into one class
    certainty = _certainty(source_only)
    for_equal = 1.5 * fade * (1 - certainty) * (math.log(classes) - 0.5)
    for_source_only = 6 * min(0.0, certainty - UNSURE)
    preferences = [for_equal, 0.0, for_source_only, for_source_only]
    candidates = [equal, voted, from_source_only, unrefined]
    if certainty > SURE:  # votes can merge a small class into its neighbour
        preferences.append(0.0)
        candidates.append(refine(space, source_only_mix, follow_votes=False))
    scores = [
        preference
        + plausibility(candidate.probabilities.argmax(1), space.graph, source_only, certainty)
        for preference, candidate in zip(preferences, candidates, strict=True)
    ]
    return candidates[scores.index(max(scores))]


def plausibility(labels: Tensor, graph: Tensor, source_only: Tensor, certainty: float) -> float:
    """High where `labels` cut few of the graph's edges, and follow the source-only logits.

    docs/results.md says how the weights were set.
    """
    members = F.one_hot(labels, source_only.shape[1]).to(source_only.dtype)
    between = members.T @ (graph @ members)
    between = between / between.sum().clamp(min=1e-12)
    cut = max(0.0, 1 - float(between.trace()))
    chance_cut = max(0.0, 1 - float(between.sum(0).square().sum()))  # of the labels, shuffled

    logits = source_only - source_only.mean(1, keepdim=True)
    x, y = ((table - table.mean(0)).flatten() for table in (logits, members))
    correlation = float(torch.cosine_similarity(x, y, dim=0))
    overruled = float((labels != source_only.argmax(1)).float().mean())
    return (
        -math.log(cut + 0.01)
        + 0.5 * math.log(chance_cut + 0.02)  # or a collapse, which cuts nothing, would win
        + 3 * max(0.0, correlation) ** 2
        - 2 * chance_cut  # so that no class is split for nothing
        - 40 * max(0.0, certainty - SURE) * overruled
    )


def _certainty(logits: Tensor) -> float:
    """The mean top probability, scaled to run from 0 at chance to 1."""
    classes = logits.shape[1]
    return (float(logits.softmax(1).amax(1).mean()) * classes - 1) / (classes - 1)
