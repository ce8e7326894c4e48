"""Augmentation of a whole batch on its device: one resampling, then a few pixel-wise products."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Recipe(NamedTuple):
    area: tuple[float, float]  # of the crop, as a share of the image
    stretch: float = 1.0  # the largest ratio of the crop's sides
    degrees: float = 0.0
    rotated: float = 1.0  # the share of images that are rotated
    shift: float = 0.0  # beyond the image's edge, as a share of its side
    recolour: bool = False  # saturation, contrast, brightness, and a grey square


_CROP = Recipe(area=(0.35, 1.0), stretch=4 / 3)
_PAPER = Recipe(area=((224 / 256) ** 2, (224 / 256) ** 2))
_DIGITS = Recipe(area=(1.15**-2, 0.9**-2), degrees=10, shift=1 / 16)

# For the source and for the target
RECIPES = {
    "photo": (_CROP, _CROP._replace(degrees=23, rotated=0.5, recolour=True)),
    "paper": (_PAPER, _PAPER),
    "digits": (_DIGITS, _DIGITS),
}


def augment(images: Tensor, recipe: Recipe, size: int, flip: bool) -> Tensor:
    """Pixels (N, 3, size, size) from stored uint8 `images` (N, H, W, 3)."""

    def uniform(low: float, high: float) -> Tensor:
        return torch.rand(len(images), 1, 1, device=images.device) * (high - low) + low

    # Coordinates run from -1 to 1 across the image
    side = uniform(*recipe.area).sqrt()
    ratio = (uniform(-0.5, 0.5) * math.log(recipe.stretch)).exp()
    largest = max(1.0, math.sqrt(recipe.area[1]))
    width, height = (side * ratio).clamp(max=largest), (side / ratio).clamp(max=largest)
    left, down = (
        uniform(-1, 1) * ((1 - extent).clamp(min=0) + 2 * recipe.shift)
        for extent in (width, height)
    )
    if flip:
        width = torch.where(uniform(0, 1) < 0.5, -width, width)
    angle = uniform(-1, 1) * math.radians(recipe.degrees) * (uniform(0, 1) < recipe.rotated)

    steps = (2 * torch.arange(size, device=images.device) + 1) / size - 1
    x, y = steps * width, steps[:, None] * height
    grid = torch.stack(
        [x * angle.cos() - y * angle.sin() + left, x * angle.sin() + y * angle.cos() + down], -1
    )
    pixels = images.permute(0, 3, 1, 2) / 255
    pixels = F.grid_sample(pixels, grid, padding_mode="border", align_corners=False)
    if not recipe.recolour:
        return pixels

    grey = 0.299 * pixels[:, :1] + 0.587 * pixels[:, 1:2] + 0.114 * pixels[:, 2:]
    saturation = uniform(0.3, 1.7) * (uniform(0, 1) > 0.2)
    pixels = grey.lerp(pixels, saturation[:, None])
    pixels = grey.mean((2, 3), keepdim=True).lerp(pixels, uniform(0.5, 1.5)[:, None])
    pixels = (pixels * uniform(0.6, 1.4)[:, None]).clamp(0, 1)
    square = ((steps - uniform(-0.7, 0.7)).abs() < 0.3) & (
        (steps[:, None] - uniform(-0.7, 0.7)).abs() < 0.3
    )
    return pixels.masked_fill(square[:, None], 0.5)
