"""The benchmarks' inputs: generated images, and parts of real domains."""

from pathlib import Path

import numpy as np
from PIL import Image

from induda.data.reader import list_images

_GOLDEN_RATIO = 0.618034  # its multiples spread evenly


def generate(folder: Path, count: int, side: int, seed: int, classes: int = 12) -> Path:
    """JPEGs in class folders: a smooth pattern for each class, under noise and a tint by `seed`."""
    if folder.exists():
        return folder
    patterns = np.random.default_rng(0).uniform(0, 255, (classes, 5, 5, 3))
    random = np.random.default_rng(seed)
    tint = random.uniform(0.6, 1, 3)
    for number in range(classes):
        (folder / f"class-{number}").mkdir(parents=True)
    for index in range(count):
        coarse = patterns[index % classes] * tint + random.normal(0, 60, (5, 5, 3))
        image = Image.fromarray(coarse.clip(0, 255).astype(np.uint8)).resize((side, side))
        grain = random.integers(-12, 12, (side, side, 1))  # photographs do not compress to nothing
        pixels = (np.asarray(image) + grain).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"class-{index % classes}/{index}.jpg", quality=90)
    return folder


def folder_of(name: str) -> Path:
    """The folder that holds a named domain's class folders."""
    return Path(list_images(name)[0].file).parent.parent


def linked(folder: Path, origin: Path, share: float) -> Path:
    """Links to an even `share` of `origin`'s images. A larger share adds to a smaller one."""
    for number, file in enumerate(sorted(origin.glob("*/*"))):
        link = folder / file.relative_to(origin)
        if number * _GOLDEN_RATIO % 1 < share and not link.exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file)
    return folder


def enlarged(folder: Path, origin: Path, count: int, side: int) -> Path:
    """A real domain's images as large JPEGs."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    files = sorted(origin.glob("*/*"))
    for number, file in enumerate(files[:: len(files) // count][:count]):
        Image.open(file).resize((side, side)).save(folder / f"images/{number}.jpg", quality=90)
    return folder
