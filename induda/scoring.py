"""Joining a run's findings with the target's paths, and scoring them where it has labels."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import pyarrow as pa

from induda.data.classes import match_target
from induda.data.entries import Entry
from induda.storage.tables import read_table, write_table

Plots = dict[str, list[dict[str, Any]]]


class Findings(NamedTuple):
    """All that a run says of its model without the target's labels."""

    rows: pa.Table  # one a stored image. Columns named `round N: ...` are only for the plots
    classes: list[str]
    metrics: dict[str, Any]
    plots: Plots

    @classmethod
    def load(cls, path: Path) -> "Findings":
        rows, info = read_table(path)
        return cls(rows, *(info[name] for name in cls._fields[1:]))

    def save(self, path: Path) -> None:
        write_table(path, self.rows, {name: getattr(self, name) for name in self._fields[1:]})


def evaluate(
    findings: Findings, source: Sequence[Entry], target: Sequence[Entry]
) -> tuple[pa.Table, dict[str, Any], Plots]:
    """The predictions, the metrics and the plots. The target's labels enter here alone."""
    rows, metrics, plots = findings.rows, findings.metrics, findings.plots
    truth = match_target(target, source, findings.classes)
    if known := [row for row, name in enumerate(truth) if name]:
        found = {name: rows[name].to_pylist() for name in rows.column_names}

        def scored(column: str) -> tuple[list[str], list[str | None]]:
            return [found[column][row] for row in known], [truth[row] for row in known]

        metrics = {
            "accuracy": _accuracy(*scored("label")),
            "mean_class_accuracy": mean_class_accuracy(*scored("label")),
            "source_only_accuracy": _accuracy(*scored("source_only_label")),
            "source_only_mean_class_accuracy": mean_class_accuracy(*scored("source_only_label")),
            "scored_images": len(known),
        } | metrics
        rounds = [
            row
            | {
                f"{labeller}_accuracy": _accuracy(*scored(f"round {row['round']}: {labeller}"))
                for labeller in ("head", "pseudo_label")
            }
            for row in plots["rounds"]
        ]
        plots = plots | {"rounds": rounds}

    predictions = pa.table(
        {
            "path": [entry.path for entry in target],
            **{name: rows[name] for name in rows.column_names if not name.startswith("round ")},
            "true_label": pa.array(truth, pa.string()),
            "row": range(len(target)),
        }
    )
    return predictions.sort_by("path"), metrics, plots


def mean_class_accuracy(predictions: Sequence[Any], truth: Sequence[Any]) -> float:
    """The mean of the accuracies of the classes that occur in `truth`."""
    right = Counter(true for found, true in zip(predictions, truth, strict=True) if found == true)
    return fmean(right[name] / size for name, size in Counter(truth).items())


def _accuracy(predictions: Sequence[Any], truth: Sequence[Any]) -> float:
    return fmean(found == true for found, true in zip(predictions, truth, strict=True))
