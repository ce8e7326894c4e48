"""`induda init`: making or updating a project folder, without overwriting anyone's files."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from induda import layout
from induda.console import say, warn
from induda.data.reader import require_reachable
from induda.errors import InputError
from induda.models.weights import local_weights_hash, timm_config
from induda.params import DIGITS_CNN, RunConfig
from induda.project.dvc import exclusive
from induda.project.git import prepare_repository, require_git
from induda.project.scaffold import COMMITTED, is_project, refuse_foreign_files, write_files
from induda.project.settings import PATH_KEYS, ParamsFile, anchored
from induda.storage.files import write_text


@contextmanager
def initialised(
    folder: Path,
    presets: Sequence[str],
    values: Mapping[str, Any],
    also_check: Callable[[], object] = lambda: None,
) -> Iterator[RunConfig]:
    """Check everything, then write the project, and keep other runs out of it meanwhile."""
    require_git()
    if not is_project(folder):
        refuse_foreign_files(folder)
        if ("source" in values) != ("target" in values):
            raise InputError("a new project needs both --source and --target, or neither.")
    settings = (
        ParamsFile(folder / layout.PARAMS) if (folder / layout.PARAMS).exists() else ParamsFile()
    )
    values = anchored(values, Path.cwd())
    _apply_presets(settings, presets, values)
    earlier = {role: settings[role] for role in ("source", "target")}
    settings.update(values)
    params = _validated(settings, values, folder / layout.PARAMS)
    _check(params, values, folder)
    also_check()

    with exclusive(folder):
        write_files(folder)
        _link_paths_that_would_expand(settings, folder)
        write_text(folder / layout.PARAMS, settings.text())
        if (folder / layout.MODEL).exists():
            _name_replaced_domains(earlier, settings)
        prepare_repository(folder, COMMITTED)
        yield params


def _apply_presets(settings: ParamsFile, presets: Sequence[str], values: Mapping[str, Any]) -> None:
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


def _validated(settings: ParamsFile, values: Mapping[str, Any], file: Path) -> RunConfig:
    try:
        return settings.finish()
    except InputError as fault:
        if not file.exists() or any(f"`{key}`" in str(fault) for key in values):
            raise
        raise InputError(f"in {file}, {fault}") from None  # a failed `dvc exp run -S` leaves it


def _name_replaced_domains(earlier: Mapping[str, str], settings: ParamsFile) -> None:
    for role, spec in earlier.items():
        if settings[role] != spec:
            warn(
                f"this project's {role} was {spec}, and the next run replaces its results in out/. "
                "They stay in DVC's cache: the earlier command brings them back with no training. "
                "Another project folder would keep both."
            )


def _check(params: RunConfig, values: Mapping[str, Any], folder: Path) -> None:
    for key in sorted(values.keys() & {"source", "target"}):
        require_reachable(values[key])
        if Path(values[key]).resolve().is_relative_to((folder / layout.OUT).resolve()):
            raise InputError(f"{values[key]} lies in out/, which each run rewrites. Move it.")
    if "weights" in values:
        local_weights_hash(params.weights)
    for key in values.keys() & {"backbone", "model.second_backbone"}:
        if values[key] not in (None, DIGITS_CNN):
            timm_config(values[key])


def _link_paths_that_would_expand(settings: ParamsFile, folder: Path) -> None:
    """`dvc exp run -S` takes `${...}` anywhere in params.yaml for a variable, and has no escape."""
    for key in PATH_KEYS:
        if "${" in (settings[key] or ""):
            path = folder.absolute() / settings[key]
            link = Path(".links", f"{key}-{path.name.replace('$', '')}")
            (folder / link).parent.mkdir(exist_ok=True)
            (folder / link).unlink(missing_ok=True)
            (folder / link).symlink_to(path)
            settings.update({key: str(link)})
