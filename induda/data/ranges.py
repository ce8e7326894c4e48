"""Which values are black and white in files of more than 8 bits, whose formats do not say."""

import threading
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

Range = tuple[float, float]  # black, white
Ranges = Mapping[str, Range]  # by storage type: uint16, int32 or float32

_INTEGER_WHITES = (255, 1023, 4095, 16383, 65535)
_FLOAT_WHITES = (1, 255, 65535)


class Extremes(NamedTuple):
    storage: str
    low: float
    high: float


class DomainRanges(dict[str, Range]):
    """Measures all of a domain's images when a range is first needed, so 8 bits cost nothing."""

    def __init__(self, measure: Callable[[], Iterable[Extremes | None]]) -> None:
        self._measure = measure
        self._lock = threading.Lock()

    def __missing__(self, storage: str) -> Range:
        with self._lock:
            if storage not in self:
                found = [one for one in self._measure() if one and one.storage == storage]
                self[storage] = self._choose(storage, found)
        return self[storage]

    def _choose(self, storage: str, found: list[Extremes]) -> Range:
        """The range of a usual bit depth where the values fill it, and otherwise their own."""
        low, high = -_highest([-one.low for one in found]), _highest([one.high for one in found])
        whites, share = (_FLOAT_WHITES, 1 / 2) if storage == "float32" else (_INTEGER_WHITES, 1 / 4)
        for white in whites:
            slack = white / 10 if storage == "float32" else 0  # processing overshoots a little
            if -slack <= low and high <= white + slack and high - low > share * white:
                return 0, white
        return (low, high) if low < high else (min(low, 0), max(high, whites[0]))


class ModelRanges(DomainRanges):
    """A model's ranges. One that it lacks is measured on the images at hand, with a warning."""

    def __init__(
        self,
        known: Ranges,
        measure: Callable[[], Iterable[Extremes | None]],
        warn: Callable[[str], object],
    ) -> None:
        super().__init__(measure)
        self.update(known)
        self._warn = warn

    def _choose(self, storage: str, found: list[Extremes]) -> Range:
        # These may be too few to fill their range, so 16 bits that are in use settle it
        if storage == "uint16" and _highest([one.high for one in found]) > 16383:
            return 0, 65535
        chosen = super()._choose(storage, found)
        self._warn(
            f"the model has no range for these images, so it was measured on them: "
            f"{describe({storage: chosen})}. Adapt on such images to fix it in the model."
        )
        return chosen


def describe(ranges: Ranges) -> str:
    return ", ".join(
        f"{storage} from {black:g} (black) to {white:g} (white)"
        for storage, (black, white) in sorted(ranges.items())
    )


def _highest(values: list[float]) -> float:
    """But for a few that lie far above the rest, and would darken all other images."""
    usual = sorted(values)[-1 - len(values) // 20] if values else 0
    return max((value for value in values if value <= usual + 3 * abs(usual)), default=0)
