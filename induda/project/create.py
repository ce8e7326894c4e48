"""`induda init`: making or updating a project folder, without overwriting anyone's files."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from induda import layout
from induda.console import say, warn
from induda.data.entries import path_of, split_columns
from induda.data.reader import require_reachable
from induda.data.survey import survey
from induda.errors import InputError
from induda.models.traits import DIGITS_CNN
from induda.models.weights import local_weights_hash, timm_config
from induda.params import RunConfig
from induda.project.dvc import exclusive
from induda.project.scaffold import (
    has_older_files,
    is_project,
    prepare_repository,
    refuse_foreign_files,
    require_git,
    write_files,
)
from induda.project.settings import PATH_KEYS, ParamsFile, anchored, apply_recipe
from induda.storage.files import write_text, written_aside
from induda.validation import read_yaml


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
    file = ParamsFile(folder / layout.PARAMS) if (folder / layout.PARAMS).exists() else ParamsFile()
    values = anchored(values, Path.cwd())
    earlier = {key: file[key] for key in ("source", "target", "backbone")}
    apply_recipe(file, presets, values)
    file.update(values)
    if (
        file["labels"]
        and "labels" not in values
        and _place(file["target"], folder) != _place(earlier["target"], folder)
    ):
        # The new target may have other images under the same names
        warn(f"the labels {file['labels']} were for another target. `--labels` names them again.")
        file.update({"labels": None})
    params = _validated(file, values, folder / layout.PARAMS)
    _check(params, values, folder)
    also_check()

    with exclusive(folder):
        write_files(folder)
        if values.get("labels"):
            _keep_labels_outside_out(file, folder)
        _link_paths_that_would_expand(file, folder)
        write_text(folder / layout.PARAMS, file.text())
        if (folder / layout.MODEL).exists():
            _name_what_is_replaced(earlier, file)
        prepare_repository(folder)
        yield params


def bring_up_to_date(folder: Path) -> None:
    """Give a project from an earlier version the present files and parameters. Its values stay."""
    if not has_older_files(folder):
        return
    path = folder / layout.PARAMS
    if not {"source", "target"} <= set(read_yaml(path, YAML(typ="safe")) or ()):
        raise InputError(f"{path} names no source or no target. `induda init` sets them.")
    file = ParamsFile(path)
    _validated(file, {}, path)
    write_text(path, file.text())
    write_files(folder)


def _validated(file: ParamsFile, values: Mapping[str, Any], path: Path) -> RunConfig:
    try:
        return file.finish()
    except InputError as fault:
        if not path.exists() or any(f"`{key}`" in str(fault) for key in values):
            raise
        raise InputError(f"in {path}, {fault}") from None  # a failed `dvc exp run -S` leaves it


def _name_what_is_replaced(earlier: Mapping[str, str], file: ParamsFile) -> None:
    for key, value in earlier.items():
        if file[key] != value:
            warn(
                f"this project's {key} was {value}, and the next run replaces its results in out/. "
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
    if values.get("labels"):
        from induda.review.reading import read_labels  # its text decoder is slow to import

        with chdir(folder if folder.is_dir() else "."):
            read_labels(params.labels, *survey(params.source, params.target))


def _place(spec: object, folder: Path) -> Path:
    return (folder / path_of(str(spec))).resolve()


def _keep_labels_outside_out(file: ParamsFile, folder: Path) -> None:
    """The next review takes the place of one that was filled in where it lay."""
    given = _place(file["labels"], folder)
    if not given.is_relative_to((folder / layout.OUT).resolve()):
        return
    content = given.read_bytes()
    names = (layout.KEPT_LABELS / f"{given.stem}-{number}{given.suffix}" for number in count(1))
    kept = next(
        n for n in names if not (folder / n).exists() or (folder / n).read_bytes() == content
    )
    with written_aside(folder / kept) as partial:
        partial.write_bytes(content)
    file.update({"labels": f"{kept}{split_columns(file['labels'])[1]}"})
    say(f"Runs rewrite {layout.OUT}/, so your labels are now kept in {folder / kept}.")


def _link_paths_that_would_expand(file: ParamsFile, folder: Path) -> None:
    """`dvc exp run -S` takes `${...}` anywhere in params.yaml for a variable, and has no escape."""
    for key in PATH_KEYS:
        if "${" in (file[key] or ""):
            spec, columns = split_columns(file[key])
            path = folder.absolute() / spec
            link = Path(".links", f"{key}-{path.name.replace('$', '')}")
            (folder / link).parent.mkdir(exist_ok=True)
            (folder / link).unlink(missing_ok=True)
            (folder / link).symlink_to(path)
            file.update({key: f"{link}{columns}"})
