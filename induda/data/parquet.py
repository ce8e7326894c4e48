"""Parquet in the Hugging Face layout. Its images are written out once, into the cache."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from induda.data.cache import built_once, cached, file_state
from induda.data.entries import Entry
from induda.errors import InputError
from induda.storage.files import read_json, refusing_damage, write_json


def is_parquet(name: str) -> bool:
    return name.lower().endswith(".parquet")


def read_parquet(files: list[Path], columns: Sequence[str] = ()) -> dict[str | None, list[Entry]]:
    """The images of `files`, by their `domain` column, or under None where there is none."""
    domains: dict[str | None, list[Entry]] = {}
    taken: set[tuple[str | None, str]] = set()
    for file in files:
        folder = _written_out(file, columns)
        for row, (path, label, domain) in enumerate(read_json(folder / "rows.json")):
            if not path or (domain, path) in taken:  # names are optional, and often repeat
                path = f"{file.stem}-{row}" + (f"-{Path(path).name}" if path else "")
            taken.add((domain, path))
            domains.setdefault(domain, []).append(Entry(path, str(folder / str(row)), label))
    return domains


def _written_out(file: Path, columns: Sequence[str]) -> Path:
    def write(folder: Path) -> None:
        rows = []
        with refusing_damage(file, pa.ArrowInvalid, OSError):
            for row, (content, *facts) in enumerate(_rows(file, columns)):
                (folder / str(row)).write_bytes(content)
                rows.append(facts)
        write_json(folder / "rows.json", rows)

    home = cached("unpacked", file.resolve().joinpath(*(f"::{name}" for name in columns)))
    return built_once(home, file_state(file), write)


def _rows(
    file: Path, columns: Sequence[str]
) -> Iterator[tuple[bytes, str | None, str | None, str | None]]:
    table = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    schema = table.schema_arrow
    images = [f.name for f in schema if pa.types.is_struct(f.type) and "bytes" in f.type.names]
    if not images:
        raise InputError(
            f"{file} has no `image` column of bytes and paths, only {', '.join(schema.names)}."
        )
    if unknown := [name for name in columns if name and name not in schema.names]:
        raise InputError(f"{file} has no column {unknown[0]!r}, only {', '.join(schema.names)}.")
    image = next(name for name in (*columns[:-1], "image", *images) if name in images)
    usual = "label" if "label" in schema.names else "labels"
    label_of = _naming(schema, columns[-1] if columns else usual)
    domain_of = _naming(schema, "domain")
    for batch in table.iter_batches(batch_size=64):
        for row in batch.to_pylist():
            cell = row[image] or {}
            content = cell.get("bytes")
            if content is None and (linked := file.parent / (cell.get("path") or "")).is_file():
                content = linked.read_bytes()
            yield content or b"", cell.get("path"), label_of(row), domain_of(row)


def _naming(schema: pa.Schema, column: str) -> Callable[[dict[str, Any]], str | None]:
    """Reads `column` from a row, with class numbers turned into the metadata's names."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    names = described.get("info", {}).get("features", {}).get(column, {}).get("names")

    def name(row: dict[str, Any]) -> str | None:
        value = row.get(column)
        if names and isinstance(value, int):  # -1 marks an unlabelled image
            return names[value] if 0 <= value < len(names) else None
        return None if value is None else str(value)

    return name
