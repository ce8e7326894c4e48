"""The demo's two domains, which need no download: rendered fonts, and real handwriting."""

import importlib.util
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_FONT_FILES = (
    "DejaVuSans",
    "DejaVuSans-Oblique",
    "DejaVuSansMono",
    "DejaVuSerif",
    "DejaVuSerif-Italic",
    "STIXGeneral",
    "STIXGeneralItalic",
    "cmr10",
    "cmss10",
    "cmtt10",
)
_SIDE = 48
_CANVAS = 96


def write_fonts(folder: Path) -> None:
    """2000 printed digits, from Pillow's font and ten of matplotlib's."""
    font_folder = _package_folder("matplotlib") / "mpl-data" / "fonts" / "ttf"
    fonts = [ImageFont.truetype(font_folder / f"{name}.ttf", _SIDE) for name in _FONT_FILES]
    fonts.append(ImageFont.load_default(_SIDE))  # type: ignore[arg-type]
    random = np.random.default_rng(0)
    for index in range(2000):
        font = fonts[random.integers(len(fonts))]
        _save(_render(index % 10, font, random), folder, index % 10, index)


def write_handwritten(folder: Path) -> None:
    """The 1797 digits of UCI's Optical Recognition set, as scikit-learn ships them."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    for index, (ink, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
        _save(Image.fromarray((ink * 255 / 16).round().astype(np.uint8)), folder, digit, index)


def _render(digit: int, font: ImageFont.FreeTypeFont, random: np.random.Generator) -> Image.Image:
    middle = _CANVAS / 2
    image = Image.new("L", (_CANVAS, _CANVAS))
    ImageDraw.Draw(image).text(
        (middle, middle), str(digit), 255, font, "mm", stroke_width=int(random.integers(3))
    )
    shear = random.uniform(-0.2, 0.2)
    smooth = Image.Resampling.BILINEAR
    image = image.transform(
        image.size, Image.Transform.AFFINE, (1, shear, -shear * middle, 0, 1, 0), smooth
    )
    image = image.rotate(random.uniform(-12, 12), smooth)
    glyph = image.crop(image.getbbox())
    width, height = glyph.width * random.uniform(0.8, 1.2), glyph.height
    zoom = random.uniform(0.8, 1.0) * _SIDE / max(width, height)
    glyph = glyph.resize((round(width * zoom), round(height * zoom)), smooth)
    result = Image.new("L", (_SIDE, _SIDE))
    result.paste(glyph, ((_SIDE - glyph.width) // 2, (_SIDE - glyph.height) // 2))
    return result


def _save(image: Image.Image, folder: Path, digit: int, index: int) -> None:
    (folder / str(digit)).mkdir(exist_ok=True)
    image.save(folder / str(digit) / f"{index:04}.png")


def _package_folder(name: str) -> Path:
    """Found without the import, which takes longer than the rendering."""
    spec = importlib.util.find_spec(name)
    assert spec and spec.origin
    return Path(spec.origin).parent
