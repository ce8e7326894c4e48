"""From any PIL image or array to the square of RGB pixels that training and prediction both use."""

import struct

import numpy as np
from PIL import ExifTags, Image

from induda.data.ranges import Extremes, Range, Ranges
from induda.errors import InputError

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Unreadable(InputError):
    """An image that is skipped. The message says why."""


def to_pixels(image: Image.Image | np.ndarray, size: int, ranges: Ranges) -> np.ndarray:
    """Upright, on white, and squashed to uint8 of shape (size, size, 3)."""
    if isinstance(image, np.ndarray):
        image = _from_array(image, ranges)
    image.load()
    turn = upright_turn(image)
    if storage := _storage(image):
        values, (black, white) = np.asarray(image), ranges[storage]
        if "transparency" in image.info:
            values = np.where(values == image.info["transparency"], white, values)
        image = to_8_bits(values, (black, white))
    elif (image.format, image.mode) == ("TIFF", "RGBA") and not _is_alpha(image.getchannel("A")):
        image = image.convert("RGB")
    if turn is not None:
        image = image.transpose(turn)
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))


def extremes(image: Image.Image | np.ndarray) -> Extremes | None:
    """The lowest and highest value of an image that needs a range."""
    if not (storage := _storage(image)):
        return None
    values = np.asarray(image)
    values = values[np.isfinite(values)]
    return Extremes(storage, float(values.min()), float(values.max())) if values.size else None


def is_blank(pixels: np.ndarray) -> bool:
    """Nearly one colour, as 12 bits are when they are taken for 16."""
    return all(np.ptp(pixels[..., channel]) <= 16 for channel in range(3))


def to_8_bits(values: np.ndarray, range_: Range) -> Image.Image:
    black, white = range_
    with np.errstate(over="ignore"):
        scaled = (values.astype(np.float32) - black) * (255 / (white - black))
    scaled = np.nan_to_num(scaled, copy=False, posinf=255, neginf=0)
    if np.mean((scaled < -255) | (scaled > 510)) > 0.05:
        raise Unreadable(f"its values lie far outside the range of {black:g} to {white:g}")
    return Image.fromarray(scaled.round().clip(0, 255).astype(np.uint8))


def upright_turn(image: Image.Image) -> Image.Transpose | None:
    """Not `exif_transpose`, which writes all tags out again and fails on a camera's bad ones."""
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, struct.error):  # the pixels are whole all the same
        return None


def _storage(image: Image.Image | np.ndarray) -> str | None:
    """The storage type, or None for 8 bits."""
    if isinstance(image, np.ndarray):
        if image.dtype.kind == "u" and image.itemsize <= 2:
            return "uint16" if image.itemsize == 2 else None
        return "int32" if image.dtype.kind in "iu" else "float32"
    if image.mode.startswith("I;16") or (image.format, image.mode) == ("PPM", "I"):
        return "uint16"
    return {"I": "int32", "F": "float32"}.get(image.mode)


def _from_array(array: np.ndarray, ranges: Ranges) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)):
        raise InputError(f"an image must have shape (H, W) or (H, W, channels), not {array.shape}.")
    if not (storage := _storage(array)):
        return Image.fromarray(array)
    if storage == "uint16" or storage in ranges:
        return to_8_bits(array, ranges[storage])
    white = 255 if storage == "int32" else 1  # beyond that, an array is most often normalised
    if not (array.min() >= 0 and array.max() <= white):
        raise InputError(
            f"an image of {array.dtype} must lie between 0 and {white}, and this one runs "
            f"from {array.min()} to {array.max()}. Give it unnormalised, or as uint8."
        )
    return to_8_bits(array, (0, white))


def _is_alpha(band: Image.Image) -> bool:
    """Writers mark any fourth band as alpha, infrared too. A real one is mostly clear or opaque."""
    counts = band.histogram()
    return counts[255] > 0 and counts[0] + counts[255] > sum(counts) / 2
