import math
import weakref

import pytest
import torch
import torch.nn.functional as F

from induda.labelling import NO_CLASS, UNTAUGHT, graph, self_training
from induda.labelling.head import fit_head
from induda.labelling.labellers import LABELLERS, Evidence, refined_labeller
from induda.labelling.mixture import mixture_posterior, ridge_scores
from induda.labelling.space import LabellerSettings, shared_space
from induda.labelling.teaching import worth_teaching
from induda.labelling.unfamiliar import fit_familiarity
from induda.method.kmeans import spherical_kmeans
from induda.models.heads import fit_logistic, ridge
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


def overlapping(target_sizes, shift):
    """Two classes at 1 to 2 that overlap, and a target that has moved along and across them."""
    torch.manual_seed(0)
    ys = (torch.arange(600) % 3 > 0).long()
    yt = torch.arange(2).repeat_interleave(torch.tensor(target_sizes))
    source, target = (20 + torch.randn(len(y), 32) for y in (ys, yt))
    source[:, 0] += 3 * ys
    target[:, 0] += 3 * yt - shift
    target[:, 1:] += shift * torch.randn(31)
    return Evidence([source], ys, [target], torch.zeros(len(yt), 2)), yt


def space_of(evidence):
    untaught = torch.full((len(evidence.target[0]),), UNTAUGHT)
    return shared_space(evidence.source, evidence.labels, evidence.target, untaught, 512)


@pytest.mark.parametrize(("sizes", "shift"), [([200, 400], 2.0), ([500, 100], 0.0)])
def test_the_mixture_tells_a_shift_from_a_change_of_class_sizes(sizes, shift):
    evidence, truth = overlapping(sizes, shift)
    posterior = mixture_posterior(space_of(evidence), LabellerSettings())
    assert posterior[:, 0].mean() == pytest.approx(sizes[0] / 600, abs=0.08)
    assert accuracy(refined_labeller(evidence).labels, truth) >= 0.88


@pytest.mark.parametrize("classes", [2, 3, 6])
def test_a_shift_that_carries_one_class_onto_another_is_undone(classes):
    torch.manual_seed(0)
    centres, truth = torch.randn(classes, 40), torch.arange(600) % classes
    source, target = centres[truth] + torch.randn(2, 600, 40)
    moved = Evidence([source], truth, [target + centres[0] - centres[1]], torch.empty(0))
    assert accuracy(refined_labeller(moved).labels, truth) >= 0.97


def test_the_callers_default_dtype_changes_nothing():
    evidence, _ = shifted_domains([20] * 3)
    expected = refined_labeller(evidence).labels
    torch.set_default_dtype(torch.float64)
    try:
        found = refined_labeller(evidence)
        fit_head(*evidence.source, evidence.labels, *evidence.target, found.labels, found.support)
    finally:
        torch.set_default_dtype(torch.float32)
    assert found.labels.equal(expected)


def test_the_source_scores_are_those_of_fits_that_left_each_image_out():
    evidence, _ = overlapping([5, 5], 0.0)
    space = space_of(
        evidence._replace(source=[evidence.source[0][:60]], labels=evidence.labels[:60])
    )
    x, y, penalty = space.source, space.labels[:, None].float(), 0.004
    slow = []
    for left_out in torch.eye(60):
        rest = left_out == 0
        scale = x.square().sum() / (x[rest] - x[rest].mean(0)).square().sum()
        slow.append(F.linear(x[~rest], *ridge(x, y, 1 - left_out, penalty * float(scale))).item())
    pair = torch.stack([torch.tensor(slow), ridge_scores(space, penalty).source[:, 0]])
    assert pair.corrcoef()[0, 1].abs() > 0.9999


def test_clusters_that_do_not_follow_the_source_classes_are_not_taken_for_classes():
    torch.manual_seed(0)
    truth = torch.arange(600) % 2
    source, target = 5 + torch.randn(2, 600, 32)
    source[:, 0] += 2.5 * truth
    target[:, 0] += 2.5 * truth
    batch = torch.rand(600) < 0.5  # two tight groups, each with both classes
    target[:, 1:5] += 2 * batch[:, None]
    found = refined_labeller(Evidence([source], truth, [target], torch.zeros(600, 2)))
    assert accuracy(found.labels, truth) >= 0.8 > 0.65 > accuracy(found.labels, batch) > 0.35


def test_images_beyond_the_kernel_anchors_are_labelled_as_well(monkeypatch):
    monkeypatch.setattr(self_training, "SAMPLE", 120)
    evidence, truth = shifted_domains([40] * 12)
    assert accuracy(refined_labeller(evidence).labels, truth) >= 0.95


def test_taught_images_undo_a_swap_of_two_classes():
    evidence, looks_like = shifted_domains([100] * 4)
    truth = torch.tensor([1, 0, 2, 3])[looks_like]
    before, taught = refined_labeller(evidence), torch.full_like(truth, UNTAUGHT)
    assert accuracy(before.labels, truth) < 0.55
    picks = worth_teaching(evidence.target[0], 1 - before.support, taught, 24)
    taught[picks] = truth[picks]
    after = refined_labeller(evidence._replace(taught=taught))
    head = fit_head(
        *evidence.source, evidence.labels, *evidence.target, after.labels, after.support
    )
    assert after.labels[picks].equal(truth[picks])
    assert accuracy(F.linear(*evidence.target, *head).argmax(1), truth) >= 0.95


def test_the_images_worth_teaching_are_new_doubtful_and_spread_out():
    torch.manual_seed(0)
    group = torch.arange(400) % 8
    features = 5 * torch.eye(16)[group] + torch.randn(400, 16) / 4
    taught = torch.where(torch.arange(400) < 200, 0, UNTAUGHT)
    picks = worth_teaching(features, (group < 4).float() / 2, taught, 4)
    assert min(picks) >= 200
    assert sorted(group[picks].tolist()) == [0, 1, 2, 3]
    assert worth_teaching(features, group.float(), 0 * group, 4) == []


@pytest.mark.parametrize("distance", [1, 4], ids=["near", "far"])
def test_images_of_no_class_are_unfamiliar_and_leave_the_rest_alone(distance):
    evidence, truth = shifted_domains([60] * 8)
    (target,) = evidence.target
    torch.manual_seed(1)
    others = torch.linalg.svd(torch.stack([target[truth == c].mean(0) for c in range(8)]))[2][8:]
    foreign = target.mean(0) + 6 * distance * others[0] + torch.randn(80, 64)
    mixed, untaught = torch.cat([target, foreign]), torch.full((560,), UNTAUGHT)
    unfamiliar = fit_familiarity(*evidence.source, evidence.labels, mixed, untaught)(mixed)
    known, strangers = ((part >= 0.5).float().mean() for part in unfamiliar.split(480))
    assert known < 0.1 < 0.7 < strangers
    assert accuracy(refined_labeller(evidence._replace(target=[mixed])).labels[:480], truth) >= 0.97


def test_an_image_taught_as_no_class_has_no_support():
    evidence, truth = shifted_domains([20] * 3)
    taught = torch.where(torch.arange(60) < 2, NO_CLASS, UNTAUGHT)
    found = refined_labeller(evidence._replace(taught=taught))
    assert found.support[:2].tolist() == [0, 0]
    assert accuracy(found.labels, truth) >= 0.95


@pytest.mark.parametrize("support", [0.7, 0.95])
def test_the_heads_mean_confidence_is_the_labels_support(support):
    evidence, truth = shifted_domains([50] * 4)
    sure = torch.full((200,), support)
    head = fit_head(*evidence.source, evidence.labels, *evidence.target, truth, sure)
    confidence, labels = F.linear(*evidence.target, *head).softmax(1).max(1)
    assert confidence.mean() == pytest.approx(support, abs=0.02)
    assert accuracy(labels, truth) >= 0.98


@pytest.mark.parametrize("method", LABELLERS)
@pytest.mark.parametrize("images", [1, 2, 20])
@pytest.mark.parametrize("make", [torch.ones, torch.zeros, torch.randn])
def test_degenerate_features_give_finite_labellings(method, images, make):
    labels = torch.arange(6) % 3
    found = LABELLERS[method](
        Evidence([make(6, 600)], labels, [make(images, 600)], make(images, 3))
    )
    assert found.labels.shape == (images,)
    assert all(part.isfinite().all() for part in found if part is not None)


def test_ridge_equals_scikit_learn():
    from sklearn.linear_model import Ridge

    ([source], ys, *_), _ = shifted_domains([1] * 12)
    head = ridge(source, F.one_hot(ys).float(), torch.ones(len(ys)), penalty=0.01)
    penalty = 0.01 * source.var(0, correction=0).sum().item() * len(ys)
    expected = torch.tensor(Ridge(penalty).fit(source, F.one_hot(ys)).predict(source)).float()
    torch.testing.assert_close(F.linear(source, *head), expected)


def test_a_capped_sample_keeps_every_class():
    labels = torch.tensor([0] * 100 + [1] * 3 + [2] * 50)
    assert labels[sample_per_class(labels, 30)].bincount().tolist() == [10, 3, 10]
