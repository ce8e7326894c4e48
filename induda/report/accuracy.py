"""What the scored labels say, in the words of the terminal and the report."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from induda import layout

CHANCE = 0.05  # a p-value from which a difference may be chance
MOST_RECALLS = 8

Metrics = Mapping[str, Any]


def source_only_advice(metrics: Metrics, project: Path | None = Path()) -> str | None:
    """Where source only scored better. Without a `project`, the advice is for Python."""
    if metrics.get("source_only_accuracy", 0) <= metrics.get("accuracy", 0):
        return None
    way = 'adapt with `overrides={"rounds": 0}`'
    if project:
        way = f"give {project / layout.BASELINE} to `induda predict` or `induda export`"
    doubt = "" if metrics["gain_p_value"] < CHANCE else ", though that may be chance"
    return (
        f"Source only is better on the scored images: {metrics['source_only_accuracy']:.1%} "
        f"against {metrics['accuracy']:.1%}{doubt}. To use it, {way}. Its labels are the "
        "predictions' `source_only_label`."
    )


def accuracy_lines(metrics: Metrics) -> list[str]:
    lines = []
    if "accuracy" in metrics:
        p = metrics["gain_p_value"]
        lines.append(
            f"Accuracy on {metrics['scored_images']} labelled images: {metrics['accuracy']:.1%} "
            f"(95% interval {metrics['accuracy_low']:.1%} to {metrics['accuracy_high']:.1%}), "
            f"from {metrics['source_only_accuracy']:.1%} source only."
        )
        if metrics["accuracy"] != metrics["source_only_accuracy"]:
            lines.append(
                f"That difference {'is more than' if p < CHANCE else 'may be'} chance "
                f"(paired test, {'p < 0.001' if p < 0.001 else f'p = {p:.3f}'})."
            )
        if not metrics["random_sample"]:
            lines.append(
                "These labels may not be a random sample, so the target's accuracy may lie outside "
                "that interval. The review's audit images, all of them, give one."
            )
    if count := metrics.get("no_class_images"):
        lines.append(f"Audit images of no class, which accuracy leaves out: {count}.")
    if count := metrics["taught_images"]:
        lines.append(f"Taught images, which are never scored: {count}.")
    return lines


def recall_line(metrics: Metrics) -> str:
    rows = sorted(metrics["recall_by_class"], key=lambda row: row["recall"])
    listed = (f"{r['class']} {r['recall']:.0%} of {r['images']}" for r in rows[:MOST_RECALLS])
    title = "Recall by class" if len(rows) <= MOST_RECALLS else "Lowest recalls"
    return f"{title}: {', '.join(listed)}."
