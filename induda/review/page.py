"""Filling in `page.html`, on which a person labels the review's images."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from induda.data.entries import Entry
from induda.report.html import fill, thumbnail
from induda.review.labels import NONE_OF_THESE
from induda.review.sheet import cells_of
from induda.storage.cells import as_cell
from induda.storage.rows import Rows

LARGE_SIDE = 512


def render(
    review: pa.Table,
    classes: Sequence[str],
    source: tuple[Sequence[Entry], Rows],
    target: tuple[Sequence[Entry], Rows],
) -> str:
    """Each domain comes as its entries and their stored images."""
    members = defaultdict(list)
    for row, entry in enumerate(source[0]):
        members[entry.label].append(row)
    each = 6 if len(classes) <= 6 else 3 if len(classes) <= 120 else 1  # examples a class
    rows = {entry.path: row for row, entry in enumerate(target[0])}
    images = [
        proposed
        | {
            "hash": target[0][row].hash,
            "picture": thumbnail(target[1].take([row])[0], LARGE_SIDE),
        }
        for proposed in review.to_pylist()
        if proposed["label"] is None
        for row in [rows[proposed["path"]]]
    ]
    return fill(
        Path(__file__).with_suffix(".html"),
        cards=[
            (name, key, map(thumbnail, source[1].take(members[name][:each])))
            for name, key in zip(classes, _keys(classes), strict=True)
        ],
        each=each,
        no_class=NONE_OF_THESE,
        data={
            "images": images,
            "table": cells_of(review),
            "cells": [(name, as_cell(name)) for name in (*classes, NONE_OF_THESE)],
        },
    )


def _keys(classes: Sequence[str]) -> list[str]:
    """One key a class, or none where names are typed: no class `7` may hide behind the key 8."""
    if all(len(name) == 1 and name.isalnum() and name.isascii() for name in classes):
        return list(classes)
    if len(classes) > 10 or any(name[0].isdigit() for name in classes):
        return [""] * len(classes)
    return list("1234567890")[: len(classes)]
