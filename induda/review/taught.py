"""All that training knows of a person's labels. It goes by content, and sees no path."""

from collections.abc import Iterable, Mapping, Sequence

from induda.errors import InputError
from induda.labelling import NO_CLASS, UNTAUGHT

Taught = Mapping[str, str | None]  # content hash: class, or None for "none of these"


def teach_count(classes: int) -> int:
    """How many images a run asks to be taught: two a class, from 24 to 150."""
    return min(max(24, 2 * classes), 150)


def taught_numbers(taught: Taught, hashes: Iterable[str], classes: Sequence[str]) -> list[int]:
    """For each stored target image: its class's number, `NO_CLASS` or `UNTAUGHT`."""
    numbers = {None: NO_CLASS} | {name: number for number, name in enumerate(classes)}
    if lost := sorted(map(str, set(taught.values()) - numbers.keys())):
        raise InputError(f"the labels name {lost[0]!r}, and no source image of it can be read.")
    return [numbers[taught[hash_]] if hash_ in taught else UNTAUGHT for hash_ in hashes]
