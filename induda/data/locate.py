"""Finding the files that a list or table names."""

import os
import re
import unicodedata
from collections import defaultdict
from pathlib import Path

from induda.data.entries import Entry, is_image_name
from induda.data.folders import walk
from induda.errors import InputError

Row = tuple[str, str]  # a path or an id, and a label or nothing


def locate(table: Path, rows: list[Row]) -> list[Entry]:
    """Paths are relative to the table or to the folder above, or else are looked for below it."""
    beside = table.absolute().parent
    for base in map(str, (beside, table.resolve().parent, beside.resolve().parent)):
        entries = (_entry(base, *row) for row in rows[:50])
        if any(os.path.isfile(entry.file) for entry in entries):
            return _without_remarks([_entry(base, *row) for row in rows])
    return _without_remarks(_search(table, beside, rows)) if rows else []


def _entry(base: str, path: str, label: str) -> Entry:
    file = os.path.join(base, os.path.expanduser(path))
    if not file.isascii():  # macOS stores names decomposed, and people type them composed
        spellings = (file, unicodedata.normalize("NFC", file), unicodedata.normalize("NFD", file))
        file = next(filter(os.path.exists, spellings), file)
    if not label and not is_image_name(path) and not os.path.isfile(file):
        parts = path.rsplit(maxsplit=1)  # a list's line, which no suffix divides
        if len(parts) == 2 and os.path.isfile((divided := _entry(base, *parts)).file):
            return divided
    return Entry(path, file, label or None)


def _search(table: Path, folder: Path, rows: list[Row]) -> list[Entry]:
    """Each name or id must fit one image: of all, or else of the one subfolder that is meant."""
    names = [re.sub(r"^(\d+)\.0$", r"\1", unicodedata.normalize("NFC", path)) for path, _ in rows]
    wanted = set(names)
    fits: dict[str, list[Entry]] = defaultdict(list)
    for image in walk(folder):
        parts = unicodedata.normalize("NFC", image.path).split("/")
        tails = ["/".join(parts[start:]) for start in range(len(parts))]
        for name in wanted.intersection(tails + [os.path.splitext(tail)[0] for tail in tails]):
            fits[name].append(image)
    if not fits:
        raise InputError(
            f"none of the images that {table} names, such as {names[len(names) // 2]!r}, is in "
            f"{folder}, in a folder below it, or in the one above. Move it beside them, or name "
            f"its columns as '{table}::PATHS::LABELS'."
        )
    if twice := next((images for images in fits.values() if len(images) > 1), None):
        tops = [{image.path.split("/")[0] for image in images} for images in fits.values()]
        complete = set.intersection(*tops)
        meant = {top for top in complete if top.startswith(table.stem)} or complete
        fits = {
            name: [image for image in images if {image.path.split("/")[0]} == meant]
            for name, images in fits.items()
        }
        if any(len(images) != 1 for images in fits.values()):
            examples = " and ".join(image.path for image in twice[:2])
            raise InputError(
                f"a name in {table} fits several images in {folder}, such as {examples}. Move "
                "the table into the folder that it describes, or give it whole paths."
            )
    return [
        (fits[name][0] if name in fits else Entry(name))._replace(label=label or None)
        for name, (_, label) in zip(names, rows, strict=True)
    ]


def _without_remarks(entries: list[Entry]) -> list[Entry]:
    """Drop comments, and a title or total at either end. Any other line is a missing file."""

    def is_remark(entry: Entry) -> bool:
        is_name = re.fullmatch(r"[\w-]*\d[\w-]*|\S+/\S+", entry.path)
        return not (is_name or is_image_name(entry.path) or os.path.isfile(entry.file))

    entries = [e for e in entries if not e.path.startswith("#") or os.path.exists(e.file)]
    while entries and is_remark(entries[-1]):
        entries.pop()
    return entries[next((i for i, entry in enumerate(entries) if not is_remark(entry)), 0) :]
