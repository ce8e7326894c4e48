"""The one reader of images, for `plan`, `split`, `check` and `predict`."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from induda.data import named
from induda.data.archives import is_archive, unpacked
from induda.data.classes import name_numbered_classes
from induda.data.entries import LIST_SUFFIXES, Entry, as_text, path_of, split_columns
from induda.data.folder_tables import with_table_labels
from induda.data.folders import is_image, walk
from induda.data.parquet import is_parquet, read_parquet
from induda.errors import InputError


def require_reachable(spec: str) -> None:
    """Refuse at once a `spec` that is neither a path nor the name of a data set's domain."""
    if not path_of(spec).exists():
        named.parse(split_columns(spec)[0])


def fetch(spec: str) -> None:
    """Download and unpack a named data set that is not at hand. A path needs nothing."""
    if not path_of(spec).exists():
        named.list_domain(spec)


def list_images(spec: str, role: str = "target") -> list[Entry]:
    """The images behind a path or a name. A named data set is downloaded if it is not at hand.

    The `role` is `source`, `target`, or `input` for images whose labels do not matter.
    """
    path, columns = path_of(spec), split_columns(spec)[1].split("::")[1:]
    entries = _read_path(path, role, columns) if path.exists() else named.list_domain(spec)
    if not entries:
        raise InputError(
            f"{spec} holds no image. Give a folder or archive of JPEG, PNG, WebP, BMP, TIFF or "
            "GIF files, a list or CSV of their paths, or Parquet."
        )
    return name_numbered_classes(entries)


def stream_images(spec: str) -> Iterator[Entry]:
    """As `list_images`, but a folder is walked as it is needed."""
    folder = path_of(spec)
    walked = walk(folder) if folder.is_dir() else iter(())
    first = next(walked, None)
    return chain([first], walked) if first else iter(list_images(spec, "input"))


def _read_path(path: Path, role: str, columns: Sequence[str]) -> list[Entry]:
    if path.is_dir() or is_archive(path.name):
        folder = path if path.is_dir() else unpacked(path)
        if not (images := list(walk(folder))):
            return _read_parquet(path, [Path(entry.file) for entry in walk(folder, is_parquet)])
        return images if role == "input" else with_table_labels(images, folder, path, role)
    if is_parquet(path.name) and path.stem != "metadata":
        return _read_parquet(path, [path], columns)
    if path.name.lower().endswith((*LIST_SUFFIXES, ".parquet")):
        from induda.data.lists import read_list  # its text decoder is slow to import

        return read_list(path, role, columns)
    if is_image(str(path)):
        return [Entry(as_text(path.name), str(path))]
    raise InputError(
        f"{path} is not a form that can be read. Give a folder, a .zip or .tar(.gz), a .txt "
        "list, a .csv or .tsv, or .parquet."
    )


def _read_parquet(origin: Path, files: list[Path], columns: Sequence[str] = ()) -> list[Entry]:
    domains = read_parquet(files, columns)
    if len(domains) > 1:
        raise InputError(
            f"{origin} holds several domains ({', '.join(map(str, domains))}). Give one domain."
        )
    return next(iter(domains.values()), [])
