"""Refusing a data set's root, whose domains or splits would be taken for classes."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from induda.data.classes import fold
from induda.data.entries import Entry, below_wrappers, without_wrappers
from induda.errors import InputError

# Folders that divide one class or one domain, and are not classes themselves
_BATCH_NAME = re.compile(
    r"(day|week|cam|camera|session|batch|part|run|site|shoot|take|set|sub|folder)\W?\w?\d*"
    r"|(19|20)\d\d[\d\W]*"
)
_TRAINING = {"train", "training"}
_HELD_OUT = {"val", "valid", "validation", "test", "testing"}


def refuse_splits(folders: Iterable[str], spec: str) -> None:
    """Refuse `train` beside `valid` or `test`, whatever they hold."""
    folded = set(map(fold, folders := sorted(folders)))
    if folded & _TRAINING and folded & _HELD_OUT:
        raise _is_a_root(spec, folders, folders[0])


def refuse_source_root(source: Sequence[Entry], spec: str, target_names: Iterable[str]) -> None:
    """Refuse `root/<domain>/<class>`.

    `<class>/<day>` has the same shape. It passes where the names or counts of the folders, or the
    target's, show which level holds the classes.
    """
    holds, shared = _two_levels(source)
    refuse_splits(holds, spec)
    known = set(map(fold, target_names))
    if known & set(map(fold, holds)):
        return
    for name, inside in holds.items():
        if len(inside) > 1 and (fold(name) in {*_TRAINING, *_HELD_OUT, "images"} or inside & known):
            raise _is_a_root(spec, holds, name)
    if 1 < len(shared) >= len(holds) / 2 and not all(map(_BATCH_NAME.fullmatch, shared)):
        raise _is_a_root(spec, holds, min(holds))


def refuse_target_root(target: Sequence[Entry], spec: str, classes: Iterable[str]) -> None:
    """Refuse several domains as one target. Days or cameras with class folders in each pass."""
    holds, shared = _two_levels(target)
    known, outer = set(map(fold, classes)), set(map(fold, holds))
    if len(shared & known) > 1 and not outer & known and not all(map(_BATCH_NAME.fullmatch, outer)):
        raise _is_a_root(spec, holds, min(holds))


def _two_levels(entries: Sequence[Entry]) -> tuple[dict[str, set[str]], set[str]]:
    """The top folders with the folded names inside each, and the names that most of them hold."""
    trees: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    if not any(entry.label for entry in entries):
        for folders in filter(None, below_wrappers(entries)):
            trees[folders[0]].add(folders[1:])
    holds = {
        name: {fold(folders[0]) for folders in without_wrappers(list(trees[name])) if folders}
        for name in sorted(trees)
    }
    counts = Counter(name for inside in holds.values() for name in inside)
    return holds, {name for name, count in counts.items() if count > max(1, len(holds) / 2)}


def _is_a_root(spec: str, folders: Iterable[str], example: str) -> InputError:
    example = next((name for name in folders if fold(name) in _TRAINING), example)
    return InputError(
        f"{spec} looks like a data set's root: its folders ({', '.join(list(folders)[:4])}) seem "
        f"to be splits or domains, and not classes. Give one of them, such as {example!r}, or else "
        "a CSV with columns `path` and `label`."
    )
