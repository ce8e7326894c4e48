"""Choosing what the report shows, and filling in `page.html`."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from induda.models.classifier import Classifier
from induda.models.familiarity import UNFAMILIAR
from induda.report.accuracy import accuracy_lines, source_only_advice
from induda.report.embedding import embedding
from induda.report.html import fill, thumbnail
from induda.report.pictures import grad_cam, mask_picture
from induda.report.verdict import judge
from induda.storage.rows import Rows
from induda.training.state import Features

TYPICAL_IMAGES = 5
ATYPICAL_IMAGES = 3
MOST_CLASSES_PICTURED = 120
GALLERY_IMAGES = 16
GRAD_CAM_IMAGES = 6

Prediction = dict[str, Any]  # a row of predictions.parquet


class Run(NamedTuple):
    source: str
    target: str
    notes: list[str]
    metrics: dict[str, Any]
    rounds: list[dict[str, float]]
    shares: list[dict[str, Any]]
    thresholds: list[dict[str, Any]]
    predictions: list[Prediction]
    images: Rows
    masks: Tensor
    models: tuple[Classifier, Classifier]  # before and after
    features: tuple[Features, Features]


def render(run: Run) -> str:
    classes = run.models[1].config.classes
    numbers = {name: number for number, name in enumerate(classes)}
    rows = sorted(run.predictions, key=lambda row: row["row"])
    confusion = Counter(
        (numbers[r["true_label"]], numbers[r["label"]]) for r in rows if r["true_label"]
    )
    embeddings = [
        embedding(
            f.source, f.source_labels, f.target, torch.tensor([numbers[r[key]] for r in rows])
        )
        for f, key in zip(run.features, ("source_only_label", "label"), strict=True)
    ]
    explained = _worth_explaining(rows)
    images = torch.from_numpy(run.images.take(row["row"] for row in explained))

    return fill(
        Path(__file__).with_suffix(".html"),
        picture=lambda row: thumbnail(run.images.take([row["row"]])[0]),
        advice=source_only_advice(run.metrics),
        accuracy_lines=accuracy_lines(run.metrics),
        run=run,
        verdict=judge(run.metrics),
        backbone=run.models[1].config.backbone,
        classes=classes,
        class_rows=_class_rows(run, rows),
        doubtful=_doubtful(rows),
        unfamiliar=sorted(
            (r for r in rows if r.get("unfamiliar", 0) >= UNFAMILIAR),
            key=lambda r: -r["unfamiliar"],
        ),
        gallery=GALLERY_IMAGES,
        embeddings=embeddings,
        masks=mask_picture(run.masks),
        explained=list(zip(explained, *(grad_cam(m, images) for m in run.models), strict=False)),
        confusion=confusion,
    )


def _doubtful(rows: list[Prediction]) -> list[Prediction]:
    """Neither confident nor backed by the clustering."""
    ranked = sorted(rows, key=lambda r: r["confidence"] - 0.5 * (r["label"] != r["pseudo_label"]))
    return ranked[:GALLERY_IMAGES]


def _worth_explaining(rows: list[Prediction]) -> list[Prediction]:
    """One image a class: first those whose label adaptation changed, and of them the surest."""
    best: dict[str, Prediction] = {}
    for row in sorted(rows, key=lambda r: (r["label"] == r["source_only_label"], -r["confidence"])):
        best.setdefault(row["label"], row)
    return list(best.values())[:GRAD_CAM_IMAGES]


def _class_rows(run: Run, rows: list[Prediction]) -> list[dict[str, Any]]:
    predicted = defaultdict(list)
    for row in sorted(rows, key=lambda r: (r["label"] != r["pseudo_label"], r["distance"])):
        predicted[row["label"]].append(row)
    pictured = sorted(predicted, key=lambda name: -len(predicted[name]))[:MOST_CLASSES_PICTURED]
    recalls = {row["class"]: row for row in run.metrics.get("recall_by_class", [])}
    return [
        share
        | {
            "typical": typical,
            "atypical": images[len(typical) :][-ATYPICAL_IMAGES:],
            "scored": recalls.get(share["class"]),
        }
        for share in run.shares
        for images in [predicted[share["class"]] if share["class"] in pictured else []]
        for typical in [images[: min(TYPICAL_IMAGES, (len(images) + 1) // 2)]]
    ]
