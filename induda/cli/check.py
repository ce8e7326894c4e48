"""`induda check`: everything that `plan` and `split` would say, with nothing kept."""

from collections import Counter

from induda.console import say, warn
from induda.data.classes import match_target, source_classes
from induda.data.entries import Entry
from induda.data.named import count_notes
from induda.data.ranges import describe
from induda.data.survey import content_notes, decode_all, survey

_SIZE = 256  # at a much smaller one, fine textures would seem blank


def check(source_spec: str, target_spec: str | None) -> None:
    notes = []

    def decoded(entries: list[Entry], spec: str, role: str) -> list[Entry]:
        found = decode_all(entries, spec, role, [_SIZE], keep=lambda pixels: None)
        notes.extend(count_notes(spec, entries) + found.notes)
        if found.ranges:
            say(f"The {role}'s values: {describe(found.ranges)}")
        return found.entries

    source, target = survey(source_spec, target_spec)
    source = decoded(source, source_spec, "source")
    target = decoded(target, target_spec, "target") if target_spec else []
    classes = source_classes(source, source_spec)

    in_source = Counter(entry.label for entry in source)
    in_target = Counter(filter(None, match_target(target, source, classes)))
    say(f"Source: {len(source)} images in {len(classes)} classes")
    if target_spec:
        scored = (
            f"{in_target.total()} with a label, for scoring alone" if in_target else "unlabelled"
        )
        say(f"Target: {len(target)} images, {scored}")
    say(f"\n{'source':>8}{'  target' if in_target else ''}  class")
    for name in classes:
        say(f"{in_source[name]:8}{f'{in_target[name]:8}' if in_target else ''}  {name}")
    for note in notes + content_notes(source, target, classes):
        warn(note)
