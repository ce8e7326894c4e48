"""DVC's run cache, `runs/<xx>/<key>/<entry>`, in the two places where it needs help."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

_SECONDS_TO_FILL = 2  # jobs that share the cache may have only just made the folder


def drop_empty_keys(runs: Path) -> None:
    """A kill or a full disk can leave a key without entries, and DVC then fails on that stage."""
    for key in runs.glob("*/*"):
        with suppress(OSError):
            if key.stat().st_mtime < time.time() - _SECONDS_TO_FILL:
                key.rmdir()


def copy_missing_entries(origin: Any, destination: Any) -> list[tuple[str, str]]:
    """In place of DVC's transfer, which copies a whole grid's entries again for every stage."""
    from dvc.fs import generic  # slow, and `plan` imports this module

    missing = sorted(_entries(origin) - _entries(destination))
    for parts in missing:
        old, new = (side.fs.join(side.path, "runs", *parts) for side in (origin, destination))
        generic.copy(origin.fs, old, destination.fs, new)
    return [(key, entry) for _, key, entry in missing]


def _entries(store: Any) -> set[tuple[str, ...]]:
    runs = store.fs.join(store.path, "runs")
    files = store.fs.find(runs) if store.fs.exists(runs) else ()
    return {store.fs.parts(file)[-3:] for file in files if not file.endswith(".tmp")}
