"""Tables as Parquet."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from induda.storage.files import STAMP_KEY, read_stamp, refusing_damage, stamp, written_aside


def write_table(path: Path, table: pa.Table, info: dict[str, Any] | None = None) -> None:
    with written_aside(path) as partial:
        pq.write_table(table.replace_schema_metadata(stamp(info)), partial)


def read_table(path: Path) -> tuple[pa.Table, dict[str, Any]]:
    """The table, and the `info` that was written with it."""
    with refusing_damage(path, pa.ArrowInvalid, OSError):
        table = pq.ParquetFile(path).read()  # `pq.read_table` would import far more
    return table, read_stamp(path, (table.schema.metadata or {}).get(STAMP_KEY.encode()))
