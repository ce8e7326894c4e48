import math
import weakref

import pytest
import torch
import torch.nn.functional as F

from induda.labelling import graph, second_opinion
from induda.labelling.candidates import plausibility
from induda.labelling.labellers import LABELLERS, Evidence, refined_labeller
from induda.method.kmeans import spherical_kmeans
from induda.models.heads import fit_logistic, fit_ridge
from induda.tensor_ops import join_blocks, nearest_share, sample_per_class


def slow_kmeans(points, centres):
    centres, labels = list(centres), None
    while True:
        found = [max(range(len(centres)), key=lambda c: point @ centres[c]) for point in points]
        if found == labels:
            return labels, torch.stack(centres)
        labels = found
        for c in set(labels):
            total = sum(point for point, label in zip(points, labels, strict=True) if label == c)
            centres[c] = total / total.norm()


@pytest.mark.parametrize("seed", range(4))
def test_kmeans_equals_the_obvious_version_also_with_an_empty_cluster(seed):
    torch.manual_seed(seed)
    points = F.normalize(torch.rand(60, 5).double())
    centres = torch.cat([points[:3], -points[:1]])
    labels, found = spherical_kmeans(points, centres)
    slow_labels, slow_centres = slow_kmeans(points, centres)
    assert labels.tolist() == slow_labels
    torch.testing.assert_close(found, slow_centres)
    assert found[3].equal(centres[3])


@pytest.mark.parametrize("share", [0.1, 0.5, 0.625, 1.0])
def test_the_nearest_share_of_each_class_is_confident(share):
    distances, labels = torch.rand(100), torch.randint(4, (100,))
    confident = nearest_share(distances, labels, share)
    for c in range(4):
        own = distances[labels == c].sort().values
        assert (
            distances[confident & (labels == c)]
            .sort()
            .values.equal(own[: math.ceil(share * len(own) - 1e-6)])
        )


def test_neighbours_found_in_blocks_equal_those_of_the_whole_matrix(monkeypatch):
    monkeypatch.setattr(graph, "_BLOCK_ENTRIES", 700)
    points = F.normalize(torch.randn(100, 8))
    whole = (points @ points.T).fill_diagonal_(-1)
    assert graph.nearest_neighbours(points, 8)[1].equal(whole.topk(8).indices)
    dense = graph.neighbour_graph(points).to_dense()
    torch.testing.assert_close(dense, dense.T)
    assert torch.linalg.eigvalsh(dense).max() == pytest.approx(1, abs=1e-4)


def test_a_block_is_let_go_once_it_is_joined():
    made = []

    def blocks():
        for start in range(0, 10, 3):
            assert all(earlier() is None for earlier in made[:-1])
            block = torch.arange(start, min(start + 3, 10))
            made.append(weakref.ref(block))
            yield [block]

    assert join_blocks(blocks(), 10)[0].equal(torch.arange(10))


def shifted_domains(sizes):
    """Classes whose target is fainter, and moved toward the first class."""
    torch.manual_seed(0)
    classes = len(sizes)
    centres = torch.randn(classes, 64)
    ys = torch.arange(40 * classes) % classes
    yt = torch.arange(classes).repeat_interleave(torch.tensor(sizes))
    source = centres[ys] + torch.randn(len(ys), 64)
    shift = 0.45 * centres[0] + 0.5 * torch.randn(64)
    target = 0.7 * centres[yt] + shift + torch.randn(len(yt), 64)
    source_only = F.linear(target, *fit_logistic(source, ys, classes))
    return Evidence([source], ys, [target], source_only), yt


def accuracy(labels, truth):
    return (labels == truth).float().mean()


@pytest.mark.parametrize(
    "sizes",
    [
        [40] * 12,
        [round(100 * 10 ** (-c / 11)) for c in range(12)],
        [0, 60, 0] * 4,
        [200, 200],
        [20, 200],
        [300, 10],
        [200, 0, 0],
    ],
    ids=str,
)
def test_no_class_is_forced_on_the_target(sizes):
    evidence, truth = shifted_domains(sizes)
    source_only = accuracy(evidence.source_only.argmax(1), truth)
    assert accuracy(refined_labeller(evidence).labels, truth) >= max(0.95, source_only - 0.005)


@pytest.mark.parametrize("seed", range(4))
def test_large_clusters_are_not_cut_where_the_source_would_cut_them(seed):
    torch.manual_seed(seed)
    centres, truth = 6 * torch.eye(16), torch.arange(1200) % 6
    moved = centres.clone()
    moved[0] = 0.55 * centres[0] + 0.45 * centres[1]
    moved[1] = 0.45 * centres[1] + 0.55 * centres[10]
    source, target = (means[truth] + torch.randn(1200, 16) for means in (centres, moved))
    source_only = F.linear(target, *fit_logistic(source, truth, 6))
    found = refined_labeller(Evidence([source], truth, [target], source_only))
    by_true_centres = torch.cdist(target, moved[:6]).argmin(1)
    assert accuracy(found.cosines.argmax(1), truth) >= accuracy(by_true_centres, truth) - 0.01


def test_clear_clusters_are_more_plausible_than_a_collapse():
    torch.manual_seed(0)
    truth = torch.arange(600) % 6
    points = 5 * torch.eye(16)[truth] + torch.randn(600, 16)
    edges = graph.neighbour_graph(F.normalize(points - points.mean(0)))
    unsure = F.one_hot(truth) + torch.randn(600, 6)
    assert plausibility(truth, edges, unsure, 0.3) > plausibility(0 * truth, edges, unsure, 0.3)


def test_images_beyond_the_kernel_anchors_are_labelled_as_well(monkeypatch):
    monkeypatch.setattr(second_opinion, "MOST_ANCHORS", 120)
    evidence, truth = shifted_domains([40] * 12)
    assert accuracy(refined_labeller(evidence).labels, truth) >= 0.95


@pytest.mark.parametrize("method", LABELLERS)
@pytest.mark.parametrize("images", [1, 2, 20])
@pytest.mark.parametrize("make", [torch.ones, torch.zeros, torch.randn])
def test_degenerate_features_give_finite_labellings(method, images, make):
    labels = torch.arange(6) % 3
    found = LABELLERS[method](
        Evidence([make(6, 600)], labels, [make(images, 600)], make(images, 3))
    )
    assert found.labels.shape == (images,)
    assert all(part.isfinite().all() for part in found)


def test_the_ridge_head_equals_scikit_learn_up_to_its_sharpness():
    from sklearn.linear_model import Ridge

    ([source], ys, *_), _ = shifted_domains([1] * 12)
    weight, bias = fit_ridge(source, ys, torch.ones(len(ys)), 12, penalty=0.3)
    penalty = 0.3 * source.var(0, correction=0).mean().item() * len(ys)
    expected = torch.tensor(Ridge(penalty).fit(source, F.one_hot(ys)).predict(source)).float()
    logits = F.linear(source, weight, bias)
    torch.testing.assert_close(logits / logits.norm(), expected / expected.norm())


def test_a_capped_sample_keeps_every_class():
    labels = torch.tensor([0] * 100 + [1] * 3 + [2] * 50)
    assert labels[sample_per_class(labels, 30)].bincount().tolist() == [10, 3, 10]
