"""Stored images, or stored trunk activations, as batches on the device."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from induda.storage.rows import Rows

# Of the GPU's memory that is free once this much is set aside for training
_RESIDENT_SHARE = 0.4
_TRAINING_BYTES = 5 * 2**30
_CHUNK_BYTES = 2**27


class StoredImages(NamedTuple):
    """A domain's files. Images stay on disk, so that a domain may be larger than memory."""

    pixels: Path
    second: Path  # the same images for the second backbone. Empty unless it needs another size
    trunk: Path  # written by the domain's first pass, where that is worth it

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        stored = Rows(self.pixels).info.get("ranges", {})
        return {storage: (black, white) for storage, (black, white) in stored.items()}

    @property
    def second_pixels(self) -> Path:
        return self.second if len(Rows(self.second)) else self.pixels

    @property
    def shortest_way(self) -> Path:
        return self.trunk if self.trunk.exists() else self.pixels


class Feed:
    """Rows stay on the GPU while they fit. Otherwise a thread reads one batch ahead."""

    def __init__(self, path: Path, device: torch.device) -> None:
        self.rows = Rows(path)
        self.device = device
        self.resident = self._read_all() if self._fits() else None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def holds_images(self) -> bool:
        return self.rows.dtype == np.uint8

    def in_order(self, size: int) -> Iterator[Tensor]:
        return self.batches(torch.arange(len(self), device=self.device).split(size))

    def batches(self, indices: Sequence[Tensor]) -> Iterator[Tensor]:
        if self.resident is not None:
            return (self.resident[batch] for batch in indices)
        return self._streamed([batch.tolist() for batch in indices])

    def _streamed(self, indices: Sequence[Sequence[int]]) -> Iterator[Tensor]:
        with ThreadPoolExecutor(1) as pool:
            reads = (pool.submit(self.rows.take, batch) for batch in indices)
            current = next(reads, None)
            while current is not None:
                following = next(reads, None)
                yield self._on_device(current.result())
                current = following

    def _on_device(self, rows: np.ndarray) -> Tensor:
        batch = torch.from_numpy(rows)
        if self.device.type == "cuda":
            batch = batch.pin_memory().to(self.device, non_blocking=True)
        return batch if self.holds_images else batch.view(torch.bfloat16)

    def _fits(self) -> bool:
        if self.device.type != "cuda":
            return False  # the system's file cache does this for a CPU
        free, _ = torch.cuda.mem_get_info()
        return len(self) * self.rows.row_bytes <= _RESIDENT_SHARE * (free - _TRAINING_BYTES)

    def _read_all(self) -> Tensor:
        dtype = torch.uint8 if self.holds_images else torch.bfloat16
        resident = torch.empty(self.rows.shape, dtype=dtype, device=self.device)
        size = max(1, _CHUNK_BYTES // self.rows.row_bytes)
        chunks = [range(i, min(i + size, len(self))) for i in range(0, len(self), size)]
        for part, chunk in zip(resident.split(size), self._streamed(chunks), strict=True):
            part.copy_(chunk)
        return resident


def as_rows(activations: Tensor) -> np.ndarray:
    """Trunk activations in their stored form: bfloat16, channels last."""
    last = activations.movedim(1, -1) if activations.dim() == 4 else activations
    return last.bfloat16().contiguous().view(torch.int16).cpu().numpy()


def from_rows(rows: Tensor) -> Tensor:
    """The inverse of `as_rows`. Maps stay in bfloat16, as the convolutions may take them so."""
    return rows.movedim(-1, 1) if rows.dim() == 4 else rows.float()
