"""Joining a run's findings with the target's paths, and scoring them where it has labels."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import pyarrow as pa

from induda.data.classes import match_target
from induda.data.entries import Entry
from induda.review.choice import is_random_sample
from induda.review.labels import AUDIT, Label, taught_of
from induda.storage.tables import read_table, write_table

THRESHOLDS = (0.0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)  # of `confidence`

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
    findings: Findings,
    source: Sequence[Entry],
    target: Sequence[Entry],
    labels: Sequence[Label],
    seed: int,
) -> tuple[pa.Table, dict[str, Any], Plots]:
    """The predictions, the metrics and the plots. Scored labels enter here alone."""
    rows, plots, taught = findings.rows, findings.plots, taught_of(labels)
    is_taught = [entry.hash in taught for entry in target]
    untaught = [row for row in range(len(target)) if not is_taught[row]]
    own = match_target(target, source, findings.classes)
    audit = {label.path: label.name for label in labels if label.purpose == AUDIT}
    # None stands for "none of these"
    truth = {
        row: audit.get(target[row].path, own[row])
        for row in untaught
        if own[row] or target[row].path in audit
    }
    known = [row for row, name in truth.items() if name]
    found = {name: rows[name].to_pylist() for name in rows.column_names}
    metrics = findings.metrics | {
        "taught_images": sum(is_taught),
        "no_class_images": len(truth) - len(known),
    }
    plots = plots | {
        "thresholds": [_accepted(level, found, untaught, truth) for level in THRESHOLDS]
    }
    if known:

        def scored(column: str) -> tuple[list[str], list[str | None]]:
            return [found[column][row] for row in known], [truth[row] for row in known]

        sample, population = ({target[row].hash for row in some} for some in (truth, untaught))
        metrics = {
            **_scores(scored("source_only_label")[0], *scored("label")),
            "random_sample": is_random_sample(sample, population, seed),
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
            "true_label": pa.array(map(truth.get, range(len(target))), pa.string()),
            "taught": is_taught,
            "row": range(len(target)),
        }
    )
    return predictions.sort_by("path"), metrics, plots


def _scores(before: list[str], after: list[str], truth: list[str | None]) -> dict[str, Any]:
    """Clopper and Pearson's interval, and McNemar's exact test of `after` against `before`."""
    from scipy.stats import binomtest  # slow to import

    hits = [(old == true, new == true) for old, new, true in zip(before, after, truth, strict=True)]
    gained, lost = hits.count((False, True)), hits.count((True, False))
    interval = binomtest(sum(new for _, new in hits), len(hits)).proportion_ci()
    by_class = defaultdict(list)
    for name, hit in zip(truth, hits, strict=True):
        by_class[str(name)].append(hit)
    return {
        "accuracy": _accuracy(after, truth),
        "accuracy_low": float(interval.low),
        "accuracy_high": float(interval.high),
        "mean_class_accuracy": mean_class_accuracy(after, truth),
        "source_only_accuracy": _accuracy(before, truth),
        "source_only_mean_class_accuracy": mean_class_accuracy(before, truth),
        "gain_p_value": float(binomtest(gained, gained + lost).pvalue) if gained + lost else 1.0,
        "scored_images": len(hits),
        # A list, which DVC keeps out of its tables of metrics
        "recall_by_class": [
            {
                "class": name,
                "images": len(own),
                "recall": fmean(new for _, new in own),
                "source_only_recall": fmean(old for old, _ in own),
            }
            for name, own in sorted(by_class.items())
        ],
    }


def _accepted(
    threshold: float, found: dict[str, list[Any]], rows: list[int], truth: dict[int, str | None]
) -> dict[str, Any]:
    """An accepted image of no class counts as wrong."""
    accepted = [row for row in rows if found["confidence"][row] >= threshold]
    right = [found["label"][row] == truth[row] for row in accepted if row in truth]
    return {
        "threshold": threshold,
        "accepted": len(accepted),
        "labelled": len(right),
        "right": sum(right),
    }


def mean_class_accuracy(predictions: Sequence[Any], truth: Sequence[Any]) -> float:
    """The mean of the accuracies of the classes that occur in `truth`."""
    right = Counter(true for found, true in zip(predictions, truth, strict=True) if found == true)
    return fmean(right[name] / size for name, size in Counter(truth).items())


def _accuracy(predictions: Sequence[Any], truth: Sequence[Any]) -> float:
    return fmean(found == true for found, true in zip(predictions, truth, strict=True))
