"""Checking the two domains before any training: what is refused, and what is only named."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

from induda.console import progress
from induda.data import classes as names
from induda.data.entries import Entry
from induda.data.manifest import content_hash, usable, with_hashes
from induda.data.ranges import DomainRanges, Range
from induda.data.reader import list_images, require_reachable
from induda.data.roots import refuse_source_root, refuse_target_root
from induda.errors import IndudaError, InputError
from induda.threads import in_threads

if TYPE_CHECKING:
    import numpy as np

MAX_SKIPPED_SHARE = 0.05
_MASK_WORD = re.compile(r"\bmasks?[/_-]|[ ._-](mask|seg|segmentation|gt)(_?\d)?(?=\.)", re.I)


def survey(source_spec: str, target_spec: str | None) -> tuple[list[Entry], list[Entry]]:
    """Both domains' entries, hashed and checked as far as that needs no decoding."""
    for spec in filter(None, (source_spec, target_spec)):
        require_reachable(spec)
    source = list_images(source_spec, "source")
    target = list_images(target_spec) if target_spec else []
    refuse_source_root(source, source_spec, names.class_level_names(target))
    is_flat = not any(entry.label or entry.folders for entry in source)
    if is_flat and len(names.class_level_names(target)) > 1:
        raise InputError(
            f"the source {source_spec} has no labels, and the target {target_spec} seems to. "
            "Give the labelled images first, with each class in a folder of its own."
        )
    source = names.label_source(source, source_spec)
    classes = names.source_classes(source, source_spec)
    source = with_hashes(source, source_spec)
    require_most_usable(source, source_spec)
    if target_spec:
        refuse_target_root(target, target_spec, classes)
        names.refuse_contradicting_numbers(source, target)
        target = with_hashes(target, target_spec)
        require_most_usable(target, target_spec)
    return source, target


class Decoded(NamedTuple):
    entries: list[Entry]  # the usable ones, in the order of their pixels
    ranges: dict[str, Range]
    notes: list[str]


def decode_all(
    entries: list[Entry],
    spec: str,
    role: str,
    sizes: list[int],
    keep: Callable[[list["np.ndarray"]], object],
) -> Decoded:
    """Hand the pixels of each usable image of a domain to `keep`, at each of the `sizes`."""
    from induda.data.decode import decode, measure, own_pillow_settings, read_bytes
    from induda.data.pixels import Unreadable, is_blank

    ranges = DomainRanges(lambda: in_threads(measure, (e.file for e in usable(entries))))

    def read(entry: Entry) -> tuple[Entry, list["np.ndarray"] | None]:
        if entry.problem:
            return entry, None
        try:
            content = read_bytes(entry.file)
        except Unreadable:
            content = b""
        if content_hash(content) != entry.hash:
            raise IndudaError(f"{entry.path} changed during the run. Run the same command again.")
        try:
            return entry, [decode(content, entry.path, size, ranges) for size in sizes]
        except Unreadable as fault:
            return entry._replace(problem=str(fault)), None

    decoded, blank = [], []
    with own_pillow_settings(), progress(f"Decoding {spec}", len(entries)) as advance:
        for entry, pixels in in_threads(read, entries):
            if pixels is not None:
                keep(pixels)
                if is_blank(pixels[0]):
                    blank.append(entry.path)
            decoded.append(entry)
            advance(1)
    require_most_usable(decoded, spec)
    kept = usable(decoded)
    notes = _skipped_notes(decoded, role) + blank_notes(blank, len(blank), len(kept), role)
    return Decoded(kept, dict(sorted(ranges.items())), notes)


def blank_notes(examples: list[str], count: int, total: int, role: str) -> list[str]:
    if count <= MAX_SKIPPED_SHARE * total:
        return []
    return [
        f"{count} of the {role}'s {total} images are nearly one colour, such as "
        f"{', '.join(sorted(examples)[:3])}. Look at their range of values and their transparency."
    ]


def require_most_usable(entries: list[Entry], spec: str) -> None:
    entries = [entry for entry in entries if entry.problem != names.MARKED_UNLABELLED]
    skipped = [entry for entry in entries if entry.problem]
    if len(skipped) > MAX_SKIPPED_SHARE * len(entries):
        raise InputError(
            f"{len(skipped)} of the {len(entries)} images in {spec} cannot be used, which is over "
            f"{MAX_SKIPPED_SHARE:.0%}: {_few(map(_with_problem, skipped))}. Mend or remove them."
        )


def _skipped_notes(entries: list[Entry], role: str) -> list[str]:
    notes = []
    if skipped := [_with_problem(entry) for entry in entries if entry.problem]:
        notes.append(f"{len(skipped)} of the {role}'s images skipped: {_few(skipped, 20)}.")
    left = {entry.label for entry in usable(entries)}
    if lost := {entry.label for entry in entries if entry.label and entry.label not in left}:
        notes.append(
            f"Classes that the {role} lacks, as all their images were skipped: {_few(lost)}."
        )
    return notes


def content_notes(source: list[Entry], target: list[Entry], classes: list[str]) -> list[str]:
    """What users should know of the usable images, though the run goes on."""
    source, target = usable(source), usable(target)
    notes = []
    copies: dict[str, list[Entry]] = defaultdict(list)
    for entry in source:
        copies[entry.hash].append(entry)
    if twice := [same for same in copies.values() if len({entry.label for entry in same}) > 1]:
        pairs = (" = ".join(entry.path for entry in same) for same in twice)
        notes.append(f"Identical files in two source classes ({len(twice)}): {_few(pairs)}.")
    if shared := [entry for entry in target if entry.hash in copies]:
        pairs = (f"{copies[entry.hash][0].path} = {entry.path}" for entry in shared)
        notes.append(f"Identical files in both domains ({len(shared)}): {_few(pairs)}.")
    if tiny := [name for name, n in Counter(e.label for e in source).items() if name and n < 3]:
        notes.append(f"Source classes with only one or two images: {_few(tiny)}.")
    for role, entries in (("source", source), ("target", target)):
        if masks := _masks(entries):
            notes.append(
                f"{len(masks)} of the {role}'s images seem to be masks of others, and are used as "
                f"images: {_few(masks)}. Move them away."
            )
    matches = names.match_target(target, source, classes)
    if unmatched := names.unmatched_names(target, matches):
        nearest = (
            f"{name} (nearest: {difflib.get_close_matches(name, classes, 1, 0)[0]})"
            for name in sorted(unmatched)[:20]
        )
        notes.append(
            f"{unmatched.total()} target images count as unlabelled, because these names match "
            f"no source class: {', '.join(nearest)}."
        )
    return notes


def _masks(entries: list[Entry]) -> list[str]:
    """Those whose path is another's but for a word, as with `1_mask.png` or `masks/1.png`."""
    suspects = [entry.path for entry in entries if _MASK_WORD.search(entry.path)]
    if not suspects:
        return []

    def key(path: str) -> str:
        return re.sub(r"\bimages?/|\.\w+$", "", path)

    keys = {key(entry.path) for entry in entries}
    return [path for path in suspects if key(_MASK_WORD.sub("", path)) in keys]


def _with_problem(entry: Entry) -> str:
    return f"{entry.path} ({entry.problem})"


def _few(items: Iterable[str], most: int = 5) -> str:
    listed = sorted(items)
    more = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more
