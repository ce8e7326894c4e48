"""The labels that a table inside a folder or archive gives to its images."""

import os
import re
import unicodedata
from collections import defaultdict
from pathlib import Path

from induda.data.entries import LIST_SUFFIXES, Entry, without_wrappers
from induda.data.folders import walk
from induda.data.roots import refuse_splits
from induda.errors import InputError

# Hugging Face's and Roboflow's, each with the column that shows it to be theirs
_CONVENTIONS = {f"metadata.{suffix}": b"file_name" for suffix in ("csv", "jsonl", "parquet")}
_CONVENTIONS["_classes.csv"] = b"filename"
_TABLE_SUFFIXES = (".csv", ".tsv")
_PREDICTIONS = re.compile(rb"\W*path\W+label\W+confidence")  # also as a spreadsheet saves it


def with_table_labels(images: list[Entry], folder: Path, origin: Path, role: str) -> list[Entry]:
    """A convention's tables always count. Any other counts if it labels exactly these images."""
    # Beside class folders a list may hold anything, and users can give it if it is meant
    is_flat = len({entry.path.rpartition("/")[0] for entry in images}) == 1
    suffixes = LIST_SUFFIXES if is_flat or origin != folder else _TABLE_SUFFIXES
    tables = list(walk(folder, lambda file: file.lower().endswith((*suffixes, *_CONVENTIONS))))
    if not tables:
        return images
    from induda.data.lists import read_list  # its text decoder is slow to import

    if conventional := list(filter(_is_conventional, tables)):
        places = without_wrappers([tuple(table.folders) for table in conventional])
        refuse_splits({place[0] for place in places if place}, str(origin))
        listed = [entry for table in conventional for entry in read_list(Path(table.file), role)]
        return _labelled(images, listed) if any(entry.label for entry in listed) else images

    files = set(map(_key, images))
    fitting: dict[str, list[Entry]] = {}
    faults = []
    for table in [table for table in tables if len(table.folders) <= 1][:10]:
        file = Path(table.file)
        if not file.is_file() or file.stat().st_size > 10_000 * len(images):
            continue
        try:
            listed = [] if _holds_predictions(file) else read_list(file, role)
        except (InputError, OSError) as fault:  # it may be anything
            if file.suffix.lower() in _TABLE_SUFFIXES:
                faults.append(fault)
            continue
        if any(entry.label for entry in listed) and set(map(_key, listed)) == files:
            fitting[table.path] = _labelled(images, listed)
    if role == "source" and is_flat and faults and not fitting:
        raise faults[0]  # nothing else could label them
    if role == "source" and len(set(map(_grouping, fitting.values()))) > 1:
        raise InputError(
            f"{origin} holds tables that label its images differently ({', '.join(fitting)}). "
            "Give the one that you mean."
        )
    return next(iter(fitting.values()), images)


def _is_conventional(table: Entry) -> bool:
    file = Path(table.file)
    return file.name in _CONVENTIONS and _CONVENTIONS[file.name] in file.read_bytes()


def _holds_predictions(file: Path) -> bool:
    """`predict -o` may have written into the folder, and would then be scored against itself."""
    return bool(_PREDICTIONS.match(file.read_bytes()))


def _labelled(images: list[Entry], listed: list[Entry]) -> list[Entry]:
    """The images with their labels, and then the files that are listed and missing."""
    labels = defaultdict(list)
    for entry in listed:
        labels[_key(entry)].append(entry.label)
    found = [e._replace(label=label) for e in images for label in labels.pop(_key(e), [None])]
    return found + [entry for entry in listed if _key(entry) in labels]


def _key(entry: Entry) -> str:
    return unicodedata.normalize("NFC", os.path.abspath(entry.file))


def _grouping(entries: list[Entry]) -> tuple[int, ...]:
    """The same for two tables that differ only in what they call the classes."""
    numbers: dict[str | None, int] = {}
    return tuple(numbers.setdefault(entry.label, len(numbers)) for entry in entries)
