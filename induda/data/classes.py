"""Class names: finding the source's, and matching the target's folders and labels to them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from induda.data.entries import Entry, below_wrappers
from induda.errors import InputError

MARKED_UNLABELLED = "it is marked as unlabelled"


def fold(name: str) -> str:
    """`Back_Pack` and `backpack` fold alike; `1-2` and `12`, or `-1` and `1`, do not."""
    folded = unicodedata.normalize("NFKC", name).casefold().strip()
    folded = re.sub(r"(?<=\d)[\s_-]+(?=\d)", ".", folded)
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", "", folded)


def means_no_label(name: str) -> bool:
    return fold(name).strip("_") in ("unlabeled", "unlabelled")


def name_numbered_classes(entries: list[Entry]) -> list[Entry]:
    """Where labels are numbers that each stand for one folder, the folders name the classes.

    Labels that mean none are taken off first.
    """
    labels = {entry.label for entry in entries if entry.label}
    marks = set(filter(means_no_label, labels)) | (set() if labels == {"-1", "1"} else {"-1"})
    entries = [e._replace(label=None, marked=True) if e.label in marks else e for e in entries]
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
        labels = [folders[0] if folders else None for folders in below_wrappers(entries)]

    def labelled(entry: Entry, label: str | None) -> Entry:
        if entry.marked or means_no_label(label or ""):
            return entry._replace(problem=MARKED_UNLABELLED)
        if not label:
            return entry._replace(problem="it has no class")
        return entry._replace(label=unicodedata.normalize("NFC", label))

    return list(map(labelled, entries, labels))


def source_classes(entries: Iterable[Entry], spec: str) -> list[str]:
    """The classes, in an order that no spelling changes."""
    found = {entry.label for entry in entries if entry.label}
    if len(found) < 2:
        has = f"only one class, {found.pop()!r}" if found else "no labels"
        raise InputError(
            f"the source {spec} has {has}. Put each class in a folder of its own, or give a list "
            "with lines `path label`, or a CSV with columns named `path` and `label`. For "
            "another column of labels, give TABLE.csv::COLUMN."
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
        names = [folders[0] if folders else None for folders in below_wrappers(target)]
    else:
        return Counter()
    unmatched = (name for name, match in zip(names, matches, strict=True) if name and not match)
    return Counter(name for name in unmatched if not means_no_label(name))


def refuse_contradicting_numbers(source: Sequence[Entry], target: Sequence[Entry]) -> None:
    in_source = {fold(entry.label): entry.number for entry in source if entry.label}
    for label, number in sorted({(e.label, e.number) for e in target if e.label and e.number}):
        if (other := in_source.get(fold(label))) not in (None, number):
            raise InputError(
                f"the two lists contradict each other: {label!r} is class {other} in the source "
                f"and {number} in the target. Number them alike, or give the folders instead."
            )


def class_level_names(entries: Sequence[Entry]) -> set[str]:
    """A domain's labels, or else the names of its folders where they hold images directly."""
    labels = {entry.label for entry in entries if entry.label}
    return labels or {folders[0] for folders in below_wrappers(entries) if len(folders) == 1}


def _refuse_near_spellings(labels: set[str], spec: str) -> None:
    seen: dict[str, str] = {}
    for label in sorted(labels):
        first = seen.setdefault(fold(label).rstrip("."), label)
        if first != label and len(label) > 1:  # the letters `A` and `a` are two classes
            raise InputError(
                f"{spec} has the labels {first!r} and {label!r}. If they are one class, spell "
                "them alike; if two, make them differ in more than case and separators."
            )
