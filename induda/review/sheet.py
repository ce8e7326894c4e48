"""`review.csv`. People fill it in where it lies, and from then on it is theirs."""

import csv
import io
from pathlib import Path

import pyarrow as pa

from induda.data.manifest import content_hash
from induda.storage.cells import as_cell
from induda.storage.files import write_text


def cells_of(review: pa.Table) -> list[list[str]]:
    """With the header."""
    rows = ([as_cell(text or "") for text in row.values()] for row in review.to_pylist())
    return [review.column_names, *rows]


def write_sheet(path: Path, review: pa.Table, labels: Path | None) -> list[str]:
    """Replaces only what it wrote itself, or what the file `labels` is a copy of. Returns notes."""
    record = path.with_name(f".{path.name}.hash")
    if path.exists():
        present = path.read_bytes()
        given = labels if labels and labels.exists() else None
        if given and given.samefile(path):
            return [
                f"{path} is your file of labels, so only the page beside it has the next images. "
                "Move the file to another folder to get them as a table too."
            ]
        is_ours = record.exists() and record.read_text() == content_hash(present)
        if not (is_ours or (given and given.read_bytes() == present)):
            return [
                f"{path} was edited, so it is kept, and this run has not used it. Give it as the "
                "labels (`--labels`), or remove it to get a new one."
            ]
    written = io.StringIO()
    csv.writer(written, lineterminator="\n").writerows(cells_of(review))
    text = written.getvalue()
    text = text if text.isascii() else f"\ufeff{text}"  # without it Excel garbles other letters
    write_text(path, text)
    write_text(record, content_hash(text.encode()))
    return []
