"""`induda predict`: any number of images to a table, in constant memory."""

import csv
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from induda import load
from induda.cli.hand_off import Row, require_empty, sort_into_folders, write_tasks
from induda.cli.outputs import own_output, require_replaceable
from induda.console import progress, say, warn
from induda.data.decode import decode, measure, own_pillow_settings, read_bytes
from induda.data.entries import Entry, as_text, path_of
from induda.data.folders import is_image
from induda.data.pixels import Unreadable, is_blank
from induda.data.ranges import ModelRanges
from induda.data.reader import require_reachable, stream_images
from induda.data.survey import MAX_SKIPPED_SHARE, blank_notes
from induda.errors import InputError
from induda.storage.cells import as_cell
from induda.threads import in_threads

COLUMNS = {
    "path": pa.string(),
    "label": pa.string(),
    "confidence": pa.float32(),
    "unfamiliar": pa.float32(),
}


@own_pillow_settings()
def predict(
    model: Path,
    specs: Sequence[str],
    output: Path | None,
    force: bool = False,
    as_folder: bool = False,
) -> None:
    for spec in specs:
        require_reachable(spec)
        if output and path_of(spec).resolve() == output.resolve():
            raise InputError(f"{output} is also an input. Choose another file to write.")
    if output and as_folder:
        require_empty(output, specs)
    elif output:
        if output.suffix.lower() not in (".csv", ".parquet", ".json"):
            raise InputError(f"{output} must end in .csv or .parquet, in .json, or in `/`.")
        require_replaceable(output, force)
    predictor = load(model)
    preprocessing = predictor.model.config.preprocessing
    total = sum(1 for _ in _entries(specs))
    entries: deque[Entry] = deque()
    blank: deque[str] = deque(maxlen=3)
    skipped = blanks = 0
    ranges = ModelRanges(
        preprocessing.ranges, lambda: in_threads(measure, (e.file for e in _entries(specs))), warn
    )

    def read(entry: Entry) -> tuple[Entry, np.ndarray | Unreadable]:
        try:
            return entry, decode(read_bytes(entry.file), entry.path, preprocessing.resize, ranges)
        except Unreadable as fault:
            return entry, fault

    def pixels() -> Iterator[np.ndarray]:
        nonlocal skipped, blanks
        with progress("Predicting", total) as advance:
            for entry, found in in_threads(read, _entries(specs)):
                advance(1)
                if isinstance(found, Unreadable):
                    warn(f"skipped {entry.path}: {found}.")
                    skipped += 1
                else:
                    entries.append(entry)
                    if is_blank(found):
                        blank.append(entry.path)
                        blanks += 1
                    yield found

    rows = ((entries.popleft(), prediction) for prediction in predictor.classify(pixels(), warn))
    if not (first := next(rows, None)):
        raise InputError(f"none of the {total} images could be read.")
    if output and as_folder:
        sort_into_folders(chain([first], rows), output)
    else:
        columns = [*COLUMNS.items()][: None if predictor.model.familiarity else -1]
        _write(chain([first], rows), pa.schema(columns), output, force)
    for note in blank_notes(list(blank), blanks, total - skipped, "input"):
        warn(note)
    if output:
        say(f"{total - skipped} predictions are in {output}.", stderr=True)
    if skipped > MAX_SKIPPED_SHARE * total:
        raise InputError(f"{skipped} of the {total} images could not be read, and have no row.")


def _entries(specs: Sequence[str]) -> Iterator[Entry]:
    """Paths are relative to a lone folder, as in predictions.parquet, and otherwise led by it."""

    def of(spec: str) -> Iterator[Entry]:
        is_one = path_of(spec).is_file() and is_image(str(path_of(spec)))
        for entry in stream_images(spec):
            if is_one:
                yield entry._replace(path=as_text(spec))
            elif len(specs) > 1:
                yield entry._replace(path=f"{as_text(spec).rstrip('/')}/{entry.path}")
            else:
                yield entry

    return chain.from_iterable(map(of, specs))


def _write(rows: Iterator[Row], schema: pa.Schema, output: Path | None, force: bool) -> None:
    cells = ((entry.path, *found, found.unfamiliar)[: len(schema)] for entry, found in rows)
    if output is None:
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
        return _write_csv(cells, schema, sys.stdout)
    with own_output(output, force) as partial:
        if (suffix := output.suffix.lower()) != ".parquet":
            with partial.open("w", encoding="utf-8", newline="") as file:
                is_csv = suffix == ".csv"
                return _write_csv(cells, schema, file) if is_csv else write_tasks(rows, file)
        with pq.ParquetWriter(partial, schema) as writer:
            while batch := list(islice(cells, 16384)):
                writer.write_table(pa.table(list(zip(*batch, strict=True)), schema=schema))


def _write_csv(cells: Iterable[tuple], schema: pa.Schema, file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(schema.names)
    for path, label, *scores in cells:
        writer.writerow([as_cell(path), as_cell(label), *(f"{score:.4f}" for score in scores)])
