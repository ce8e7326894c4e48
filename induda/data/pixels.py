"""From any PIL image or array to the square of RGB pixels that training and prediction both use."""

import struct

import numpy as np
from PIL import ExifTags, Image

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


def to_pixels(image: Image.Image, size: int) -> np.ndarray:
    """Upright, on white, and squashed to uint8 of shape (size, size, 3)."""
    image.load()
    turn = _upright_turn(image)
    if image.mode.startswith(("I", "F")):
        image = _to_8_bits(image)
    if turn is not None:
        image = image.transpose(turn)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))


def array_to_image(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)):
        raise InputError(f"an image must have shape (H, W) or (H, W, channels), not {array.shape}.")
    if array.dtype != np.uint8:
        white = 65535 if array.dtype == np.uint16 else 255 if array.dtype.kind in "iu" else 1
        if not (array.min() >= 0 and array.max() <= white):
            raise InputError(
                f"an image of {array.dtype} must lie between 0 and {white}, and this one runs "
                f"from {array.min()} to {array.max()}. Give it unnormalised, or as uint8."
            )
        array = (array * (255 / white)).round().astype(np.uint8)
    return Image.fromarray(array)


def _upright_turn(image: Image.Image) -> Image.Transpose | None:
    """Not `exif_transpose`, which writes all tags out again and fails on a camera's bad ones."""
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, struct.error):  # the pixels are whole all the same
        return None


def _to_8_bits(image: Image.Image) -> Image.Image:
    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    is_16_bits = image.mode.startswith("I;16") or (image.format, image.mode) == ("PPM", "I")
    # Other modes state no range. Processing often overshoots a little, which is clipped
    ranges = (65535,) if is_16_bits else (1, 255, 65535)
    white = next((top for top in ranges if values.max() <= 2 * top), values.max())
    if "transparency" in image.info:
        values = np.where(values == image.info["transparency"], white, values)
    return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
