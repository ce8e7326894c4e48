"""`induda init`: making or updating a project folder, without overwriting anyone's files."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from induda import layout
from induda.console import say, warn
from induda.data.reader import require_reachable
from induda.errors import InputError
from induda.models.weights import local_weights_hash, timm_config
from induda.params import DIGITS_CNN, Params
from induda.project.dvc import exclusive
from induda.project.git import prepare_repository, require_git
from induda.project.settings import PATH_KEYS, TEMPLATE, Settings, anchored
from induda.storage.files import (
    FORMAT,
    PROJECT_MARK,
    read_json,
    require_format,
    write_json,
    write_text,
)

_COPIED = {"dvc.yaml": "stages.yaml", "prefect.yaml": "prefect.yaml", ".dvc/config": "dvc-config"}
_IGNORED = {
    ".gitignore": ["/out/", "/runs/", "/dvc_plots/", "/prefect.toml", "/.links/"],
    ".dvc/.gitignore": ["/config.local", "/tmp", "/cache"],
    ".dvcignore": ["/runs/"],
}


@contextmanager
def initialised(
    folder: Path, presets: Sequence[str], values: Mapping[str, Any]
) -> Iterator[Params]:
    """Check everything, then write the project, and keep other runs out of it meanwhile."""
    require_git()
    is_new = not (folder / PROJECT_MARK).exists()
    if is_new:
        _refuse_foreign_files(folder)
        if ("source" in values) != ("target" in values):
            raise InputError("a new project needs both --source and --target, or neither.")
    settings = Settings(folder / layout.PARAMS) if (folder / layout.PARAMS).exists() else Settings()
    values = anchored(values, Path.cwd())
    _apply_presets(settings, presets, values)
    settings.update(values)
    params = settings.finish()
    _check(params, values, folder)

    with exclusive(folder):
        _write_files(folder)
        _link_paths_that_would_expand(settings, folder)
        write_text(folder / layout.PARAMS, settings.text())
        prepare_repository(folder, [PROJECT_MARK, str(layout.PARAMS), *_COPIED, *_IGNORED])
        yield params


def _apply_presets(settings: Settings, presets: Sequence[str], values: Mapping[str, Any]) -> None:
    """Own images get DINOv2. A project that already has a recipe for photographs keeps it."""
    own_images = not str(values.get("source", "digits/")).startswith("digits/")
    backbone = values.get("backbone", None if own_images else DIGITS_CNN)
    needs_recipe = settings["backbone"] == DIGITS_CNN and backbone != DIGITS_CNN
    if needs_recipe and not presets and "model.light" not in values:
        import torch

        if not torch.cuda.is_available():
            say("No GPU found, so the `light` preset is added: it trains only the backbone's end.")
            presets = ["light"]
    settings.apply_presets(presets, recipe="dinov2" if needs_recipe else None)


def _check(params: Params, values: Mapping[str, Any], folder: Path) -> None:
    for key in values.keys() & {"source", "target"}:
        require_reachable(values[key])
        if Path(values[key]).resolve().is_relative_to((folder / layout.OUT).resolve()):
            raise InputError(f"{values[key]} lies in out/, which each run rewrites. Move it.")
    if "weights" in values:
        local_weights_hash(params.weights)
    for key in values.keys() & {"backbone", "model.second_backbone"}:
        if values[key] not in (None, DIGITS_CNN):
            timm_config(values[key])


def _link_paths_that_would_expand(settings: Settings, folder: Path) -> None:
    """`dvc exp run -S` takes `${...}` anywhere in params.yaml for a variable, and has no escape."""
    for key in PATH_KEYS:
        if "${" in (settings[key] or ""):
            path = folder.absolute() / settings[key]
            link = Path(".links", f"{key}-{path.name.replace('$', '')}")
            (folder / link).parent.mkdir(exist_ok=True)
            (folder / link).unlink(missing_ok=True)
            (folder / link).symlink_to(path)
            settings.update({key: str(link)})


def _refuse_foreign_files(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Choose a folder for the project.")
    for name in (layout.PARAMS, "dvc.yaml", layout.OUT, "runs"):
        if os.path.lexists(folder / name):
            raise InputError(
                f"{folder / name} exists, and IndUDA did not write it. Choose another folder, "
                f"such as {folder / 'induda-project'}."
            )


def _write_files(folder: Path) -> None:
    """The mark remembers each file as it was written, so that only unedited ones are updated."""
    mark = folder / PROJECT_MARK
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
