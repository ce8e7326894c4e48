"""One image of a domain, as every form of input lists it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

# Also formats that cannot be read, so that they are reported and not passed over in silence
IMAGE_SUFFIXES = tuple(
    f".{suffix}"
    for suffix in (  # noqa: SIM905
        "jpg jpeg jpe jfif png webp bmp tif tiff gif avif ppm pgm jp2 "
        "heic heif jxl dcm dng cr2 cr3 nef arw orf raf rw2 exr tga pcx qoi fits czi nd2"
    ).split()
)
LIST_SUFFIXES = (".csv", ".tsv", ".jsonl", ".txt", ".lst", ".list")
# Two or more characters beyond ASCII as a word, four in a row, or a word of such pairs
_GARBLED = re.compile(
    r"(?<![^\0-@\[-`{-\x7f])(?:[^\0-\x7f]{2,}|(?:[^\0-\x7f][^\0-?]){2,})(?![^\0-@\[-`{-\x7f])"
    r"|[^\0-\x7f]{4,}"
)


class Entry(NamedTuple):
    path: str  # as users know it: relative to the domain's root, with forward slashes
    file: str = ""  # where its bytes are on this machine
    label: str | None = None  # a class name that a list or table gave it
    number: str | None = None  # the class number that the name stands for there
    hash: str = ""
    problem: str | None = None  # why it is skipped
    marked: bool = False  # as unlabelled, on purpose

    @property
    def folders(self) -> list[str]:
        return self.path.split("/")[:-1]


def split_columns(spec: str) -> tuple[str, str]:
    """`t.csv::species` as the path `t.csv`, and `::species`, which names the table's columns."""
    found = re.fullmatch(r"(.*?\.(?:csv|tsv|jsonl|parquet))(::.*)", spec, re.IGNORECASE)
    return (found[1], found[2]) if found else (spec, "")


def path_of(spec: str) -> Path:
    return Path(split_columns(spec)[0]).expanduser()


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def garbled_word(text: str) -> str | None:
    """A word that no western language has, as Chinese, Japanese or Russian read as one does."""
    found = _GARBLED.search(text)
    return found[0] if found else None


def is_clutter(name: str) -> bool:
    """Hidden files and folders, and those that operating systems leave behind."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def as_text(name: str) -> str:
    """A file name that Parquet can hold: bytes that are not UTF-8 are spelled out."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def below_wrappers(entries: Sequence[Entry]) -> list[tuple[str, ...]]:
    """Each entry's folders, from the level at which they first differ."""
    return without_wrappers([tuple(entry.folders) for entry in entries])


def without_wrappers(paths: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Drop leading folders that all paths share, such as Office-31's `images/`."""
    distinct = set(paths)
    depth = 0
    while len({p[depth] for p in distinct if len(p) > depth}) == 1 and any(
        len(p) > depth + 1 for p in distinct
    ):
        depth += 1
    return [path[depth:] for path in paths]
