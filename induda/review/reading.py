"""Reading `labels`: a table as people save it, or Python's values."""

import difflib
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from induda.data.classes import fold, means_no_label
from induda.data.entries import LIST_SUFFIXES, Entry, path_of, split_columns
from induda.data.lists import clean_cell, read_rows
from induda.data.manifest import usable
from induda.errors import InputError
from induda.review.labels import AUDIT, NONE_OF_THESE, TEACH, Label
from induda.storage.cells import from_cell


def read_labels(given: Any, source: Sequence[Entry], target: list[Entry]) -> list[Label]:
    """`given` is a file, a mapping from path to class, or a table. One label a content, by path."""
    is_file = isinstance(given, str | os.PathLike)
    origin = os.fspath(given) if is_file else "`labels`"
    rows = _file_rows(origin) if is_file else _python_rows(given)
    class_of = _class_finder(source, origin)
    rows = [(from_cell(path), class_of(cell), purpose) for path, cell, purpose in rows]
    if not (rows := [row for row in rows if row[1] != ""]):
        raise InputError(
            f"{origin} holds no label. Fill in its column `label` and save it, or name another "
            "column as TABLE.csv::COLUMN."
        )
    folder = str(path_of(origin).absolute().parent) if is_file else os.getcwd()
    images = _find_images({row[0] for row in rows}, usable(target), folder, origin)

    labels: dict[str, Label] = {}
    for path, name, purpose in rows:
        if (wanted := fold(clean_cell(purpose)) or TEACH) not in (TEACH, AUDIT):
            raise InputError(f"{origin} has the purpose {purpose!r}. Write {TEACH} or {AUDIT}.")
        label = Label(images[path].path, images[path].hash, wanted, name)
        first = labels.setdefault(label.hash, label)
        if first.name != name:
            both = (f"{x.path} is {x.name or NONE_OF_THESE!r}" for x in (first, label))
            raise InputError(f"{origin} gives one image two labels: {', and '.join(both)}.")
        if wanted == TEACH:  # and then it is never scored
            labels[label.hash] = label
    return sorted(labels.values())


def _file_rows(spec: str) -> list[tuple[str, Any, str]]:
    file = path_of(spec)
    if not file.exists():
        raise InputError(f"the labels {file} do not exist. `--set labels=null` runs without any.")
    if file.is_dir() or not file.name.lower().endswith((*LIST_SUFFIXES, ".parquet")):
        raise InputError(f"the labels {file} are not a table that can be read. Save them as CSV.")
    return read_rows(file, "target", split_columns(spec)[1].split("::")[1:])


def _python_rows(given: Any) -> list[tuple[str, Any, str]]:
    if isinstance(given, Mapping):
        records = [{"path": path, "label": label} for path, label in given.items()]
    elif hasattr(given, "__arrow_c_stream__") and hasattr(given, "columns"):
        records = pa.table(given).to_pylist()
    else:
        raise InputError("`labels` is a file, a mapping from path to class, or a table.")

    def text(value: Any) -> str:
        return "" if value is None else str(value.tolist() if hasattr(value, "tolist") else value)

    return [(text(r.get("path")), text(r.get("label")), text(r.get("purpose"))) for r in records]


def _class_finder(source: Sequence[Entry], origin: str) -> Callable[[str], str | None]:
    """Gives a cell's class, None for "none of these", and "" for no label."""

    def key(name: str) -> str:  # spreadsheets write 007 as 7
        return fold(re.sub(r"^0+(?=\d+$)", "", clean_cell(name) or name))

    classes = sorted({entry.label for entry in source if entry.label})
    alike = Counter(map(key, classes))
    spellings: dict[str, str | None] = {key(NONE_OF_THESE): None, "skip": "", "-1": ""}
    spellings |= {key(entry.number): entry.label for entry in source if entry.number}
    spellings |= {key(name): name for name in classes if alike[key(name)] == 1}

    def class_of(cell: str) -> str | None:
        if (cell := from_cell(cell)) in classes:
            return cell
        if key(cell) in spellings:
            return spellings[key(cell)]
        if not clean_cell(cell) or means_no_label(cell):
            return ""
        raise InputError(
            f"{origin} has the label {cell!r}, which is no class of the source. The nearest is "
            f"{_nearest(cell, [*classes, NONE_OF_THESE])!r}."
        )

    return class_of


def _find_images(
    paths: set[str], target: list[Entry], folder: str, origin: str
) -> dict[str, Entry]:
    """By the path in the predictions, or from `folder`, or by a path's end that fits one image."""

    def key(path: str) -> str:  # as the reader of tables leaves a path
        return unicodedata.normalize("NFC", path).strip().replace("\\", "/").removeprefix("./")

    known = {key(entry.path): entry for entry in target} | {entry.path: entry for entry in target}
    found = {p: entry for p in paths if (entry := known.get(p) or known.get(key(clean_cell(p))))}
    if not (others := sorted(paths - found.keys())):
        return found
    whole = {p: os.path.realpath(os.path.join(folder, os.path.expanduser(p))) for p in others}
    wanted = {*map(key, others), *whole.values()}
    fits = defaultdict(list)
    for entry in target:
        parts = key(entry.file or entry.path).split("/")
        tails = ["/".join(parts[start:]) for start in range(len(parts))]
        names = {*tails, *(os.path.splitext(tail)[0] for tail in tails)}
        for name in wanted & (names | {os.path.realpath(entry.file)}):
            fits[name].append(entry)
    if unknown := [path for path in others if not (fits[whole[path]] or fits[key(path)])]:
        more = f" Nor are {len(unknown) - 1} more of its paths." * (len(unknown) > 1)
        raise InputError(
            f"{origin} names {unknown[0]!r}, which is no usable image of the target. The nearest "
            f"is {_nearest(unknown[0], known)!r}.{more}"
        )
    for path in others:
        images = fits[whole[path]] or fits[key(path)]
        if rival := next((image for image in images if image.hash != images[0].hash), None):
            raise InputError(
                f"{path!r} in {origin} fits several images, such as {images[0].path} and "
                f"{rival.path}. Give its whole path."
            )
        found[path] = images[0]
    return found


def _nearest(word: str, choices: Iterable[str]) -> str:
    """Of many, only those that share the longest start or end are compared in full."""

    def shared(choice: str) -> int:
        ends = ([word, choice], [word[::-1], choice[::-1]])
        return sum(len(os.path.commonprefix(pair)) for pair in ends)  # noqa: RUF071

    return difflib.get_close_matches(word, sorted(choices, key=shared)[-2000:], 1, 0)[0]
