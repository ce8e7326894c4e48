"""An array too large for memory, as a safetensors file that is written and read by rows.

The safetensors library needs the whole array to write it, and maps the file to read it, so that
every row read stays in the process's resident memory.
"""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from induda.storage.files import STAMP_KEY, read_stamp, refusing_damage, stamp, written_aside

_HEADER_BYTES = 1024  # kept free, because the number of rows is known only at the end
# NumPy has no bfloat16, so its bits travel as int16
_DTYPES: dict[str, np.dtype] = {"U8": np.dtype(np.uint8), "BF16": np.dtype(np.int16)}


@contextmanager
def write_rows(
    path: Path, name: str, info: dict[str, Any] | None = None
) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield `append(rows)`. The file holds the rows of all calls, as the one tensor `name`.

    `info` is read at the end, so it may be filled meanwhile.
    """
    shape: list[int] = [0]
    dtype = "U8"
    with written_aside(path) as partial, partial.open("wb") as file:
        file.seek(_HEADER_BYTES)

        def append(rows: np.ndarray) -> None:
            nonlocal shape, dtype
            shape = [shape[0] + len(rows), *rows.shape[1:]]
            dtype = next(key for key, known in _DTYPES.items() if known == rows.dtype)
            file.write(np.ascontiguousarray(rows).data)

        yield append
        entry = {"dtype": dtype, "shape": shape, "data_offsets": [0, file.tell() - _HEADER_BYTES]}
        header = json.dumps({"__metadata__": stamp(info), name: entry}).ljust(_HEADER_BYTES - 8)
        file.seek(0)
        file.write(len(header).to_bytes(8, "little") + header.encode())


@contextmanager
def write_images(
    first: Path, second: Path, info: dict[str, Any] | None = None
) -> Iterator[Callable[[Sequence[np.ndarray]], None]]:
    """Yield `keep(image)`, for an image at one size or two. With one, `second` stays empty."""
    with write_rows(first, "images", info) as to_first, write_rows(second, "images") as to_second:

        def keep(sizes: Sequence[np.ndarray]) -> None:
            for append, pixels in zip((to_first, to_second), sizes, strict=False):
                append(pixels[None])

        yield keep


class Rows:
    """The rows of a file from `write_rows`, read on demand."""

    def __init__(self, path: Path) -> None:
        with refusing_damage(path, SafetensorError), safe_open(path, "np") as file:
            self.info = read_stamp(path, (file.metadata() or {}).get(STAMP_KEY))
            tensor = file.get_slice(file.keys()[0])
            self.shape: tuple[int, ...] = tuple(tensor.get_shape())
            self.dtype = _DTYPES[tensor.get_dtype()]
        self.path = path
        self.row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def take(self, indices: Iterable[int]) -> np.ndarray:
        wanted = list(indices)
        rows = np.empty((len(wanted), *self.shape[1:]), self.dtype)
        with self.path.open("rb", buffering=0) as file:
            for row, index in zip(rows, wanted, strict=True):
                file.seek(_HEADER_BYTES + int(index) * self.row_bytes)
                file.readinto(row.data)
        return rows
