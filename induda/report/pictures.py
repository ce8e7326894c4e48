"""The report's bitmaps, as data URLs: thumbnails, Grad-CAM and the mask bank."""

import base64
import io
import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from induda.models.anatomy import blocks_of
from induda.models.classifier import Classifier

THUMBNAIL_SIDE = 112


def thumbnail(pixels: np.ndarray) -> str:
    image = Image.fromarray(pixels)
    if image.width <= THUMBNAIL_SIDE:
        return _data_url(image, "png")
    return _data_url(image.resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BILINEAR), "jpeg")


def mask_picture(masks: Tensor) -> str:
    """A row a class, dark where a channel is kept."""
    return _data_url(Image.fromarray((~masks).numpy()), "png")


def grad_cam(model: Classifier, images: Tensor) -> list[str]:
    """Each uint8 image (N, H, W, 3), lit where the evidence for its predicted class lies."""
    seen: list[Tensor] = []

    def keep(_: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        # After a transformer's last block only the class token still matters
        seen.append(inputs[0] if output.dim() == 3 else output)

    pixels = model.centre(images).requires_grad_()
    with blocks_of(model.backbone)[-1].register_forward_hook(keep):
        logits = model.requires_grad_(False)(pixels)
    (gradient,) = torch.autograd.grad(logits.amax(1).sum(), seen[0])
    heat = _evidence(seen[0].detach(), gradient, model.spec.channels).clamp(min=0)
    heat = F.interpolate(heat[:, None], pixels.shape[2:], mode="bilinear")
    heat = heat / heat.amax((2, 3), keepdim=True).clamp(min=1e-12)
    glow = torch.tensor([1.0, 0.25, 0.0])[:, None, None]
    lit = (0.7 * pixels.detach()).lerp(glow, 0.7 * heat)
    return [thumbnail(picture) for picture in (lit * 255).byte().permute(0, 2, 3, 1).numpy()]


def _evidence(activations: Tensor, gradient: Tensor, channels: int) -> Tensor:
    """Of shape (N, rows, columns)."""
    if activations.dim() < 4:
        tokens = (activations * gradient).reshape(len(gradient), -1, gradient.shape[-1]).sum(2)
        side = math.isqrt(tokens.shape[1])
        return tokens[:, -side * side :].unflatten(1, (side, side))
    if activations.shape[-1] == channels != activations.shape[1]:
        activations, gradient = activations.movedim(-1, 1), gradient.movedim(-1, 1)
    return (activations * gradient.mean((2, 3), keepdim=True)).sum(1)


def _data_url(image: Image.Image, kind: str) -> str:
    file = io.BytesIO()
    image.save(file, kind, quality=80)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
