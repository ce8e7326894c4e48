"""Whether to trust a run, from label-free signs. docs/results.md sets them beside accuracy."""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

Level = Literal["good", "doubtful", "bad"]
Metrics = Mapping[str, float]


class Signal(NamedTuple):
    name: str
    meaning: str
    value: Callable[[Metrics], float]  # higher is better
    doubtful_below: float
    bad_below: float
    symptom: str
    advice: str


_TEACH = "Label the images in review.html, and pass them with `--labels`."

SIGNALS = (
    Signal(
        "Support",
        "how far the labeller's several readings of the target agree with its result",
        lambda metrics: metrics["support"],
        0.87,
        0.75,
        "the target can be read in several ways, so many labels may be wrong",
        _TEACH,
    ),
    Signal(
        "Distinct classes",
        "how far the labelled images that look alike share a class, beyond chance",
        lambda metrics: metrics["source_purity"],
        0.75,
        0.3,
        "the backbone hardly tells these classes apart",
        "Crop the images to what tells the classes apart, and look for wrong labels in the source.",
    ),
    Signal(
        "Agreement with source only",
        "labels that the model gave before adaptation too",
        lambda metrics: 1 - metrics.get("second_changed", metrics["changed"]),
        0.5,
        0.0,  # the baseline may be the one that is wrong
        "most labels rest on the adaptation alone, so whole classes may be swapped",
        "Look at each class's typical images, and label the audit images in review.html.",
    ),
    Signal(
        "Beyond the largest class",
        "images that were not given the commonest label",
        lambda metrics: 1 - metrics["largest_class"],
        0.05,
        0.005,
        "nearly every image got the same label",
        "That is right only if the target holds one class: look at its least typical images.",
    ),
    Signal(
        "Model follows the labeller",
        "images to which the shipped model gives their pseudo-label",
        lambda metrics: metrics["follows_labeller"],
        0.9,
        0.7,
        "the model does not give the labels that the labeller found",
        "Lower `align.lr`, and leave `evaluate.refit_head` on.",
    ),
)
_UNTRAINED = "This is the source-only model. Set `rounds` to 1 or more."

_HEADLINES: dict[Level, str] = {
    "good": "The run looks healthy.",
    "doubtful": "Check this run before you use it.",
    "bad": "This run went wrong. Do not trust its model.",
}


class Reading(NamedTuple):
    signal: Signal
    value: float
    level: Level


class Verdict(NamedTuple):
    level: Level
    readings: list[Reading]

    @property
    def headline(self) -> str:
        return _HEADLINES[self.level]

    @property
    def colour(self) -> str:
        return {"good": "green", "doubtful": "yellow", "bad": "red"}[self.level]

    @property
    def concerns(self) -> list[Reading]:
        """The worst first."""
        return sorted((r for r in self.readings if r.level != "good"), key=lambda r: r.level)

    def text(self) -> str:
        lines = [
            f"  {r.signal.name} {r.value:.0%}: {r.signal.symptom}. {r.signal.advice}"
            for r in self.concerns[:3]
        ]
        return "\n".join([self.headline, *lines])


def judge(metrics: Metrics) -> Verdict:
    readings = []
    for signal in SIGNALS:
        if signal is SIGNALS[-1] and "churn" not in metrics:  # no round has run
            signal = signal._replace(advice=_UNTRAINED)
        value = signal.value(metrics)
        level: Level = "good"
        if value < signal.doubtful_below:
            level = "bad" if value < signal.bad_below else "doubtful"
        readings.append(Reading(signal, value, level))
    return Verdict(min(reading.level for reading in readings), readings)  # bad < doubtful < good
