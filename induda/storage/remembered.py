"""Rows of numbers in the user's cache, by the content of the image that they were computed from."""

import hashlib
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from induda.data.cache import cache_folder

_TABLE = "CREATE TABLE IF NOT EXISTS rows (image BLOB PRIMARY KEY, row BLOB)"


def embeddings_folder() -> Path:
    return cache_folder() / "embeddings"


def key_of(content: np.ndarray) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(content).data).digest()[:16]


class Remembered:
    """The float32 rows of one `model`. A cache that cannot be used only costs time."""

    def __init__(self, model: str) -> None:
        self.file = embeddings_folder() / f"{model}.sqlite"

    def recall(self, images: Sequence[bytes]) -> dict[bytes, np.ndarray]:
        query = f"SELECT image, row FROM rows WHERE image IN ({','.join('?' * len(images))})"
        with suppress(OSError, sqlite3.Error), closing(self._open()) as database:
            found = database.execute(query, images)
            return {image: np.frombuffer(row, np.float32) for image, row in found}
        return {}

    def keep(self, rows: dict[bytes, np.ndarray]) -> None:
        with suppress(OSError, sqlite3.Error), closing(self._open()) as database, database:
            pairs = ((image, row.tobytes()) for image, row in rows.items())
            database.executemany("INSERT OR IGNORE INTO rows VALUES (?, ?)", pairs)

    def _open(self) -> sqlite3.Connection:
        self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        database = sqlite3.connect(self.file)
        database.execute(_TABLE)
        return database
