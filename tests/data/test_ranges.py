"""Files from cameras and microscopes decode as their 8-bit copies do, or are named."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from induda.cli.check import check
from induda.data.survey import decode_all, survey
from induda.errors import InputError

# The first fills the range, and the others are darker, which a range for each image would undo
GREYS = [(np.arange(256).reshape(16, 16) * (40 - n) // 40).astype(np.uint8) for n in range(40)]


def save(values, file, **options):
    Image.fromarray(values).save(file, "TIFF", **options)


def png_48(values, file):
    """Pillow cannot write 16-bit colour."""
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", 16, 16, 16, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(rows),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    file.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def tiff_48(compression):
    def write(values, file):
        strip = values.astype("<u2").tobytes()
        strip = zlib.compress(strip) if compression == 8 else strip
        tags = {
            256: 16,
            257: 16,
            258: 16,
            259: compression,
            262: 2,
            273: 8,
            277: 3,
            279: len(strip),
        }
        fields = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
        start = b"II*\0" + struct.pack("<I", 8 + len(strip))
        file.write_bytes(start + strip + struct.pack("<H", len(tags)) + fields + bytes(4))

    return write


def domain(root, convert, write=save):
    for n, grey in enumerate(GREYS):
        (root / "ab"[n % 2]).mkdir(exist_ok=True)
        write(convert(grey, n), root / "ab"[n % 2] / f"{n}.tif")
    return str(root)


def decoded(spec):
    """The largest difference from the 8-bit copies, the ranges, and the notes."""
    pixels = []
    entries, ranges, notes = decode_all(survey(spec, None)[0], spec, "source", [16], pixels.extend)
    copies = np.stack([GREYS[int(entry.path[2:-4])] for entry in entries])
    return np.abs(np.stack(pixels).astype(int) - copies[..., None]).max(), ranges, " ".join(notes)


def scaled(grey, black, white, dtype):
    values = grey / 255 * (white - black) + black
    return (values if dtype == "float32" else values.round()).astype(dtype)


@pytest.mark.parametrize(
    ("storage", "black", "white"),
    [
        *(("uint16", 0, 2**bits - 1) for bits in (8, 10, 12, 14, 16)),
        ("uint16", 29000, 31000),
        ("int32", -1024, 3071),
        *(("float32", 0, white) for white in (0.001, 1, 1.99, 2.01, 100, 255, 1e6)),
        ("float32", -2.5, 3),
        ("float32", 270, 310),
    ],
)
def test_any_range_equals_the_8_bit_copies(tmp_path, storage, black, white):
    found = decoded(domain(tmp_path, lambda grey, n: scaled(grey, black, white, storage)))
    assert found[:2] == (0, {storage: pytest.approx((black, white))})


@pytest.mark.parametrize("write", [png_48, tiff_48(1), tiff_48(8)])
@pytest.mark.parametrize("white", [255, 4095, 65535])
def test_deep_colour_keeps_its_low_bits(tmp_path, write, white):
    spec = domain(tmp_path, lambda g, n: np.dstack([scaled(g, 0, white, "uint16")] * 3), write)
    assert decoded(spec)[:2] == (0, {"uint16": (0, white)})


def test_each_storage_type_has_its_range_and_check_prints_it(tmp_path, capsys):
    kinds = [(0, 2.01, "float32"), (0, 4095, "uint16"), *[(0, 255, "uint8")] * 3]
    spec = domain(tmp_path, lambda grey, n: scaled(grey, *kinds[n % 5]))
    assert decoded(spec)[0] == 0
    check(spec, None)
    assert "to 2.01 (white), uint16 from 0 (black) to 4095 (white)" in capsys.readouterr().out


def test_a_hot_pixel_or_a_stray_file_darkens_no_other(tmp_path):
    def convert(grey, n):
        values = scaled(grey, 0, 65535 if n == 1 else 4095, "uint16")
        return np.where(values == 4095, 65535, values).astype(np.uint16)

    difference, ranges, notes = decoded(domain(tmp_path, convert))
    assert (difference, ranges) == (0, {"uint16": (0, 4095)})
    assert "b/1.tif (its values lie far outside the range of 0 to 4095)" in notes


def test_nan_is_black(tmp_path):
    spec = domain(tmp_path, lambda grey, n: np.where(grey, grey / 50, np.nan).astype(np.float32))
    assert decoded(spec)[0] <= 1


@pytest.mark.parametrize("band", [0, 20, GREYS[0]])
def test_a_fourth_band_that_is_no_alpha_is_left_out(tmp_path, band):
    spec = domain(tmp_path, lambda g, n: np.dstack([g, g, g, np.full_like(g, band)]))
    assert decoded(spec)[0] == 0


def test_several_pages_are_refused_and_a_preview_is_not_a_page(tmp_path):
    def with_page(side):
        page = Image.new("L", (side, side))
        return lambda values, file: save(values, file, save_all=True, append_images=[page])

    assert decoded(domain(tmp_path, lambda grey, n: grey, with_page(4)))[0] == 0
    with pytest.raises(InputError, match="several pages"):
        check(domain(tmp_path, lambda grey, n: grey, with_page(16)), None)


def test_many_images_of_one_colour_are_named(tmp_path):
    assert "one colour" not in decoded(domain(tmp_path, lambda g, n: g | GREYS[0] * (n > 30)))[2]
    notes = decoded(domain(tmp_path, lambda grey, n: grey // 16))[2]
    assert "40 of the source's 40 images are nearly one colour" in notes
