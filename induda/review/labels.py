"""A person's labels, as matched to the target's images and the source's classes."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from induda.review.taught import Taught
from induda.storage.tables import read_table, write_table

TEACH, AUDIT = "teach", "audit"
NONE_OF_THESE = "none of these"


class Label(NamedTuple):
    path: str
    hash: str
    purpose: str  # TEACH or AUDIT
    name: str | None  # of the class; None for "none of these"


def taught_of(labels: Iterable[Label]) -> Taught:
    """In order of content, since the order of paths would give labels away."""
    return dict(sorted({x.hash: x.name for x in labels if x.purpose == TEACH}.items()))


def save_labels(path: Path, labels: Sequence[Label]) -> None:
    schema = pa.schema((name, pa.string()) for name in Label._fields)
    write_table(path, pa.Table.from_pylist([label._asdict() for label in labels], schema))


def load_labels(path: Path) -> list[Label]:
    return [Label(**row) for row in read_table(path)[0].to_pylist()]
