"""Tables as Parquet."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from induda.storage.files import STAMP_KEY, read_stamp, refusing_damage, stamp, written_aside

_WRITER = b"induda version 1"
# Nothing that varies between pyarrow's releases, as its defaults and its compressors do
_PLAIN = {
    "version": "2.6",
    "data_page_version": "1.0",
    "data_page_size": 1 << 30,
    "compression": "none",
    "use_dictionary": False,
    "write_statistics": False,
    "write_page_index": False,
    "store_schema": False,
}


def write_table(path: Path, table: pa.Table, info: dict[str, Any] | None = None) -> None:
    """The bytes depend on the values alone, or another pyarrow would make DVC train again."""
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, table.schema, **_PLAIN) as writer:
        writer.write_table(table.combine_chunks(), row_group_size=10_000)  # one page a column
        writer.add_key_value_metadata(stamp(info))
    with written_aside(path) as partial:
        partial.write_bytes(_without_version(sink.getvalue()))


def _without_version(parquet: pa.Buffer) -> bytes:
    """pyarrow signs the footer, and has no option against it. A text there follows its length."""
    theirs = pq.read_metadata(pa.BufferReader(parquet)).created_by.encode()
    start, _, end = parquet.to_pybytes().rpartition(bytes([len(theirs)]) + theirs)
    footer_size = int.from_bytes(end[-8:-4], "little") + len(_WRITER) - len(theirs)
    ours = bytes([len(_WRITER)]) + _WRITER
    return b"".join([start, ours, end[:-8], footer_size.to_bytes(4, "little"), end[-4:]])


def read_table(path: Path) -> tuple[pa.Table, dict[str, Any]]:
    """The table, and the `info` that was written with it."""
    with refusing_damage(path, pa.ArrowInvalid, OSError):
        file = pq.ParquetFile(path)  # `pq.read_table` would import far more
        return file.read(), read_stamp(path, (file.metadata.metadata or {}).get(STAMP_KEY.encode()))
