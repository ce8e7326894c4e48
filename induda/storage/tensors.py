"""Tensors as safetensors."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from induda.storage.files import STAMP_KEY, read_stamp, refusing_damage, stamp, written_aside


def write_tensors(
    path: Path, tensors: Mapping[str, Tensor], info: dict[str, Any] | None = None
) -> None:
    # Copies, because safetensors refuses tensors that share memory or are channels-last
    plain = {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
    with written_aside(path) as partial:
        partial.write_bytes(save(plain, stamp(info)))


def read_tensors(
    path: Path, device: torch.device | str = "cpu"
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors, and the `info` that was written with them."""
    with refusing_damage(path, SafetensorError), safe_open(path, "pt") as file:
        info = read_stamp(path, (file.metadata() or {}).get(STAMP_KEY))
        return {name: file.get_tensor(name).to(device) for name in file.keys()}, info  # noqa: SIM118


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The inverse of `prefixed`."""
    start = f"{prefix}."
    return {name[len(start) :]: t for name, t in tensors.items() if name.startswith(start)}
