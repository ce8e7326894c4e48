"""The labeller on one's own features, as a scikit-learn estimator."""

import hashlib
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array, check_scalar, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from induda.labelling import UNTAUGHT
from induda.labelling.head import fit_head
from induda.labelling.labellers import Evidence, refined_labeller
from induda.labelling.space import BLOCK, LabellerSettings
from induda.tensor_ops import ranks_in_class

MOST_FITTED = 20_000  # rows of each domain; the labeller's time grows with their square
LEAST_KEPT = 100  # rows of a class, in a larger domain
FEW_COLUMNS = 32  # below which a row's length is too much of it to lose
_FLOATS = (np.float32, np.float64, np.float16)
_MISSING = {"None", "nan", "<NA>"}
_NO_LABEL = _MISSING | {"", "-1", "-1.0"}
_DEFAULT = LabellerSettings()


class FeatureAdapter(ClassifierMixin, BaseEstimator):
    """Labels a target's rows from a labelled source's, and fits a linear head on both.

    docs/method.md has the model in which the arguments stand.
    """

    def __init__(
        self,
        *,
        dimensions: int = _DEFAULT.dimensions,
        ridge: float = _DEFAULT.ridge,
        shift: float = _DEFAULT.shift,
        trust: float = _DEFAULT.trust,
        sizes: float = _DEFAULT.sizes,
        coupling: float = _DEFAULT.coupling,
    ) -> None:
        self.dimensions = dimensions
        self.ridge = ridge
        self.shift = shift
        self.trust = trust
        self.sizes = sizes
        self.coupling = coupling

    def fit(self, Xs: Any, ys: Any, Xt: Any, known: Any = None) -> Self:
        """`known` has a label for each row of `Xt`: a class to learn from, or None, NaN or -1."""
        settings = LabellerSettings(**self.get_params())
        check_scalar(self.dimensions, "dimensions", (int, np.integer), min_val=1)
        if not (self.ridge > 0 and self.trust > 0 and all(value >= 0 for value in settings)):
            raise ValueError(f"`ridge` and `trust` must be above 0, and none below it: {settings}.")
        self.__dict__.pop("labels_", None)  # a fit that fails leaves no mixture of two fits
        source, target = self._checked(Xs, "Xs", reset=True), self._checked(Xt, "Xt")
        given = _labels(ys, "ys", len(source))
        if any(str(label) in _MISSING for label in given if not isinstance(label, str)):
            raise ValueError("ys has a missing label. Leave such rows out of the source.")
        check_classification_targets(given)
        self.classes_, numbers = np.unique(given, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("ys must hold at least two classes.")
        taught = self._taught(known, len(target))

        keys = _keys(target, taught)
        from_source, from_target = _sample(_keys(source, numbers), numbers), _sample(keys, taught)
        found = self._fit_sample(
            source[from_source],
            numbers[from_source],
            target[from_target],
            taught[from_target],
            settings,
        )
        # Copies of a row share its label. The head labels the rows outside the sample
        sampled = keys[from_target]
        places = sampled.searchsorted(keys).clip(max=len(sampled) - 1)
        by_head = self._probabilities(target).argmax(1)
        found = np.where(sampled[places] == keys, found[places], by_head)
        self.labels_ = self.classes_[np.where(taught == UNTAUGHT, found, taught)]
        return self

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Of shape (rows, classes), with the columns in the order of `classes_`."""
        check_is_fitted(self, "labels_")
        return self._probabilities(self._checked(X, "X"))

    def _fit_sample(
        self,
        source: np.ndarray,
        numbers: np.ndarray,
        target: np.ndarray,
        taught: np.ndarray,
        settings: LabellerSettings,
    ) -> np.ndarray:
        """Fits the head, and returns the labeller's class numbers."""
        self._lift = _Lift.of(source, target) if source.shape[1] < FEW_COLUMNS else None
        labels, no_logits = torch.from_numpy(numbers), torch.zeros(len(target), len(self.classes_))
        with torch.random.fork_rng(devices=[]), torch.autocast("cpu", enabled=False):
            torch.default_generator.manual_seed(0)
            xs, xt = (torch.cat([*self._unit_blocks(x, for_head=False)]) for x in (source, target))
            evidence = Evidence([xs], labels, [xt], no_logits, torch.from_numpy(taught))
            found = refined_labeller(evidence, settings)
            assert found.support is not None
            if self._lift:
                xs, xt = (torch.cat([*self._unit_blocks(x)]) for x in (source, target))
            head = fit_head(xs, labels, xt, found.labels, found.support)
        self._weight, self._bias = (part.double().numpy() for part in head)
        return found.labels.numpy()

    def _probabilities(self, matrix: np.ndarray) -> np.ndarray:
        logits = (
            block.numpy() @ self._weight.T + self._bias for block in self._unit_blocks(matrix)
        )
        return np.concatenate([softmax(block, 1) for block in logits])

    def _unit_blocks(self, matrix: np.ndarray, for_head: bool = True) -> Iterator[Tensor]:
        for start in range(0, len(matrix), BLOCK):
            block = matrix[start : start + BLOCK].astype(np.float64, order="C")
            block = self._lift.apply(block, for_head) if self._lift else block
            yield F.normalize(torch.from_numpy(block), eps=1e-100).float()

    def _checked(self, given: Any, name: str, reset: bool = False) -> np.ndarray:
        """The caller's own array where it holds floats, so it must not be written to."""
        matrix = check_array(_plain(given), dtype=_FLOATS, input_name=name)
        if not reset and matrix.shape[1] != self.n_features_in_:
            raise ValueError(
                f"{name} has {matrix.shape[1]} features, and Xs has {self.n_features_in_}."
            )
        validate_data(self, given, reset=reset, skip_check_array=True)  # the columns' names
        return matrix

    def _taught(self, known: Any, rows: int) -> np.ndarray:
        if known is None:
            return np.full(rows, UNTAUGHT)
        given = _labels(known, "known", rows)
        numbers = {label: number for number, label in enumerate(self.classes_.tolist())}
        for label in given:
            if label not in numbers and str(label) not in _NO_LABEL:
                raise ValueError(f"known holds {label!r}, which is no class of ys.")
        return np.array([numbers.get(label, UNTAUGHT) for label in given])


class _Lift(NamedTuple):
    """Sets rows of few columns on a plane above the origin, so that unit length loses nothing."""

    centre: np.ndarray
    spread: float
    waves: np.ndarray

    @classmethod
    def of(cls, source: np.ndarray, target: np.ndarray) -> Self:
        both = np.concatenate([source, target], dtype=np.float64)
        waves = np.random.default_rng(0).normal(0, 2, (both.shape[1], 64))
        return cls(both.mean(0), np.sqrt(both.var(0).sum()) or 1, waves)

    def apply(self, rows: np.ndarray, for_head: bool) -> np.ndarray:
        rows = (rows - self.centre) / self.spread
        parts = [rows, np.full((len(rows), 1), 3.0)]
        if for_head:  # random Fourier features: a linear regression loses a class between others
            parts += [wave(rows @ self.waves) / 8 for wave in (np.cos, np.sin)]
        return np.hstack(parts)


def _plain(given: Any) -> Any:
    if not isinstance(given, Tensor):
        return given
    return (given.float() if given.dtype == torch.bfloat16 else given).numpy(force=True)


def _labels(given: Any, name: str, rows: int) -> list[Any]:
    labels = column_or_1d(np.asarray(_plain(given), object))
    if len(labels) != rows:
        raise ValueError(f"{name} has {len(labels)} labels for {rows} rows.")
    return [label.item() if isinstance(label, Tensor) else label for label in labels]


def _keys(matrix: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A hash of each row with its label."""
    contents = (
        row.astype(np.float32).tobytes() + label.tobytes()
        for row, label in zip(matrix, labels, strict=True)
    )
    return np.array([hashlib.sha256(content).digest() for content in contents], "S8")


def _sample(keys: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Rows in the order of their `keys`, since the labeller takes the first for a random sample."""
    order = keys.argsort()
    groups = torch.from_numpy(labels[order] - labels.min())
    most = (groups.bincount() * (MOST_FITTED / len(keys))).clamp(min=LEAST_KEPT)
    return order[(ranks_in_class(groups, torch.arange(len(keys))) < most[groups]).numpy()]
