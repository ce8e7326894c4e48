"""Decode and resize one domain, and part its pixels from its paths and labels."""

import sys

from induda import layout
from induda.console import warn
from induda.data.classes import source_classes
from induda.data.manifest import read_entries, write_entries
from induda.data.ranges import describe
from induda.data.reader import list_images
from induda.data.survey import decode_all
from induda.params import RunConfig
from induda.stages._run import run
from induda.storage.files import read_json, write_json
from induda.storage.rows import write_images


def stage(config: RunConfig, role: str) -> str:
    spec = config.source if role == "source" else config.target
    files = {entry.path: entry.file for entry in list_images(spec, role)}
    entries, _ = read_entries(layout.manifest(role))
    entries = [entry._replace(file=files.get(entry.path, "")) for entry in entries]

    sizes = read_json(layout.PLAN_SIZE)
    info: dict[str, object] = {}
    with write_images(layout.images(role), layout.second_images(role), info) as keep:
        kept, ranges, notes = decode_all(entries, spec, role, sizes, keep)
        if ranges:
            info["ranges"] = ranges
    classes = {"classes": source_classes(kept, spec)} if role == "source" else {}
    write_entries(layout.index(role), kept, {"notes": notes, **classes})
    write_json(layout.hashes(role), [entry.hash for entry in kept])

    for note in notes:
        warn(note)
    shown = " and ".join(f"{size} x {size}" for size in sizes)
    return f"{len(kept)} images at {shown}" + (f", {describe(ranges)}" if ranges else "")


if __name__ == "__main__":
    run(f"split {sys.argv[1]}", lambda config: stage(config, sys.argv[1]))
