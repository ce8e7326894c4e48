"""A frozen transformer's linear layers in 8-bit integers, for the one long pass on an x86 CPU."""

from functools import cache

import torch
from torch import Tensor, nn

_LARGEST_INPUT = 126  # not 127, as a token's step is itself rounded


def has_int8(device: torch.device) -> bool:
    return device.type == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def quantise(blocks: nn.Module) -> None:
    for parent in list(blocks.modules()):
        for name, layer in parent.named_children():
            if type(layer) is nn.Linear:
                setattr(parent, name, Int8Linear(layer))


class Int8Linear(nn.Module):
    """Each token has its own scale, so there is no calibration, and no image affects another."""

    def __init__(self, layer: nn.Linear, largest: int | None = None) -> None:
        super().__init__()
        weight = layer.weight.float()
        self.steps = weight.abs().amax(1).clamp(min=1e-12) / (largest or _largest_weight())
        rounded = (weight / self.steps[:, None]).round_().to(torch.int8)
        self.packed = torch.ops.onednn.qlinear_prepack(rounded, None)
        self.zeros = torch.zeros(len(weight), dtype=torch.long)
        self.bias = torch.zeros(len(weight)) if layer.bias is None else layer.bias.detach()

    def forward(self, x: Tensor) -> Tensor:
        kind = torch.bfloat16 if torch.is_autocast_enabled("cpu") else torch.float32
        x = x.to(torch.float32, copy=True)
        largest = torch.maximum(x.amax(-1, keepdim=True), -x.amin(-1, keepdim=True))
        step = (largest.clamp(min=1e-12) / _LARGEST_INPUT).to(kind)
        unsigned = x.mul_(1 / step.float()).round_().to(torch.int8).view(torch.uint8).add_(128)
        y = torch.ops.onednn.qlinear_pointwise(
            unsigned,
            1.0,
            128,
            self.packed,
            self.steps,
            self.zeros,
            None,
            1.0,
            0,
            kind,
            "none",
            [],
            "",
        )
        return torch.addcmul(self.bias.to(kind), y, step, out=y)


@cache
def _largest_weight() -> int:
    """Without VNNI, pairs of products are summed in 16 bits, which 8-bit weights would overflow."""
    with torch.random.fork_rng(devices=[]):
        layer = nn.Linear(256, 256, bias=False).requires_grad_(False)
    layer.weight.fill_(1)
    return 127 if Int8Linear(layer, 127)(torch.ones(256, 256)).min() > 250 else 63
