"""What the report and the review share: filling in a template, and pictures as data URLs."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

THUMBNAIL_SIDE = 112


def fill(template: Path, **values: Any) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["percent"] = lambda share, digits=1: f"{share:.{digits}%}"
    return environment.from_string(template.read_text("utf-8")).render(values)


def thumbnail(pixels: np.ndarray, side: int = THUMBNAIL_SIDE) -> str:
    image = Image.fromarray(pixels)
    kind = "png" if image.width <= THUMBNAIL_SIDE else "jpeg"
    image.thumbnail((side, side), Image.Resampling.BILINEAR)
    return data_url(image, kind)


def data_url(image: Image.Image, kind: str) -> str:
    file = io.BytesIO()
    image.save(file, kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
