"""Computing close calls again in float32, so that rounding never picks a label."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from induda.device import inference_batch
from induda.models.classifier import Classifier

FIRST_MARGIN = 0.6  # in bfloat16, the gap between the top two logits was seen to move by up to 0.2
ENOUGH_SEEN = 32
SAFETY = 2.0


class CloseCalls:
    """What counts as close is learnt from how far the first close calls really moved."""

    def __init__(self, model: Classifier) -> None:
        self.model = model
        self._gaps_seen: set[float] = set()  # distinct, since copies of one image teach nothing
        self._largest_move = 0.0

    @property
    def margin(self) -> float:
        least = FIRST_MARGIN if len(self._gaps_seen) < ENOUGH_SEEN else 0.0
        return max(least, SAFETY * self._largest_move)

    @torch.inference_mode()
    def settle(
        self, logits: Tensor, images: Callable[[list[int]], np.ndarray], least: int = 0
    ) -> Tensor:
        """`logits` (N, C) from low precision, with the close ones done from `images(rows)`.

        The `least` closest are done in any case, for a precision that `FIRST_MARGIN` may not cover.
        """
        model, logits = self.model, logits.clone()
        top, pairs = logits.topk(2)
        gaps = top[:, 0] - top[:, 1]
        size = inference_batch(model.device, model.config.preprocessing.crop)
        order = gaps.argsort(stable=True)
        for block in (closest := order[:least], *order[least:].split(size)):
            rows = block if block is closest else block[gaps[block] < self.margin]
            if len(rows):
                stored = torch.from_numpy(images(rows.tolist())).to(model.device)
                with _whole_float32(model.device):
                    logits[rows] = model(model.centre(stored))
                first, second = logits[rows].gather(1, pairs[rows]).T
                self._learn(gaps[rows], first - second)
        return logits

    def _learn(self, rough: Tensor, exact: Tensor) -> None:
        self._largest_move = max(self._largest_move, float((rough - exact).abs().max()))
        if len(self._gaps_seen) < ENOUGH_SEEN:
            self._gaps_seen.update(rough.tolist())


@contextmanager
def _whole_float32(device: torch.device) -> Iterator[None]:
    """Whatever precision the calling program allows, which it then gets back."""
    backends: Any = torch.backends
    kernels = [backends.mkldnn.conv, backends.mkldnn.matmul]
    if device.type == "cuda":
        kernels = [backends.cudnn.conv, backends.cuda.matmul]
    lowered = [(k, k.fp32_precision) for k in kernels if k.fp32_precision in ("tf32", "bf16")]
    for kernel, _ in lowered:
        kernel.fp32_precision = "ieee"
    try:
        yield
    finally:
        for kernel, precision in lowered:
            kernel.fp32_precision = "none"  # it may have been following the general setting
            if kernel.fp32_precision != precision:
                kernel.fp32_precision = precision
