"""A domain's entries with their content hashes, and the Parquet files that hold them."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from induda.console import progress
from induda.data.cache import cached, file_state
from induda.data.entries import Entry, path_of
from induda.storage.files import written_aside
from induda.storage.tables import read_table, write_table
from induda.threads import in_threads

# No `file`: a manifest reads the same on every machine, so that they share cached stages
_COLUMNS = ("path", "label", "number", "hash", "problem")

Memory = dict[str, tuple[str, str, str | None]]  # path: file state, hash, problem


def content_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def with_hashes(entries: list[Entry], spec: str) -> list[Entry]:
    """The entries in order of content hash, since the order of paths would give labels away.

    Hashes are remembered by each file's size and times, so unchanged files are not read again.
    """
    memory_file = cached("listings", path_of(spec))
    memory: Memory = {}
    with suppress(OSError, msgspec.DecodeError):
        memory = msgspec.msgpack.decode(memory_file.read_bytes(), type=Memory)
    states = {entry.path: _state(entry.file) for entry in entries}
    stale = [e for e in entries if e.path not in memory or memory[e.path][0] != states[e.path]]
    if stale:
        memory = {path: known for path, known in memory.items() if path in states}
        memory |= {entry.path: (states[entry.path], *found) for entry, found in _inspect(stale)}
        with suppress(OSError), written_aside(memory_file, os.getpid()) as partial:
            partial.write_bytes(msgspec.msgpack.encode(memory))
    hashed = (
        Entry(*entry[:4], memory[entry.path][1], entry.problem or memory[entry.path][2])
        for entry in entries
    )
    return sorted(hashed, key=lambda entry: (entry.hash, entry.label or "", entry.path))


def _state(file: str) -> str:
    try:
        return file_state(file)
    except (OSError, ValueError):
        return "missing"


def _inspect(entries: list[Entry]) -> list[tuple[Entry, tuple[str, str | None]]]:
    # Imported here, because a run with nothing to do would spend longest on Pillow and NumPy
    from induda.data.decode import open_image, own_pillow_settings, read_bytes
    from induda.data.pixels import Unreadable

    def inspect(entry: Entry) -> tuple[Entry, tuple[str, str | None]]:
        try:
            content = read_bytes(entry.file)
            open_image(content, entry.path)
        except Unreadable as fault:
            return entry, ("", str(fault))
        return entry, (content_hash(content), None)

    found = []
    with own_pillow_settings(), progress("Listing images", len(entries)) as advance:
        for result in in_threads(inspect, entries):
            found.append(result)
            advance(1)
    return found


def write_entries(path: Path, entries: list[Entry], info: dict[str, Any] | None = None) -> None:
    columns = {
        name: pa.array([getattr(e, name) for e in entries], pa.string()) for name in _COLUMNS
    }
    write_table(path, pa.table(columns), info)


def read_entries(path: Path) -> tuple[list[Entry], dict[str, Any]]:
    table, info = read_table(path)
    return [Entry(**row) for row in table.to_pylist()], info


def usable(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if not entry.problem]


def read_source_labels(path: Path) -> tuple[list[int], list[str]]:
    """Each stored source image's class number, and the classes' names."""
    table, info = read_table(path)
    numbers = {name: number for number, name in enumerate(info["classes"])}
    return [numbers[label] for label in table["label"].to_pylist()], info["classes"]
