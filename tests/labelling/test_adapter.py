import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.neighbors import NearestCentroid

from induda import FeatureAdapter
from induda.labelling import adapter, space
from induda.labelling.space import LabellerSettings


def domains(centres, shift, rows=90):
    """Sorted by class, in values that float16 holds exactly."""
    random, centres = np.random.default_rng(0), np.array(centres, float)
    labels = np.arange(rows) * len(centres) // rows
    source, target = centres[labels] + random.normal(size=(2, rows, centres.shape[1]))
    source, target = (x.astype(np.float16).astype(np.float32) for x in (source, target + shift))
    return source, labels, target


def embeddings(rows=90):
    centres, across = 4 * np.eye(3, 40), np.random.default_rng(3).normal(size=40)
    return domains(centres, 0.6 * (centres[0] - centres[1]) + across, rows)


XS, YS, XT = embeddings()


@pytest.fixture(scope="module")
def fitted():
    return FeatureAdapter().fit(XS, YS, XT)


def test_it_undoes_a_shift(fitted):
    assert NearestCentroid().fit(XS, YS).score(XT, YS) < 0.8
    assert (fitted.labels_ == YS).mean() > 0.95
    assert fitted.score(XT, YS) > 0.95
    assert fitted.predict_proba(XT).sum(1) == pytest.approx(1)


@pytest.mark.parametrize(
    ("centres", "shift"),
    [
        ([[2, 2], [6, 6]], [2, 2]),
        ([[0, 0], [6, 0], [12, 0]], [2, 1]),
        ([[0, 0], [5, 0], [2, 5]], [10, 10]),
        ([[0], [6], [12], [18]], [2]),
    ],
)
def test_few_columns_keep_their_length(centres, shift):
    source, labels, target = domains(centres, shift)
    found = FeatureAdapter().fit(source, labels, target)
    assert (found.labels_ == labels).mean() > 0.9
    assert found.score(target, labels) > 0.9


def test_it_is_a_scikit_learn_classifier(fitted):
    assert is_classifier(fitted)
    assert fitted.get_params() == LabellerSettings()._asdict()
    assert (fitted.n_features_in_, fitted.classes_.tolist()) == (40, [0, 1, 2])
    assert (pickle.loads(pickle.dumps(fitted)).predict_proba(XT) == fitted.predict_proba(XT)).all()
    fresh = clone(fitted).set_params(dimensions=1)
    with pytest.raises(NotFittedError):
        fresh.predict(XT)
    assert (fresh.fit(XS, YS, XT).labels_ != fitted.labels_).any()


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x.tolist(),
        lambda x: x.astype(np.float16),
        lambda x: np.asfortranarray(x, np.float64),
        lambda x: torch.tensor(x, requires_grad=True),
        lambda x: pytest.importorskip("pandas").DataFrame(x).add_prefix("f"),
    ],
)
def test_every_form_gives_the_same_result(fitted, form):
    names = np.array(["ant", "bee", "cat"])
    found = FeatureAdapter().fit(form(XS), names[YS].tolist(), form(XT))
    assert (found.labels_ == names[fitted.labels_]).all()
    assert (found.predict_proba(form(XT)) == fitted.predict_proba(XT)).all()


def test_the_order_of_rows_changes_nothing_and_the_callers_state_stays(monkeypatch):
    monkeypatch.setattr(adapter, "MOST_FITTED", 60)
    monkeypatch.setattr(adapter, "LEAST_KEPT", 5)
    monkeypatch.setattr(space, "SAMPLE", 20)
    arrays, state = [x.copy() for x in (XS, YS, XT)], torch.get_rng_state()
    in_order = FeatureAdapter(dimensions=16).fit(*arrays)
    assert torch.get_rng_state().equal(state)
    assert all(map(np.array_equal, arrays, (XS, YS, XT)))
    torch.rand(1)
    first, second = (np.random.default_rng(seed).permutation(90) for seed in (1, 2))
    shuffled = clone(in_order).fit(XS[first], YS[first], XT[second])
    assert (shuffled.labels_ == in_order.labels_[second]).all()
    assert (shuffled.predict_proba(XT) == in_order.predict_proba(XT)).all()
    assert (in_order.labels_ == YS).mean() > 0.9


@pytest.mark.parametrize("blank", [None, np.nan, -1])
def test_known_labels_are_kept_and_undo_a_swap_of_two_classes(blank):
    labels, truth = np.array([["ant", "bee", "cat"], ["bee", "ant", "cat"]])[:, YS]
    known = [label if row % 4 == 0 else blank for row, label in enumerate(truth)]
    known[0] = "cat"
    found = FeatureAdapter().fit(XS, labels, XT, known)
    assert found.labels_[::4].tolist() == known[::4]
    assert (found.labels_ == truth).mean() > 0.9
    assert found.score(XT, truth) > 0.9


def test_a_large_target_is_not_copied(monkeypatch):
    monkeypatch.setattr(adapter, "MOST_FITTED", 200)
    target = embeddings(60_000)[2].repeat(4, axis=1)
    tracemalloc.start()
    found = FeatureAdapter().fit(XS.repeat(4, axis=1), YS, target)
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert most < target.nbytes / 2
    assert (found.labels_ == np.arange(60_000) // 20_000).mean() > 0.95


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((XS * np.nan, YS, XT), "Xs contains NaN"),
        ((XS, YS, XT + np.inf), "Xt contains infinity"),
        ((XS, YS, XT[:, 1:]), "Xt has 39 features, and Xs has 40"),
        ((XS, YS, XT[:0]), "0 sample"),
        ((XS, YS[1:], XT), "89 labels for 90 rows"),
        ((XS, [None, *YS[1:]], XT), "missing label"),
        ((XS, [np.nan, *["ant"] * 89], XT), "missing label"),
        ((XS, XS[:, 0], XT), "continuous"),
        ((XS, YS * 0, XT), "two classes"),
        ((XS, YS, XT, YS + 1), "3, which is no class"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        FeatureAdapter().fit(*arguments)


def test_labels_may_be_a_list_of_tensors():
    labels = list(torch.tensor(YS))
    assert (FeatureAdapter().fit(XS, labels, XT, labels).labels_ == YS).all()


def test_a_bad_setting_is_named():
    with pytest.raises(ValueError, match="ridge"):
        FeatureAdapter(ridge=0).fit(XS, YS, XT)
