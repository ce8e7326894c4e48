"""Whether to trust a run, from label-free scores alone. docs/results.md has its record."""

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


SIGNALS = (
    Signal(
        "Agreement",
        "the trained head and the clustering give an image the same label",
        lambda metrics: metrics["agreement"],
        0.85,
        0.7,
        "the head and the clustering disagree on many images",
        "Try the `dinov2` preset, more `rounds`, or a lower `align.lr`.",
    ),
    Signal(
        "Stable labels",
        "pseudo-labels that stayed the same through the last round",
        lambda metrics: 1 - metrics.get("churn", 0),
        0.92,
        0.8,
        "the pseudo-labels had not settled",
        "Try more `rounds`, or a lower `align.lr`.",
    ),
    Signal(
        "Classes in use",
        "how evenly the predictions spread over the classes, beside the source's labels",
        lambda metrics: min(1, metrics["evenness"] / metrics["source_evenness"]),
        0.55,
        0.2,
        "the predictions fall into few classes",
        "That is right if the target really holds few classes: look at the typical images.",
    ),
    Signal(
        "Source accuracy",
        "accuracy on the labelled images after adaptation",
        lambda metrics: metrics["source_accuracy"],
        0.8,
        0.6,
        "the model is weak even on the labelled images",
        "Try a stronger `backbone`, and look for wrong labels in the source.",
    ),
    Signal(
        "Source accuracy kept",
        "the same, as a share of what it was before adaptation",
        lambda metrics: min(
            1, metrics["source_accuracy"] / max(metrics["first_source_accuracy"], 1e-9)
        ),
        0.9,
        0.8,
        "training damaged what the model knew of the source",
        "Lower `align.lr` or `align.gamma`.",
    ),
    Signal(
        "Confidence",
        "the mean top probability on the target, before the head's final refit sharpens it",
        lambda metrics: metrics["confidence"],
        0.5,
        0.3,
        "the head is unsure of the target",
        "Try more `align.steps`, or a stronger `backbone`.",
    ),
    Signal(
        "Support from the source",
        "final pseudo-labels that the head already gave before adaptation",
        lambda metrics: metrics["first_agreement"],
        0.6,
        0.3,
        "most labels rest on the clustering alone, so whole classes may be swapped",
        "Look at each class's typical images, and try a stronger `backbone`.",
    ),
)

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
        value = signal.value(metrics)
        level: Level = "good"
        if value < signal.doubtful_below:
            level = "bad" if value < signal.bad_below else "doubtful"
        readings.append(Reading(signal, value, level))
    return Verdict(min(reading.level for reading in readings), readings)  # bad < doubtful < good
