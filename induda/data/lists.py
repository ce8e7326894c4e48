"""List files with lines `path label`, and tables of paths and labels."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from bs4 import UnicodeDammit
from pyarrow.parquet import ParquetFile

from induda.data.entries import IMAGE_SUFFIXES, Entry, garbled_word, is_image_name
from induda.data.locate import locate
from induda.errors import InputError
from induda.storage.files import refusing_damage

# Headers, best first, in lower case and without spaces or punctuation
_PATH_HEADERS = ("path", "filepath", "imagepath", "file", "filename", "image", "img")
_ID_HEADERS = (*_PATH_HEADERS, "imagename", "imageid", "id")
_LABEL_HEADERS = ("label", "labels", "class", "classname", "labelname", "category", "classid")
_MISSING = ("NA", "N/A", "#N/A", "NaN", "nan", "NULL")  # as R, Excel, pandas and SQL write it
_PATH_THEN_LABEL = re.compile(
    rf"""["']?(.*?(?:{"|".join(map(re.escape, IMAGE_SUFFIXES))}))["']?(?:[\s,;]+"?(.*?)"?)?""",
    re.IGNORECASE,
)

Table = list[list[str]]
Row = tuple[str, str, str]  # a path, its label as written, and a review's `purpose`


def read_list(file: Path, role: str, columns: Sequence[str] = ()) -> list[Entry]:
    """`columns` are those that the user named: that of the labels, perhaps after that of paths."""
    rows = ((path, clean_cell(label)) for path, label, _ in read_rows(file, role, columns))
    return locate(file, list(dict.fromkeys(rows)))


def read_rows(file: Path, role: str, columns: Sequence[str]) -> list[Row]:
    suffix = file.suffix.lower()
    if suffix in (".jsonl", ".parquet"):
        rows = _table_rows(file, _records(file), role, columns)
    elif suffix in (".csv", ".tsv") and (table := _cells(file)) and max(map(len, table)) > 1:
        rows = _table_rows(file, table, role, columns)
    else:
        lines = filter(None, map(str.strip, _text(file).splitlines()))
        found = ((_PATH_THEN_LABEL.fullmatch(line), line) for line in lines)
        rows = [
            (parts[1], parts[2] or "", "") if parts else (line, "", "") for parts, line in found
        ]
    return [(path.replace("\\", "/").removeprefix("./"), label, use) for path, label, use in rows]


def _text(file: Path) -> str:
    decoded = UnicodeDammit(file.read_bytes(), user_encodings=["utf-8", "cp1252"])
    text, encoding = decoded.unicode_markup or "", decoded.original_encoding or "utf-8"
    if not encoding.startswith("utf") and (encoding != "cp1252" or garbled_word(text)):
        raise InputError(
            f"{file} is in an encoding that cannot be told, such as GBK, Shift JIS or "
            "Windows-1251. Save it as UTF-8."
        )
    return text


def _records(file: Path) -> Table:
    with refusing_damage(file, ValueError, TypeError):
        if file.suffix.lower() == ".parquet":
            records = ParquetFile(file).read().to_pylist()
        else:
            records = [dict(json.loads(line)) for line in _text(file).split("\n") if line.strip()]
    header = list(dict.fromkeys(name for record in records for name in record))
    values = ([record.get(name) for name in header] for record in records)
    return [header, *(["" if value is None else str(value) for value in row] for row in values)]


def _cells(file: Path) -> Table:
    text = _text(file)

    def cells(delimiter: str) -> Table:
        lines = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        rows = ([cell.strip() for cell in row] for row in lines)
        return [row for row in rows if any(row)]

    def fit(table: Table) -> tuple[int, int, int]:
        widths = [len(row) for row in table if any(map(is_image_name, row))]
        return len(widths), min(widths, default=0), sum(len(row) > 1 for row in table)

    try:
        return max(map(cells, ",;\t|"), key=fit)
    except csv.Error as fault:
        raise InputError(
            f"{file} is not a valid table ({fault}). Look for a stray quote."
        ) from None


def _table_rows(file: Path, table: Table, role: str, columns: Sequence[str]) -> list[Row]:
    header, body = _header_and_body(file, table, columns)
    names = [_header_name(cell) for cell in header]
    if unknown := [name for name in columns if name and _header_name(name) not in names]:
        raise InputError(f"{file} has no column {unknown[0]!r}, only {', '.join(header)}.")
    if not body:
        return []

    def named(choices: Sequence[str]) -> list[int]:
        return [i for c in choices for i, name in enumerate(names) if c and name == _header_name(c)]

    with_images = sorted({i for row in body[:20] for i, c in enumerate(row) if is_image_name(c)})
    by_header = [i for i in named(_ID_HEADERS) if i in with_images or not with_images]
    path = [*named(columns[:-1]), *by_header, *with_images, 0][0]
    body = [row for row in body if row[path]]
    others = [
        i for i in range(len(body[0]) if body else 0) if i != path and any(r[i] for r in body)
    ]
    if role == "input" or (columns and not columns[-1]):
        labels = [""] * len(body)
    elif found := named(columns[-1:] or _LABEL_HEADERS):
        if names.count(names[found[0]]) > 1:
            raise InputError(f"{file} has two columns named {header[found[0]]!r}. Keep one.")
        labels = [row[found[0]] for row in body]
    elif sum(map(bool, header)) < 2:
        labels = [row[others[0]] if len(others) == 1 else "" for row in body]
    else:
        ids = named(_ID_HEADERS)
        rest = {header[i]: [row[i] for row in body] for i in others if names[i] and i not in ids}
        labels = _unnamed_labels(file, [row[path] for row in body], rest, role)
    purposes = ["".join(row[i] for i in named(["purpose"])) for row in body]
    return list(zip((row[path] for row in body), labels, purposes, strict=True))


def _header_and_body(file: Path, table: Table, columns: Sequence[str]) -> tuple[list[str], Table]:
    """Of the rows above the first image, the header is the nearest with the most known names."""
    known = {*_ID_HEADERS, *_LABEL_HEADERS, *map(_header_name, columns)} - {""}

    def score(row: list[str]) -> int:
        return len(known.intersection(map(_header_name, row)))

    first = next((i for i, row in enumerate(table) if any(map(is_image_name, row))), None)
    above = [row for row in table[:20] if score(row)] if first is None else table[:first]
    header = max(reversed(above), key=score, default=[])
    below = table[table.index(header) :] if header else table
    body = [row for row in below if row != header and not (row[0][:1] == "#" and len(row) == 1)]
    for row in body:
        if any("\n" in cell and is_image_name(cell.partition(",")[0]) for cell in row):
            raise InputError(f"{file} has a quote that is never closed, near {row[0][:60]!r}.")
        if any(row[len(header) :]) and len(header) > 1:
            raise InputError(
                f"{file} has more cells than its header in the row {row}. "
                "Put quotes around a value that holds the separator."
            )
    width = max(map(len, [header, *body]))
    return header, [row + [""] * (width - len(row)) for row in body]


def _unnamed_labels(
    file: Path, paths: list[str], rest: dict[str, list[str]], role: str
) -> list[str]:
    """With no column named `label`: one column a class, or else no labels."""
    cleaned = {name: [clean_cell(cell) for cell in column] for name, column in rest.items()}
    marks = {
        name: column
        for name, column in cleaned.items()
        if column.count("0") + column.count("1") > sum(map(bool, column)) / 2
    }
    ones = [  # a row with another value, such as a total, has no class
        [name for name, cell in zip(marks, row, strict=True) if cell == "1"]
        if {"", "0", "1"}.issuperset(row)
        else []
        for row in zip(*marks.values(), strict=True)
    ]
    if len(marks) > max(1, len(rest) / 2) and sum(map(bool, ones)) > len(paths) / 2:
        for path, classes in zip(paths, ones, strict=True):
            if len(classes) > 1:
                raise InputError(
                    f"{file} is multi-label: {path} is {' and '.join(classes)}. Give each image "
                    f"one class, or give '{file}::' to read no labels from it."
                )
        return ["".join(classes) for classes in ones]
    for name, column in rest.items():
        if role == "source" and 1 < len(set(column)) <= len(paths) / 2:
            raise InputError(
                f"{file} has no column named `label`. If {name!r} holds the classes, give "
                f"'{file}::{name}'. If the folders do, give '{file}::'."
            )
    return [""] * len(paths)


def _header_name(cell: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", cell).casefold())


def clean_cell(label: str) -> str:
    label = " ".join(re.sub("[\0\u200b]", "", unicodedata.normalize("NFC", label)).split())
    if label in _MISSING:
        return ""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", label)  # spreadsheets write 3 as 3.0
