"""Images as Python programs hold them: paths, PIL images, arrays, tensors and data sets."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from induda.data.decode import decode, read_bytes
from induda.data.pixels import Unreadable, to_pixels
from induda.data.ranges import Ranges
from induda.errors import InputError

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray


def one_by_one(images: Any) -> Iterator[tuple[ImageLike, Any]]:
    """Each image with its label, or None, from one image, a batch, a data set or any iterable."""
    items, shape = images, tuple(getattr(images, "shape", ()))
    if isinstance(images, np.ndarray) and _has_channels_first(shape) and shape[0] > 1:
        raise InputError(
            f"an array of shape {shape} may be one image with its channels first, or several "
            "grey ones. Put the channels last, or give a list."
        )
    is_one_array = (
        len(shape) == 2 or _has_channels_first(shape) or (len(shape) == 3 and shape[2] <= 4)
    )
    if is_one_array or isinstance(images, str | os.PathLike | Image.Image):
        items = [images]
    elif isinstance(images, Dataset) and not isinstance(images, IterableDataset):
        items = map(images.__getitem__, range(len(images)))  # type: ignore[arg-type]
    for item in items:
        image, label = item, None
        if isinstance(item, tuple | list) and 1 <= len(item) <= 2:
            image, label = (*item, None)[:2]
        if getattr(image, "ndim", 0) == 4:  # a batch from a DataLoader
            labels = [None] * len(image) if label is None else label
            yield from zip(map(_detached, image), labels, strict=True)
        else:
            yield _detached(image), label


def pixels_of(image: ImageLike, size: int, ranges: Ranges) -> np.ndarray:
    """In the stored form: uint8 of shape (size, size, 3)."""
    if not isinstance(image, str | os.PathLike):
        return to_pixels(image, size, ranges)
    path = Path(image).expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give its images, or use `induda predict`.")
    try:
        return decode(read_bytes(str(path)), str(path), size, ranges)
    except Unreadable as fault:
        raise InputError(f"cannot read {path}: {fault}.") from None


def _has_channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[0] in (1, 3, 4) and shape[2] > 4


def _detached(image: Any) -> ImageLike:
    """Threads lag behind the caller, who may by then have closed the file or reused the array."""
    if isinstance(image, str | os.PathLike):
        return image
    if isinstance(image, Tensor):
        image = (image.float() if image.is_floating_point() else image).detach().cpu().numpy()
    if not isinstance(image, Image.Image):
        array = np.asarray(image)
        return (np.moveaxis(array, 0, -1) if _has_channels_first(array.shape) else array).copy()
    try:
        return image.copy()
    except (OSError, ValueError, AssertionError, AttributeError, RuntimeError) as fault:
        closed = isinstance(fault, AssertionError | AttributeError)  # by Pillow's version
        name = getattr(image, "filename", "an image")
        cause = "its file is closed" if closed else fault
        raise InputError(f"cannot read {name}: {cause}.") from None
