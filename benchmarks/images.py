"""Generated images, of sizes and numbers that no default was tuned on."""

from pathlib import Path

import numpy as np
from PIL import Image

from induda.data.reader import list_images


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


def enlarged(folder: Path, spec: str, side: int) -> Path:
    """A real domain's images as large JPEGs."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for number, entry in enumerate(list_images(spec)):
        Image.open(entry.file).resize((side, side)).save(
            folder / f"images/{number}.jpg", quality=90
        )
    return folder
