"""The user's cache folder, for what is derived from the images and can be made again."""

import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    return user_cache_path("induda")


def cached(kind: str, origin: Path) -> Path:
    """The place in the cache for what is derived from `origin`."""
    return cache_folder() / kind / hashlib.sha256(os.fsencode(origin.resolve())).hexdigest()[:16]


def file_state(file: str | Path) -> str:
    """Changes whenever the file does. The inode's time catches an edit that keeps the date."""
    status = os.stat(file)
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def built_once(home: Path, version: str, build: Callable[[Path], None]) -> Path:
    """A folder that `build` has filled for this `version`. It appears only once it is whole."""
    folder = home / hashlib.sha256(version.encode()).hexdigest()[:16]
    if folder.exists():
        return folder
    from filelock import FileLock

    home.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{home}.lock"):
        if not folder.exists():
            shutil.rmtree(home, ignore_errors=True)  # earlier versions, and interrupted tries
            partial = home / "partial"
            partial.mkdir(parents=True)
            try:
                build(partial)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder
