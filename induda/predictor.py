"""Prediction from a model folder. It needs neither the project, nor DVC, nor Prefect."""

import os
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from induda import layout
from induda.data.decode import measure
from induda.data.ranges import Extremes, ModelRanges
from induda.device import inference_batch, pick_device
from induda.errors import InputError
from induda.in_memory import ImageLike, one_by_one, pixels_of
from induda.models.classifier import CONFIG_FILE, Classifier
from induda.models.close_calls import CloseCalls
from induda.models.familiarity import UNFAMILIAR
from induda.threads import in_threads

# A batch is unlike the target if its unfamiliar share is this much higher, and not by chance
CLEARLY_MORE = 0.1
CHANCE = 0.001


def model_folder(name: str | os.PathLike[str]) -> Path:
    folder = Path(name).expanduser()
    if not (folder / CONFIG_FILE).is_file():
        inside = folder / layout.MODEL
        remedy = f"Give {inside}." if inside.is_dir() else f"A run writes one to {layout.MODEL}."
        raise InputError(f"{folder} is not a model folder: it has no {CONFIG_FILE}. {remedy}")
    return folder


class _Pair(NamedTuple):
    label: str
    confidence: float


class Prediction(_Pair):
    """The pair `(label, confidence)`, which also has the attribute `unfamiliar`."""

    unfamiliar: float | None = None  # None from a model without that score

    @property
    def is_unfamiliar(self) -> bool:
        return self.unfamiliar is not None and self.unfamiliar >= UNFAMILIAR


class Predictor:
    """Each method takes one image, a batch, a data set, or any iterable of images.

    An image is a path, a PIL image, or an array or tensor with its channels first or last, which
    holds uint8, uint16, or floats from 0 to 1. One that cannot be read raises `InputError`.
    """

    def __init__(self, model: Classifier) -> None:
        self.model = model
        self._fast = model.for_inference()
        self.batch_size = inference_batch(model.device, model.config.preprocessing.crop)

    @classmethod
    def load(cls, folder: str | os.PathLike[str], backbone: nn.Module | None = None) -> "Predictor":
        return cls(Classifier.load(model_folder(folder), pick_device(), backbone))

    @property
    def classes(self) -> list[str]:
        return self.model.config.classes

    def predict(self, images: Any) -> list[Prediction]:
        """One prediction an image, in order. Warns if the images are unlike the target's."""
        return list(self.stream(images))

    def probabilities(self, images: Any) -> np.ndarray:
        """Of shape (images, classes), with the columns in the order of `classes`."""
        batches = self._probabilities_and_features(self._pixels(images))
        return _joined((probabilities for probabilities, _ in batches), len(self.classes))

    def features(self, images: Any) -> np.ndarray:
        """What the linear head reads, of shape (images, channels)."""
        batches = self._batches(self._pixels(images))
        return _joined(map(self._features, batches), self.model.config.channels)

    def unfamiliar(self, images: Any) -> np.ndarray:
        """Of shape (images,): from 0 to 1, and above 0.5 where none of the classes is shown."""
        if self._fast.familiarity is None:
            raise InputError("this model has no `unfamiliar` score. Adapt again to get one.")
        features = map(self._features, self._batches(self._pixels(images)))
        return _joined(map(self._fast.familiarity, features))

    def stream(self, images: Any) -> Iterator[Prediction]:
        """As `predict`, lazily and in constant memory."""
        return self.classify(self._pixels(images), warnings.warn)

    def classify(
        self, pixels: Iterable[np.ndarray], warn: Callable[[str], None]
    ) -> Iterator[Prediction]:
        """Predictions for images that `decode` has already brought to the stored size."""
        familiarity, usual = self._fast.familiarity, self.model.config.unfamiliar_share
        total = unfamiliar = 0
        for probabilities, features in self._probabilities_and_features(pixels):
            confidences, labels = (column.tolist() for column in probabilities.max(1))
            scores = familiarity(features).tolist() if familiarity else [None] * len(labels)
            for label, confidence, score in zip(labels, confidences, scores, strict=True):
                prediction = Prediction(self.classes[label], confidence)
                prediction.unfamiliar = score
                total += 1
                unfamiliar += prediction.is_unfamiliar
                yield prediction
        if usual is not None and is_clearly_more(unfamiliar, total, usual):
            warn(
                f"these images are unlike those that the model was adapted to: {unfamiliar} of "
                f"{total} ({unfamiliar / total:.0%}) are unfamiliar, against {usual:.0%} then. "
                "Look at those with a high `unfamiliar`. If they do show your classes, adapt again."
            )

    def _probabilities_and_features(
        self, pixels: Iterable[np.ndarray]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        close_calls = CloseCalls(self.model)
        for batch in self._batches(pixels):
            features = self._features(batch)
            logits = close_calls.settle(self._fast.head(features), batch.__getitem__)
            yield logits.softmax(1), features

    @torch.inference_mode()
    def _features(self, batch: np.ndarray) -> Tensor:
        return self._fast.features(self._fast.centre(torch.from_numpy(batch).to(self.model.device)))

    def _batches(self, pixels: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        remaining = iter(pixels)
        while batch := list(islice(remaining, self.batch_size)):
            yield np.stack(batch)

    def _pixels(self, images: Any) -> Iterator[np.ndarray]:
        # A range that the model lacks is measured on all the images, or on an iterator's latest
        latest: deque[Any] = deque(maxlen=512)  # more than `in_threads` runs ahead

        def drawn() -> Iterator[ImageLike]:
            for image, _ in one_by_one(images):
                if isinstance(images, Iterator):
                    latest.append(image if isinstance(image, str | os.PathLike) else measure(image))
                yield image

        def extremes() -> Iterable[Extremes | None]:
            found = list(latest) or (image for image, _ in one_by_one(images))
            return (one if isinstance(one, Extremes | None) else measure(one) for one in found)

        preprocessing = self.model.config.preprocessing
        ranges = ModelRanges(preprocessing.ranges, extremes, warnings.warn)
        return in_threads(lambda image: pixels_of(image, preprocessing.resize, ranges), drawn())


def is_clearly_more(count: int, total: int, usual_share: float) -> bool:
    tolerated = usual_share + CLEARLY_MORE
    if count <= tolerated * total:
        return False
    from scipy.special import bdtrc  # the binomial's upper tail; few batches need the import

    return bool(bdtrc(count - 1, total, tolerated) < CHANCE)


def _joined(batches: Iterable[Tensor], *columns: int) -> np.ndarray:
    none = np.zeros((0, *columns), np.float32)
    return np.concatenate([none, *(batch.cpu().numpy() for batch in batches)])
