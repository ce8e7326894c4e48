"""List files with lines `path label`, and CSV or TSV tables."""

import csv
import io
import os
import re
import unicodedata
from pathlib import Path

from bs4 import UnicodeDammit

from induda.data.entries import IMAGE_SUFFIXES, Entry, is_image_name
from induda.errors import InputError

# Headers, best first, in lower case and without spaces or punctuation
_PATH_HEADERS = ("path", "filepath", "imagepath", "file", "filename", "image", "img")
_LABEL_HEADERS = ("label", "labels", "class", "classname", "labelname", "category", "classid")
_MISSING = ("NA", "N/A", "#N/A", "NaN", "nan", "NULL")  # as R, Excel, pandas and SQL write it
_PATH_THEN_LABEL = re.compile(
    rf"""["']?(.*?(?:{"|".join(map(re.escape, IMAGE_SUFFIXES))}))["']?(?:[\s,;]+"?(.*?)"?)?""",
    re.IGNORECASE,
)

Row = tuple[str, str]


def read_list(file: Path, is_source: bool) -> list[Entry]:
    text = UnicodeDammit(file.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    is_table = file.suffix.lower() in (".csv", ".tsv")
    rows = _table_rows(file, text, is_source) if is_table else _list_rows(text)
    rows = list(dict.fromkeys((_clean_path(path), _clean_label(label)) for path, label in rows))
    while rows and not re.search(r"[./]", rows[-1][0]):  # a footer, such as a total
        rows.pop()
    base = _base_folder(file, [path for path, _ in rows[:20]])
    entries = [Entry(path, _locate(base, path), label or None) for path, label in rows]
    return [e for e in entries if not e.path.startswith("#") or os.path.exists(e.file)]  # comments


def _list_rows(text: str) -> list[Row]:
    rows: list[Row] = []
    for line in map(str.strip, text.splitlines()):
        if found := _PATH_THEN_LABEL.fullmatch(line):
            rows.append((found[1], found[2] or ""))
        elif line and rows:  # above the first image it is a title; below, a file that is missing
            rows.append((line, ""))
    return rows


def _table_rows(file: Path, text: str, is_source: bool) -> list[Row]:
    def cells(delimiter: str) -> list[list[str]]:
        lines = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        rows = ([cell.strip() for cell in row] for row in lines)
        return [row for row in rows if any(row)]

    def fit(table: list[list[str]]) -> tuple[int, int]:
        widths = [len(row) for row in table if any(map(is_image_name, row))]
        return len(widths), min(widths, default=0)

    try:
        table = max(map(cells, ",;\t|"), key=fit)
    except csv.Error as fault:
        raise InputError(
            f"{file} is not a valid table ({fault}). Look for a stray quote."
        ) from None
    first = next((i for i, row in enumerate(table) if any(map(is_image_name, row))), None)
    if first is None:
        return _list_rows(text)
    # Of the rows above the first image, the nearest with the most names of columns
    header = max(reversed(table[:first]), key=_known_headers, default=[])
    body = [
        row for row in table[first:] if row != header and not (row[0][:1] == "#" and len(row) == 1)
    ]
    width = max(map(len, [header, *body]))
    for row in body:
        if any("\n" in cell and is_image_name(cell.partition(",")[0]) for cell in row):
            raise InputError(f"{file} has a quote that is never closed, near {row[0][:60]!r}.")
        if any(row[len(header) :]) and len(header) > 1:
            raise InputError(
                f"{file} has more cells than its header in the row {row}. "
                "Put quotes around a value that holds the separator."
            )
    body = [row + [""] * (width - len(row)) for row in body]
    path, label = _columns(file, header, body)
    if is_source and label is None:
        _refuse_unnamed_labels(file, header, body)
    return [(row[path], "" if label is None else row[label]) for row in body if row[path]]


def _columns(file: Path, header: list[str], body: list[list[str]]) -> tuple[int, int | None]:
    """Which column holds the paths, and which the labels."""
    names = [_header_name(cell) for cell in header]

    def named(choices: tuple[str, ...]) -> list[int]:
        return [i for choice in choices for i, name in enumerate(names) if name == choice]

    with_images = [i for i, cell in enumerate(body[0]) if is_image_name(cell)]
    path = next((i for i in named(_PATH_HEADERS) if i in with_images), with_images[0])
    if labels := named(_LABEL_HEADERS):
        if names.count(names[labels[0]]) > 1:
            raise InputError(f"{file} has two columns named {header[labels[0]]!r}. Keep one.")
        return path, labels[0]
    others = [i for i in range(len(body[0])) if i != path and any(row[i] for row in body)]
    has_header = sum(map(bool, header)) > 1
    return path, others[0] if len(others) == 1 and not has_header else None


def _refuse_unnamed_labels(file: Path, header: list[str], body: list[list[str]]) -> None:
    """The folders would become the classes, though a column of few values may be meant."""
    for name, column in zip(header, zip(*body, strict=True), strict=False):
        if 1 < len(set(column)) <= len(body) / 2:
            raise InputError(
                f"{file} has no column named `label`. If {name!r} holds the classes, rename it. "
                "If the folders do, give the folder above them."
            )


def _known_headers(row: list[str]) -> int:
    return sum(_header_name(cell) in _PATH_HEADERS + _LABEL_HEADERS for cell in row)


def _header_name(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


def _clean_path(path: str) -> str:
    return path.replace("\\", "/").removeprefix("./")


def _clean_label(label: str) -> str:
    label = " ".join(re.sub("[\0\u200b]", "", unicodedata.normalize("NFC", label)).split())
    if label in _MISSING:
        return ""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", label)  # spreadsheets write 3 as 3.0


def _base_folder(file: Path, paths: list[str]) -> str:
    """The list's own folder, or the one above where lists are kept in a folder of their own."""
    beside = file.absolute().parent
    for base in map(str, (beside, file.resolve().parent, beside.resolve().parent)):
        if any(os.path.exists(_locate(base, path)) for path in paths):
            return base
    return str(beside)


def _locate(base: str, path: str) -> str:
    file = os.path.join(base, os.path.expanduser(path))
    if file.isascii():
        return file
    # macOS stores names decomposed, and people type them composed
    spellings = (file, unicodedata.normalize("NFC", file), unicodedata.normalize("NFD", file))
    return next(filter(os.path.exists, spellings), file)
