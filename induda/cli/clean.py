"""`induda clean`: freeing the disk space that earlier runs left."""

import shutil
from pathlib import Path

from induda import layout
from induda.console import say
from induda.project.dvc import drop_unused, exclusive
from induda.project.scaffold import require_project

WORTH_A_NOTE = 2 * 10**8  # bytes


def clean(folder: Path, embeddings: bool) -> None:
    require_project(folder)
    with exclusive(folder):
        before = _size(folder / layout.CACHE)
        drop_unused(folder, [lock.parent for lock in folder.glob("runs/*/*/*/dvc.lock")])
        say(f"Freed {(before - _size(folder / layout.CACHE)) / 1e9:.2f} GB in {folder}.", "green")
    if embeddings:
        from induda.storage.remembered import embeddings_folder

        size = _size(embeddings_folder())
        shutil.rmtree(embeddings_folder(), ignore_errors=True)
        say(f"Freed {size / 1e9:.2f} GB of embeddings.", "green")


def leftover_note(folder: Path) -> str | None:
    extra = _size(folder / layout.CACHE) - _size(folder / layout.OUT)
    if extra < WORTH_A_NOTE:
        return None
    return f"Other runs take {extra / 1e9:.1f} GB in this project. `induda clean` frees the unused."


def _size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
