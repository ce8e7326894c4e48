"""From a file to its pixels, within the limits on an image's size."""

import io
import os
import struct
import warnings

import numpy as np
from PIL import Image, PngImagePlugin

from induda.data.pixels import to_pixels
from induda.errors import InputError

MAX_PIXELS = 250_000_000
MAX_FILE_BYTES = 2 * 10**9
# Named, because Pillow would also run Ghostscript on a PostScript file called `.jpg`
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "JPEG2000", "AVIF")
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error)


class Unreadable(Exception):
    """An image that is skipped. The message says why."""


def configure_pillow() -> None:
    """For our own commands and stages. A program that imports IndUDA keeps its settings."""
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # editors' histories run to MBs
    warnings.filterwarnings("ignore", module=r"PIL\.")  # they name no file; our messages do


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
    limit = min(MAX_PIXELS, 2 * (Image.MAX_IMAGE_PIXELS or MAX_PIXELS))
    too_large = InputError(
        f"{name} is above the limit of {limit // 10**6} megapixels, or its header is damaged. "
        "Scale it down, or remove it."
    )
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
    except Image.DecompressionBombError:
        raise too_large from None
    except _DAMAGE:
        raise Unreadable("its format cannot be read" if content else "it is empty") from None
    if image.width * image.height > MAX_PIXELS:
        raise too_large
    return image


def decode(content: bytes, name: str, size: int) -> np.ndarray:
    image = open_image(content, name)
    try:
        # A large JPEG decodes several times faster at 1/2 to 1/8. The margin leaves the last
        # step to the resize, so that the pixels stay close to those of a whole decoding
        image.draft(None, (size * 3 // 2,) * 2)
        return to_pixels(image, size)
    except _DAMAGE:
        raise Unreadable("it is cut short or damaged") from None
