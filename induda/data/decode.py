"""From a file to its pixels, within the limits on an image's size."""

import io
import os
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from PIL import Image, ImageFile, PngImagePlugin

from induda.data.pixels import Unreadable, extremes, to_8_bits, to_pixels, upright_turn
from induda.data.ranges import Extremes, Ranges
from induda.errors import InputError

MAX_PIXELS = 250_000_000
MAX_FILE_BYTES = 2 * 10**9
# Named, because Pillow would also run Ghostscript on a PostScript file called `.jpg`
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "JPEG2000", "AVIF")
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, struct.error)
_DEEP_COLOUR = re.compile(r"RGB[AX]?;16[BLN]")  # the raw modes that Pillow cuts to 8 bits


@contextmanager
def own_pillow_settings() -> Iterator[None]:
    """Our limits in place of Pillow's. A program that imports IndUDA gets its own back."""
    before = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # editors' histories run to MBs
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"PIL\.")  # they name no file; ours do
            yield
    finally:
        Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = before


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


def open_image(content: bytes, name: str) -> ImageFile.ImageFile:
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
        if content.startswith((b"II*\0", b"MM\0*")):
            raise Unreadable(
                "it is a damaged TIFF, or one of 64-bit floats, colour floats or many bands"
            ) from None
        raise Unreadable("its format cannot be read" if content else "it is empty") from None
    if image.width * image.height > MAX_PIXELS:
        raise too_large
    if image.format == "TIFF" and _has_second_page(content):
        raise Unreadable("it has several pages; save the one to classify as a file of its own")
    return image


def decode(content: bytes, name: str, size: int, ranges: Ranges) -> np.ndarray:
    image: Image.Image = open_image(content, name)
    try:
        if _is_deep_colour(image) and tuple(ranges["uint16"]) != (0, 65535):
            deep = to_8_bits(_deep_colours(content, name), ranges["uint16"])
            image.load()  # which turns a TIFF, and drops its orientation
            image = deep if (turn := upright_turn(image)) is None else deep.transpose(turn)
        # A large JPEG decodes several times faster at 1/2 to 1/8. The margin leaves the last
        # step to the resize, so that the pixels stay close to those of a whole decoding
        image.draft(None, (size * 3 // 2,) * 2)
        return to_pixels(image, size, ranges)
    except _DAMAGE:
        raise Unreadable("it is cut short or damaged") from None


def measure(image: str | os.PathLike[str] | Image.Image | np.ndarray) -> Extremes | None:
    """The extremes of a file, image or array. What is wrong with it is left for decoding to say."""
    with suppress(InputError, *_DAMAGE):
        if isinstance(image, str | os.PathLike):
            image = open_image(content := read_bytes(os.path.expanduser(image)), "")
            image = _deep_colours(content, "") if _is_deep_colour(image) else image
        return extremes(image)
    return None


def _has_second_page(content: bytes) -> bool:
    """A smaller one is only a preview, or a level of a pyramid."""
    with suppress(Image.DecompressionBombError, KeyError, *_DAMAGE):
        image = Image.open(io.BytesIO(content), formats=["TIFF"])
        first = image.width
        image.seek(1)
        return image.width >= first
    return False


def _is_deep_colour(image: Image.Image) -> bool:
    return any(_DEEP_COLOUR.search(str(tile.args)) for tile in getattr(image, "tile", [])[:1])


def _deep_colours(content: bytes, name: str) -> np.ndarray:
    """RGB as uint16. Pillow keeps each value's high byte, and in the other byte order its low."""

    def swapped(mode: str) -> str:
        return mode[:-1] + ("L" if mode.endswith("B") else "B")

    high, low = open_image(content, name), open_image(content, name)
    low.tile = [
        tile._replace(
            args=(swapped(tile.args[0]), *tile.args[1:])
            if isinstance(tile.args, tuple)
            else swapped(str(tile.args))
        )
        for tile in low.tile
    ]
    return (np.asarray(high).astype(np.uint16) << 8 | np.asarray(low))[..., :3]
