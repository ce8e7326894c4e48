"""The one reader of images, for `plan`, `split`, `check` and `predict`."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from induda.data import named
from induda.data.archives import is_archive, unpacked
from induda.data.classes import name_numbered_classes
from induda.data.entries import Entry, as_text, is_image_name
from induda.data.folders import walk
from induda.data.parquet import is_parquet, read_parquet
from induda.errors import InputError

_LIST_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv")


def require_reachable(spec: str) -> None:
    """Refuse at once a `spec` that is neither a path nor the name of a data set's domain."""
    if not Path(spec).expanduser().exists():
        named.parse(spec)


def fetch(spec: str) -> None:
    """Download and unpack a named data set that is not at hand. A path needs nothing."""
    if not Path(spec).expanduser().exists():
        named.list_domain(spec)


def list_images(spec: str, is_source: bool = False) -> list[Entry]:
    """The images behind a path or a name. A named data set is downloaded if it is not at hand."""
    path = Path(spec).expanduser()
    entries = _read_path(path, is_source) if path.exists() else named.list_domain(spec)
    if not entries:
        raise InputError(
            f"{spec} holds no image. Give a folder or archive of JPEG, PNG, WebP, BMP, TIFF or "
            "GIF files, a list or CSV of their paths, or Parquet."
        )
    return name_numbered_classes(entries)


def stream_images(spec: str) -> Iterator[Entry]:
    """As `list_images`, but a folder is walked as it is needed."""
    folder = Path(spec).expanduser()
    walked = walk(folder) if folder.is_dir() else iter(())
    first = next(walked, None)
    return chain([first], walked) if first else iter(list_images(spec))


def _read_path(path: Path, is_source: bool = False) -> list[Entry]:
    if path.is_dir():
        return _read_folder(path)
    if is_image_name(path.name):
        return [Entry(as_text(path.name), str(path))]
    if is_archive(path.name):
        return _read_archive(unpacked(path))
    if is_parquet(path.name):
        return _read_parquet(path, [path])
    if path.suffix.lower() in _LIST_SUFFIXES:
        from induda.data.lists import read_list  # its text decoder is slow to import

        return read_list(path, is_source)
    raise InputError(
        f"{path} is not a form that can be read. Give a folder, a .zip or .tar(.gz), a .txt "
        "list, a .csv or .tsv, or .parquet."
    )


def _read_folder(folder: Path) -> list[Entry]:
    return list(walk(folder)) or _read_parquet(
        folder, [Path(entry.file) for entry in walk(folder, is_parquet)]
    )


def _read_archive(folder: Path) -> list[Entry]:
    """Users cannot point at a table inside an archive, so one that labels every image is taken."""
    entries = _read_folder(folder)
    files = {os.path.realpath(entry.file) for entry in entries}
    tables = walk(folder, lambda name: name.lower().endswith(_LIST_SUFFIXES))
    for table in islice((table for table in tables if len(table.folders) <= 1), 10):
        with suppress(InputError):  # it may be anything
            listed = _read_path(Path(table.file))
            labelled = any(entry.label for entry in listed)
            if labelled and {os.path.realpath(entry.file) for entry in listed} == files:
                return listed
    return entries


def _read_parquet(origin: Path, files: list[Path]) -> list[Entry]:
    domains = read_parquet(files)
    if len(domains) > 1:
        raise InputError(
            f"{origin} holds several domains ({', '.join(map(str, domains))}). Give one domain."
        )
    return next(iter(domains.values()), [])
