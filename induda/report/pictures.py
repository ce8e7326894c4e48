"""The report's own bitmaps, as data URLs: Grad-CAM and the mask bank."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from induda.device import mixed_precision
from induda.models.classifier import Classifier
from induda.models.layers import blocks_of
from induda.report.html import data_url, thumbnail


def mask_picture(masks: Tensor) -> str:
    """A row a class, dark where a channel is kept."""
    return data_url(Image.fromarray((~masks).numpy()), "png")


def grad_cam(model: Classifier, images: Tensor) -> list[str]:
    """Each uint8 image (N, H, W, 3), lit where the evidence for its predicted class lies.

    Empty for a family whose last block gives no map.
    """
    pixels = model.centre(images)
    if (heat := _heat(model, pixels)) is None:
        return []
    heat = F.interpolate(heat.clamp(min=0)[:, None], pixels.shape[2:], mode="bilinear")
    heat = heat / heat.amax((2, 3), keepdim=True).clamp(min=1e-12)
    glow = torch.tensor([1.0, 0.25, 0.0])[:, None, None]
    lit = (0.7 * pixels).lerp(glow, 0.7 * heat)
    return [thumbnail(picture) for picture in (lit * 255).byte().permute(0, 2, 3, 1).numpy()]


def _heat(model: Classifier, pixels: Tensor) -> Tensor | None:
    """Of shape (N, side, side)."""
    seen: list[Any] = []

    def keep(_: Any, inputs: tuple[Any, ...], output: Any) -> None:
        # After a transformer's last block only the class token still matters
        seen.append(inputs[0] if getattr(output, "ndim", 0) == 3 else output)

    def start_recording(_: Any, inputs: tuple[Any, ...]) -> None:
        for tensor in inputs[:1]:
            if isinstance(tensor, Tensor):
                tensor.requires_grad_()

    last = blocks_of(model.requires_grad_(False).backbone)[-1]
    with (
        last.register_forward_pre_hook(start_recording),
        last.register_forward_hook(keep),
        mixed_precision(model.device, model.precision),
    ):
        logits = model(pixels)
    maps = seen[-1] if seen else None
    if (
        not isinstance(maps, Tensor)
        or not maps.requires_grad
        or maps.dim() < 3
        or len(maps) != len(pixels)
    ):
        return None
    gradient = torch.autograd.grad(logits.amax(1).sum(), maps)[0].float()
    maps = maps.detach().float()
    if maps.dim() == 3:
        side = math.isqrt(maps.shape[1])
        heat = (maps * gradient).sum(2)[:, -side * side :].unflatten(1, (side, side))
    else:
        if maps.shape[1] == maps.shape[2] != maps.shape[3]:  # channels last
            maps, gradient = maps.movedim(-1, 1), gradient.movedim(-1, 1)
        heat = (maps * gradient.mean((2, 3), keepdim=True)).sum(1)
    return heat if heat.shape[1] == heat.shape[2] > 1 else None
