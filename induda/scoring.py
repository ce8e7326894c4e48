"""Scoring against the target's labels, where it has any, and the tables behind DVC's plots."""

from typing import Any

import torch
from torch import Tensor

from induda.labelling.class_mix import shares_of
from induda.training.probes import mean_class_accuracy
from induda.training.rounds import History

UNLABELLED = -1


def accuracies(predictions: Tensor, source_only: Tensor, truth: Tensor) -> dict[str, float]:
    """Over the images that have a label. Empty where none has."""
    known = truth != UNLABELLED
    if not known.any():
        return {}
    return {
        "accuracy": _accuracy(predictions, truth),
        "mean_class_accuracy": mean_class_accuracy(predictions[known], truth[known]),
        "source_only_accuracy": _accuracy(source_only, truth),
        "source_only_mean_class_accuracy": mean_class_accuracy(source_only[known], truth[known]),
        "scored_images": int(known.sum()),
    }


def by_round(history: History, final_labels: Tensor, truth: Tensor) -> list[dict[str, Any]]:
    """Each round's head, beside the pseudo-labels that the same features give."""
    labels = torch.cat([history.pseudo_labels, final_labels[None].cpu()])
    rows = []
    for number, predictions in enumerate(history.predictions):
        row = {
            "round": number,
            "agreement": float((predictions == labels[number]).double().mean()),
            "churn": float((labels[number] != labels[max(0, number - 1)]).double().mean()),
            "confidence": float(history.confidence[number]),
            "source_accuracy": float(history.source_accuracy[number]),
        }
        if (truth != UNLABELLED).any():
            row["head_accuracy"] = _accuracy(predictions, truth)
            row["pseudo_label_accuracy"] = _accuracy(labels[number], truth)
        rows.append(row)
    return rows


def by_step(history: History) -> list[dict[str, Any]]:
    every = max(1, len(history.losses) // 500)
    return [
        {"step": step * every + 1, "source": source, "target": target, "align": align}
        for step, (source, target, align) in enumerate(history.losses[::every].tolist())
    ]


def by_class(
    classes: list[str], source_labels: Tensor, predictions: Tensor
) -> list[dict[str, Any]]:
    source, target = (
        shares_of(labels, len(classes)).tolist() for labels in (source_labels, predictions)
    )
    return [
        {"class": name, "source_share": in_source, "target_share": in_target}
        for name, in_source, in_target in zip(classes, source, target, strict=True)
    ]


def _accuracy(predictions: Tensor, truth: Tensor) -> float:
    return float((predictions == truth)[truth != UNLABELLED].double().mean())
