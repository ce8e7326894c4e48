"""Tensors as safetensors."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from induda.storage.files import STAMP_KEY, read_stamp, refusing_damage, stamp, written_aside


def write_tensors(
    path: Path, tensors: Mapping[str, Tensor], info: dict[str, Any] | None = None
) -> None:
    plain, seen = {}, set()
    for name, tensor in tensors.items():
        # safetensors refuses tensors that share memory or are channels-last
        memory = tensor.untyped_storage()
        is_shared = memory.data_ptr() in seen or memory.nbytes() != tensor.nbytes
        seen.add(memory.data_ptr())
        plain[name] = tensor.detach().to("cpu", copy=is_shared).contiguous()
    with written_aside(path) as partial:
        partial.touch()
        usual_mode = partial.stat().st_mode
        save_file(plain, partial, stamp(info))
        partial.chmod(usual_mode)  # it writes a private file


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
