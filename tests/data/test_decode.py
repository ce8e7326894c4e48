import io

import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

from induda.data.decode import decode, own_pillow_settings
from induda.data.pixels import to_pixels
from induda.errors import InputError

RED, BLUE, WHITE = (220, 30, 30), (30, 30, 220), (255, 255, 255)
FULL = {"uint16": (0, 65535), "float32": (0, 1)}


def halves(top=RED, bottom=BLUE, size=(64, 64), mode="RGB"):
    image = Image.new(mode, size, top)
    image.paste(bottom, (0, size[1] // 2, *size))
    return image


def colours(image, kind, **options):
    """Of the decoded image's top and bottom."""
    file = io.BytesIO()
    image.save(file, kind, **options)
    pixels = decode(file.getvalue(), "x", 16, FULL)
    assert pixels.shape == (16, 16, 3) and pixels.dtype == np.uint8
    return np.array([pixels[1, 8], pixels[14, 8]], dtype=int)


def near(*expected):
    return pytest.approx(np.array(expected), abs=6)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF"])
def test_formats(kind):
    assert colours(halves(), kind) == near(RED, BLUE)


@pytest.mark.parametrize(("mode", "kind"), [("P", "PNG"), ("CMYK", "JPEG"), ("CMYK", "TIFF")])
def test_colour_modes(mode, kind):
    image = halves().quantize() if mode == "P" else halves().convert(mode)
    assert colours(image, kind) == near(RED, BLUE)


def test_greyscale():
    assert colours(halves(40, 200, mode="L"), "PNG") == near([40] * 3, [200] * 3)


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "TIFF", "GIF"])
def test_transparency_is_shown_on_white(kind):
    assert colours(halves((*RED, 255), (0, 0, 0, 0), mode="RGBA"), kind) == near(RED, WHITE)


@pytest.mark.parametrize(("kind", "order"), [("PNG", "<"), ("TIFF", "<"), ("TIFF", ">")])
def test_16_bits_are_scaled(kind, order):
    values = np.asarray(halves(40, 200, mode="L")).astype(np.uint16) * 257
    image = Image.fromarray(values.astype(f"{order}u2"))
    assert colours(image, kind) == near([40] * 3, [200] * 3)


@pytest.mark.parametrize("kind", ["JPEG", "TIFF", "PNG"])
def test_exif_rotation_is_applied(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert colours(halves().rotate(90), kind, exif=exif) == near(RED, BLUE)


@pytest.mark.parametrize("size", [(8, 8), (3000, 10), (9, 4000), (8200, 6100)])
def test_sizes_and_shapes(size):
    assert colours(halves(size=size), "JPEG", quality=98, subsampling=0) == near(RED, BLUE)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_equals_pillows(orientation):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (16, 16, 3), dtype=np.uint8))
    image.getexif()[0x0112] = orientation
    assert np.array_equal(to_pixels(image, 16, FULL), ImageOps.exif_transpose(image))


@pytest.mark.parametrize("top", [1.0, 1.02])
def test_floats_that_overshoot_a_little_stay_bright(top):
    assert colours(halves(0.5, top, mode="F"), "TIFF") == near([128] * 3, WHITE)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["AVIF", "JPEG", "PNG", "WEBP", "GIF", "TIFF", "JPEG2000"])
def test_a_changed_byte_gives_pixels_or_a_reason(kind):
    file = io.BytesIO()
    halves(size=(16, 16)).save(file, kind)
    outcomes = set()
    for place in range(0, min(file.tell(), 400), 2):
        content = bytearray(file.getvalue())
        content[place] ^= 0x55
        try:
            outcomes.add(decode(bytes(content), "x", 8, FULL).shape)
        except InputError:
            outcomes.add("refused")
    assert outcomes == {(8, 8, 3), "refused"}


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "JPEG"])
def test_broken_exif_costs_no_image(kind):
    assert colours(halves(), kind, exif=b"Exif\0\0no tags", dpi=(72, 72)) == near(RED, BLUE)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_a_dark_16_bit_image_stays_dark(kind):
    image = Image.fromarray(np.full((64, 64), 500, np.uint16))
    assert colours(image, kind) == near([2] * 3, [2] * 3)


def test_16_bits_keep_their_transparency():
    image = Image.fromarray(np.asarray(halves(40, 0, mode="L")).astype(np.uint16) * 257)
    assert colours(image, "PNG", transparency=0) == near([40] * 3, WHITE)


@own_pillow_settings()
def test_a_long_editing_history_costs_no_image():
    history = PngImagePlugin.PngInfo()
    history.add_text("XML:com.adobe.xmp", "x" * 2_000_000, zip=True)
    assert colours(halves(), "PNG", pnginfo=history) == near(RED, BLUE)


@pytest.mark.parametrize("side", [512, 1000, 2048])
def test_a_large_jpeg_is_close_to_its_whole_decoding(side):
    grain = np.random.default_rng(0).integers(0, 256, (side // 4, side // 4, 3), dtype=np.uint8)
    file = io.BytesIO()
    Image.fromarray(grain).resize((side, side)).save(file, "JPEG", quality=90)
    whole = to_pixels(Image.open(file), 256, FULL).astype(int)
    assert np.abs(decode(file.getvalue(), "x", 256, FULL) - whole).mean() < 4  # 10 with no margin
