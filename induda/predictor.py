"""Prediction from a model folder. It needs neither the project, nor DVC, nor Prefect."""

import os
import warnings
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from induda.data.decode import decode, measure, read_bytes
from induda.data.pixels import Unreadable, to_pixels
from induda.data.ranges import ModelRanges
from induda.device import inference_batch, pick_device
from induda.errors import InputError
from induda.models.classifier import Classifier
from induda.models.close_calls import CloseCalls
from induda.threads import in_threads

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray


class Prediction(NamedTuple):
    label: str
    confidence: float


class Predictor:
    def __init__(self, model: Classifier) -> None:
        self.model = model
        self._fast = model.for_inference()
        self.batch_size = inference_batch(model.device, model.config.preprocessing.crop)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Predictor":
        return cls(Classifier.load(Path(folder).expanduser(), pick_device()))

    @property
    def classes(self) -> list[str]:
        return self.model.config.classes

    def predict(self, images: ImageLike | Iterable[ImageLike]) -> list[Prediction]:
        """One prediction an image, in order.

        An image is a path, a PIL image, or an array of shape (H, W), (H, W, 3) or (H, W, 4) that
        holds uint8, uint16, or floats from 0 to 1. One that cannot be read raises `InputError`.
        """
        return list(self.stream(images))

    def stream(self, images: ImageLike | Iterable[ImageLike]) -> Iterator[Prediction]:
        """As `predict`, lazily and in constant memory."""
        return self.classify(in_threads(self._pixels, map(_detached, _one_by_one(images))))

    def classify(self, pixels: Iterable[np.ndarray]) -> Iterator[Prediction]:
        """Predictions for images that `decode` has already brought to the stored size."""
        remaining, close_calls = iter(pixels), CloseCalls(self.model)
        while batch := list(islice(remaining, self.batch_size)):
            images = np.stack(batch)
            logits = close_calls.settle(self._rough_logits(images), images.__getitem__)
            confidences, labels = logits.softmax(1).max(1)
            for label, confidence in zip(labels.tolist(), confidences.tolist(), strict=True):
                yield Prediction(self.classes[label], confidence)

    @torch.inference_mode()
    def _rough_logits(self, images: np.ndarray) -> Tensor:
        pixels = self._fast.centre(torch.from_numpy(images).to(self.model.device))
        return self._fast.head(self._fast.features(pixels))

    def _pixels(self, image: ImageLike) -> np.ndarray:
        size = self.model.config.preprocessing.resize
        ranges = ModelRanges({}, lambda: [measure(image)], warnings.warn)
        if not isinstance(image, str | os.PathLike):
            return to_pixels(image, size, ranges)
        path = Path(image).expanduser()
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give its images, or use `induda predict`.")
        try:
            return decode(read_bytes(str(path)), str(path), size, ranges)
        except Unreadable as fault:
            raise InputError(f"cannot read {path}: {fault}.") from None


def _one_by_one(images: Any) -> Iterable[ImageLike]:
    """A lone image as a list of one. An array of more dimensions than an image has is a batch."""
    shape: tuple[int, ...] = getattr(images, "shape", ())
    if len(shape) == 3 and shape[-1] > 4:
        if shape[0] in (3, 4):
            raise InputError(
                f"an array of shape {tuple(shape)} may be one image with its channels first, or "
                "several grey ones. Put the channels last, or give a list."
            )
        return images
    is_one = isinstance(images, str | os.PathLike | Image.Image) or len(shape) in (2, 3)
    return [images] if is_one else images


def _detached(image: ImageLike) -> ImageLike:
    """Threads lag behind the caller, who may by then have closed the file or reused the array."""
    if isinstance(image, str | os.PathLike):
        return image
    if not isinstance(image, Image.Image):
        return np.asarray(image).copy()
    try:
        return image.copy()
    except (OSError, ValueError, AssertionError, RuntimeError) as fault:
        name, cause = getattr(image, "filename", "an image"), str(fault) or "its file is closed"
        raise InputError(f"cannot read {name}: {cause}.") from None
