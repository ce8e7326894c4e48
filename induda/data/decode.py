"""From an image's bytes to the square of RGB pixels that training and prediction both use."""

import io
import os
import struct
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import numpy as np
from PIL import ExifTags, Image

from induda.errors import InputError

MAX_PIXELS = 250_000_000
MAX_FILE_BYTES = 2 * 10**9
# Named, because Pillow would also run Ghostscript on a PostScript file called `.jpg`
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "JPEG2000", "AVIF")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

Image.MAX_IMAGE_PIXELS = max(MAX_PIXELS, Image.MAX_IMAGE_PIXELS or MAX_PIXELS)
warnings.filterwarnings("ignore", module=r"PIL\.")  # they name no file; our messages do

Item = TypeVar("Item")
Result = TypeVar("Result")


class Unreadable(Exception):
    """An image that is skipped. The message says why."""


def read_bytes(file: str) -> bytes:
    try:
        if not os.path.isfile(file):
            raise Unreadable("there is no such file")
        if os.path.getsize(file) > MAX_FILE_BYTES:
            raise InputError(f"{file} is above the limit of 2 GB for an image. Scale it down.")
        with open(file, "rb") as opened:
            return opened.read()
    except OSError as fault:
        raise Unreadable(str(fault.strerror).lower()) from None


def open_image(content: bytes, name: str) -> Image.Image:
    """Read the header alone. An image above the limit is an error, and not merely skipped."""
    too_large = InputError(
        f"{name} is above the limit of {MAX_PIXELS // 10**6} megapixels. Scale it down."
    )
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, ValueError):
        raise Unreadable("its format cannot be read" if content else "it is empty") from None
    if image.width * image.height > MAX_PIXELS:
        raise too_large
    return image


def decode(content: bytes, name: str, size: int) -> np.ndarray:
    image = open_image(content, name)
    try:
        image.draft(None, (size, size))  # a large JPEG decodes several times faster at 1/2 to 1/8
        return to_pixels(image, size)
    except (OSError, ValueError, SyntaxError, EOFError, struct.error):
        raise Unreadable("it is cut short or damaged") from None


def to_pixels(image: Image.Image, size: int) -> np.ndarray:
    """Upright, on white, and squashed to uint8 of shape (size, size, 3)."""
    image.load()
    # Not `exif_transpose`, which writes all tags out again and fails on a camera's mistyped ones
    turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    if turn is not None:
        image = image.transpose(turn)
    if image.mode.startswith(("I", "F")):
        image = _to_8_bits(image)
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


def _to_8_bits(image: Image.Image) -> Image.Image:
    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    # These modes state no range. Processing often overshoots a little, which is clipped
    ranges = (65535,) if image.mode.startswith("I;16") else (1, 255, 65535)
    white = next((top for top in ranges if values.max() <= 2 * top), values.max())
    return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))


def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, in order, on all cores (Pillow releases the GIL), and only a little ahead."""
    workers = min(16, os.cpu_count() or 1)
    pending: deque[Future[list[Result]]] = deque()
    remaining = iter(items)
    with ThreadPoolExecutor(workers) as pool:
        while chunk := list(islice(remaining, 8)):
            pending.append(pool.submit(list, map(work, chunk)))
            if len(pending) > 2 * workers:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
