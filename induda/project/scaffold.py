"""The files that make a folder a project. Those that users own or have edited stay as they are."""

import hashlib
import os
from pathlib import Path

from induda import layout
from induda.console import warn
from induda.errors import InputError
from induda.project.settings import TEMPLATE
from induda.storage.files import FORMAT, read_json, require_format, write_json, write_text

_COPIED = {
    "dvc.yaml": "stages.yaml",
    "prefect.yaml": "prefect.yaml",
    ".dvc/config": "dvc-config",
    "pyproject.toml": "prefect-settings.toml",
}
_IGNORED = {
    ".gitignore": ["/out/", "/runs/", "/dvc_plots/", "/prefect.toml", "/.links/"],
    ".dvc/.gitignore": ["/config.local", "/tmp", "/cache"],
    ".dvcignore": ["/runs/"],
}
COMMITTED = [layout.PROJECT_MARK, str(layout.PARAMS), *_COPIED, *_IGNORED]


def is_project(folder: Path) -> bool:
    return (folder / layout.PROJECT_MARK).exists()


def require_project(folder: Path) -> None:
    if not is_project(folder):
        above = next(filter(is_project, folder.absolute().parents), None)
        remedy = f"{above} is one." if above else "`induda init DIR` makes one."
        raise InputError(f"{folder.absolute()} is not an IndUDA project. {remedy}")


def refuse_foreign_files(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Choose a folder for the project.")
    for name in (layout.PARAMS, "dvc.yaml", layout.OUT, "runs"):
        if os.path.lexists(folder / name):
            raise InputError(
                f"{folder / name} exists, and IndUDA did not write it. Choose another folder, "
                f"such as {folder / 'induda-project'}."
            )


def write_files(folder: Path) -> None:
    """The mark remembers each file as it was written, so that only unedited ones are updated."""
    mark = folder / layout.PROJECT_MARK
    written = require_format(mark, read_json(mark))["written"] if mark.exists() else {}
    updates = {}
    for name, template in _COPIED.items():
        wanted = (TEMPLATE / template).read_bytes()
        found = (folder / name).read_bytes() if (folder / name).exists() else None
        if found is None or (found != wanted and _digest(found) == written.get(name)):
            updates[name] = wanted
            written[name] = _digest(wanted)
        elif name == "dvc.yaml" and found != wanted and written.get(name) != _digest(wanted):
            warn("dvc.yaml was edited, so it is not updated. Remove it to get the current one.")
    write_json(mark, {"format": FORMAT, "written": written})
    for name, content in updates.items():
        write_text(folder / name, content.decode())
    for name, lines in _IGNORED.items():
        with (folder / name).open("ab+") as file:
            file.seek(0)
            present = file.read()
            missing = [line.encode() for line in lines if line.encode() not in present.splitlines()]
            if missing:
                start = b"\n" if present and not present.endswith(b"\n") else b""
                file.write(start + b"\n".join(missing) + b"\n")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
