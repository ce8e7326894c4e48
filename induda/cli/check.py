"""`induda check`: everything that `plan` and `split` would say, with nothing kept."""

from collections import Counter

from induda.console import say, warn
from induda.data.classes import match_target, source_classes
from induda.data.manifest import usable
from induda.data.named import count_notes
from induda.data.survey import content_notes, decode_all, skipped_notes, survey

_SIZE = 16  # decoding finds the same faults at any size


def check(source_spec: str, target_spec: str | None) -> None:
    source, target = survey(source_spec, target_spec)
    source = decode_all(source, source_spec, _SIZE, keep=lambda pixels: None)
    notes = count_notes(source_spec, source) + skipped_notes(source, "source")
    if target_spec:
        target = decode_all(target, target_spec, _SIZE, keep=lambda pixels: None)
        notes += count_notes(target_spec, target) + skipped_notes(target, "target")
    source, target = usable(source), usable(target)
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
