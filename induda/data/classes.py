"""Class names: finding the source's, and matching the target's folders and labels to them."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from induda.data.entries import Entry
from induda.errors import InputError

# Folders that divide one class or one domain, and are not classes themselves
_BATCH_NAME = re.compile(
    r"(day|week|cam|camera|session|batch|part|run|site|shoot|take|set|sub|folder)\W?\w?\d*"
    r"|(19|20)\d\d[\d\W]*"
)
_SPLIT_NAMES = ("train", "training", "val", "valid", "validation", "test", "images")


def fold(name: str) -> str:
    """`Back_Pack` and `backpack` fold alike; `1-2` and `12`, or `-1` and `1`, do not."""
    folded = unicodedata.normalize("NFKC", name).casefold().strip()
    folded = re.sub(r"(?<=\d)[\s_-]+(?=\d)", ".", folded)
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", "", folded)


def name_numbered_classes(entries: list[Entry]) -> list[Entry]:
    """Where labels are numbers that each stand for one folder, the folders name the classes."""
    labelled = [entry for entry in entries if entry.label is not None]
    if not labelled or not all(re.fullmatch(r"-?\d+", entry.label or "") for entry in labelled):
        return entries
    numbers = {entry.label for entry in labelled}
    names = {number: number for number in numbers}
    for depth in reversed(range(min(len(entry.folders) for entry in labelled))):
        pairs = {(entry.label, entry.folders[depth]) for entry in labelled}
        if len(pairs) == len(numbers) == len({folder for _, folder in pairs}):
            names = dict(pairs)
            break
    return [entry._replace(label=names.get(entry.label), number=entry.label) for entry in entries]


def label_source(entries: list[Entry], spec: str) -> list[Entry]:
    """Give each entry its class. One that has none gets a `problem`."""
    if any(entry.label for entry in entries):
        _refuse_near_spellings({entry.label for entry in entries if entry.label}, spec)
        labels = [entry.label for entry in entries]
        if len(set(labels)) > max(20, 0.9 * len(labels)):
            raise InputError(
                f"nearly every image in {spec} has a label of its own, such as {labels[-1]!r}. "
                "Each line must hold a path and a class, and nothing more."
            )
    else:
        labels = [folders[0] if folders else None for folders in _below_wrappers(entries)]
    return [
        entry._replace(label=unicodedata.normalize("NFC", label))
        if label
        else entry._replace(problem="it has no class")
        for entry, label in zip(entries, labels, strict=True)
    ]


def source_classes(entries: Iterable[Entry], spec: str) -> list[str]:
    """The classes, in an order that no spelling changes."""
    found = {entry.label for entry in entries if entry.label}
    if len(found) < 2:
        has = f"only one class, {found.pop()!r}" if found else "no labels"
        raise InputError(
            f"the source {spec} has {has}. Put each class in a folder of its own, or give a list "
            "with lines `path label`, or a CSV with columns named `path` and `label`."
        )
    return sorted(found, key=lambda name: (fold(name), name))


def match_target(
    target: Sequence[Entry], source: Sequence[Entry], classes: Sequence[str]
) -> list[str | None]:
    """Each target image's class, for scoring, or None: by its label, else by its folders."""
    folded = Counter(map(fold, classes))
    by_fold = {fold(name): name for name in classes if folded[fold(name)] == 1}
    by_number = {entry.number: entry.label for entry in source if entry.number}
    has_labels = any(entry.label for entry in target)
    names = {name for entry in target for name in (entry.label, entry.number, *entry.folders)}
    exact = set(classes)
    known = {name: name if name in exact else by_fold.get(fold(name)) for name in names if name}

    def match(entry: Entry) -> str | None:
        if not has_labels:
            return next(filter(None, map(known.get, entry.folders)), None)
        by_name = known.get(entry.label or "")
        if by_name or not entry.number:
            return by_name
        return by_number.get(entry.number) or known[entry.number]

    return [match(entry) for entry in target]


def unmatched_names(target: Sequence[Entry], matches: Sequence[str | None]) -> Counter[str]:
    """The labels, or folders beside class folders, that name no source class."""
    if any(entry.label for entry in target):
        names = [entry.label for entry in target]
    elif any(matches):
        names = [folders[0] if folders else None for folders in _below_wrappers(target)]
    else:
        return Counter()
    return Counter(name for name, match in zip(names, matches, strict=True) if name and not match)


def refuse_contradicting_numbers(source: Sequence[Entry], target: Sequence[Entry]) -> None:
    in_source = {fold(entry.label): entry.number for entry in source if entry.label}
    for label, number in sorted({(e.label, e.number) for e in target if e.label and e.number}):
        if (other := in_source.get(fold(label))) not in (None, number):
            raise InputError(
                f"the two lists contradict each other: {label!r} is class {other} in the source "
                f"and {number} in the target. Number them alike, or give the folders instead."
            )


def refuse_source_root(source: Sequence[Entry], spec: str, target_names: Iterable[str]) -> None:
    """Refuse `root/<domain>/<class>`, whose domains or splits would be taken for classes.

    `<class>/<day>` has the same shape. It passes where the names or counts of the folders, or the
    target's, show which level holds the classes.
    """
    holds, shared = _two_levels(source)
    known = set(map(fold, target_names))
    if known & set(map(fold, holds)):
        return
    for name, inside in holds.items():
        if len(inside) > 1 and (fold(name) in _SPLIT_NAMES or inside & known):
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
        for folders in filter(None, _below_wrappers(entries)):
            trees[folders[0]].add(folders[1:])
    holds = {
        name: {fold(folders[0]) for folders in _without_wrappers(list(trees[name])) if folders}
        for name in sorted(trees)
    }
    counts = Counter(name for inside in holds.values() for name in inside)
    return holds, {name for name, count in counts.items() if count > max(1, len(holds) / 2)}


def _is_a_root(spec: str, folders: Iterable[str], example: str) -> InputError:
    return InputError(
        f"{spec} looks like a data set's root: the class folders seem to lie inside its folders "
        f"({', '.join(list(folders)[:4])}). Give one of them, such as {example!r}, or else a CSV "
        "with columns `path` and `label`."
    )


def class_level_names(entries: Sequence[Entry]) -> set[str]:
    """A domain's labels, or else the names of its folders where they hold images directly."""
    labels = {entry.label for entry in entries if entry.label}
    return labels or {folders[0] for folders in _below_wrappers(entries) if len(folders) == 1}


def _below_wrappers(entries: Sequence[Entry]) -> list[tuple[str, ...]]:
    return _without_wrappers([tuple(entry.folders) for entry in entries])


def _without_wrappers(paths: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Drop leading folders that all paths share, such as Office-31's `images/`."""
    distinct = set(paths)
    depth = 0
    while len({p[depth] for p in distinct if len(p) > depth}) == 1 and any(
        len(p) > depth + 1 for p in distinct
    ):
        depth += 1
    return [path[depth:] for path in paths]


def _refuse_near_spellings(labels: set[str], spec: str) -> None:
    seen: dict[str, str] = {}
    for label in sorted(labels):
        first = seen.setdefault(fold(label).rstrip("."), label)
        if first != label and len(label) > 1:  # the letters `A` and `a` are two classes
            raise InputError(
                f"{spec} has the labels {first!r} and {label!r}. If they are one class, spell "
                "them alike; if two, make them differ in more than case and separators."
            )
