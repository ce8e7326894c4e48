"""`induda.adapt`: from the caller's domains to `adapt_classifier`, and its result."""

import json
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import nn

from induda import layout
from induda.adapt import adapt_classifier
from induda.data.classes import label_source, source_classes
from induda.data.decode import measure
from induda.data.entries import Entry, path_of
from induda.data.manifest import content_hash, with_hashes
from induda.data.pixels import is_blank
from induda.data.ranges import DomainRanges
from induda.data.reader import list_images
from induda.data.survey import Decoded, blank_notes, content_notes, decode_all, survey
from induda.device import pick_device
from induda.errors import InputError
from induda.in_memory import one_by_one, pixels_of
from induda.models.classifier import CONFIG_FILE, WEIGHTS_FILE, read_config
from induda.models.traits import OWN_MODULE
from induda.models.weights import weights_file
from induda.params import RunConfig
from induda.plugins import own_pieces, piece
from induda.predictor import Predictor
from induda.project.settings import ParamsFile, apply_recipe
from induda.report.accuracy import source_only_advice
from induda.review.choice import review_table
from induda.review.labels import taught_of
from induda.review.page import render
from induda.review.reading import read_labels
from induda.review.sheet import write_sheet
from induda.review.taught import taught_numbers
from induda.scoring import evaluate
from induda.storage.files import write_json, write_text
from induda.storage.rows import Rows, write_images
from induda.storage.tables import write_table
from induda.threads import in_threads
from induda.training.feed import StoredImages


@dataclass(frozen=True)
class Adapted:
    model: Predictor
    predictions: pa.Table = field(repr=False)
    metrics: dict[str, Any]
    review: pa.Table = field(repr=False)
    _review_page: str = field(repr=False)
    _labels_file: Path | None = field(repr=False)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a model folder for `induda.load`, with the predictions, metrics and review in it.

        Of a module of your own it holds the weights and no code, so loading needs that module.
        """
        folder = Path(folder).expanduser()
        predictions, metrics = folder / layout.PREDICTIONS.name, folder / layout.METRICS.name
        sheet, page = folder / layout.REVIEW.name, folder / layout.REVIEW_PAGE.name
        if (folder / CONFIG_FILE).exists():
            read_config(folder)  # refuses another program's
        elif taken := next(
            filter(Path.exists, (folder / WEIGHTS_FILE, predictions, metrics, sheet, page)), None
        ):
            raise InputError(f"{taken} exists, and is no part of a saved model. Save elsewhere.")
        self.model.model.save(folder)
        write_table(predictions, self.predictions)
        write_json(metrics, self.metrics)
        write_text(page, self._review_page)
        for note in write_sheet(sheet, self.review, self._labels_file):
            warnings.warn(note, stacklevel=2)


def adapt_in_process(
    source: Any, target: Any, presets: Sequence[str], overrides: Mapping[str, Any], given: Any
) -> Adapted:
    backbone = overrides["backbone"] if isinstance(overrides.get("backbone"), nn.Module) else None
    source_spec, target_spec = (
        os.fspath(domain) if isinstance(domain, str | os.PathLike) else None
        for domain in (source, target)
    )
    if {"source", "target", "labels"} & overrides.keys():
        raise InputError(
            "give the source, the target and the labels as arguments, not in `overrides`."
        )
    values = {**overrides, "source": source_spec or "memory", "target": target_spec or "memory"}
    config = configure(presets, values | ({} if backbone is None else {"backbone": OWN_MODULE}))
    if backbone is None:  # a wrong name is refused before any image is read
        weights_file(config.backbone, config.weights)
    for import_path in own_pieces(overrides).values():
        piece({}, import_path)
    listed_source, listed_target = survey(source_spec, target_spec) if source_spec else ([], [])
    if target_spec and not source_spec:
        listed_target = with_hashes(list_images(target_spec, "target"), target_spec)

    device = pick_device()
    with (
        tempfile.TemporaryDirectory(prefix="induda-") as scratch,
        torch.random.fork_rng(range(torch.cuda.device_count()) if device.type == "cuda" else []),
        torch.inference_mode(False),
        torch.autocast(device.type, enabled=False),
    ):
        sizes = config.stored_sizes
        source_images, source = store_domain(source, listed_source, "source", sizes, Path(scratch))
        classes = source_classes(source, config.source)
        target_images, target = store_domain(target, listed_target, "target", sizes, Path(scratch))
        for note in content_notes(source, target, classes):
            warnings.warn(note, stacklevel=3)
        numbers = {name: number for number, name in enumerate(classes)}
        labels = [numbers[entry.label] for entry in source]
        reviewed = [] if given is None else read_labels(given, source, target)
        hashes = (entry.hash for entry in target)
        taught = torch.tensor(taught_numbers(taught_of(reviewed), hashes, classes))
        model, findings = adapt_classifier(
            source_images, labels, classes, target_images, taught, config, backbone
        )
        model.zero_grad()
        predictor = Predictor(model)
        predictions, metrics, _ = evaluate(findings, source, target, reviewed, config.seed)
        review = review_table(predictions, target, reviewed, len(classes), config.seed)
        pixels = Rows(source_images.pixels), Rows(target_images.pixels)
        page = render(review, classes, (source, pixels[0]), (target, pixels[1]))
    if advice := source_only_advice(metrics, project=None):
        warnings.warn(advice, stacklevel=3)
    if not target_spec:
        positions = predictions["path"].cast(pa.int64())
        predictions = predictions.take(positions.to_numpy().argsort())
    file = path_of(os.fspath(given)).absolute() if isinstance(given, str | os.PathLike) else None
    return Adapted(predictor, predictions, metrics, review, page, file)


def configure(presets: Sequence[str], values: Mapping[str, Any]) -> RunConfig:
    def plain(value: Any) -> Any:  # NumPy's numbers, and paths
        return value.tolist() if hasattr(value, "tolist") else str(value)

    settings, values = ParamsFile(), json.loads(json.dumps(values, default=plain))
    apply_recipe(settings, [presets] if isinstance(presets, str) else presets, values)
    settings.update(values)
    return settings.finish()


def store_domain(
    domain: Any, listed: list[Entry], role: str, sizes: list[int], folder: Path
) -> tuple[StoredImages, list[Entry]]:
    """A domain's pixels on disk, in order of content hash, and its entries in that order."""
    stored = StoredImages(*(folder / f"{role}-{part}" for part in StoredImages._fields))
    info: dict[str, Any] = {}
    with write_images(stored.pixels, stored.second, info) as keep:
        if listed:
            decoded = decode_all(listed, os.fspath(domain), role, sizes, keep)
        else:
            files = folder / "unsorted", folder / "unsorted-second"
            with write_images(*files) as keep_unsorted:
                decoded = _decode_in_memory(domain, role, sizes, keep_unsorted)
            unsorted = [Rows(file) for file in files[: len(sizes)]]
            for entry in decoded.entries:
                keep([rows.take([int(entry.path)])[0] for rows in unsorted])
            for file in files:
                file.unlink()
        info["ranges"] = decoded.ranges
    for note in decoded.notes:
        warnings.warn(note, stacklevel=4)
    return stored, decoded.entries


def _decode_in_memory(
    domain: Any, role: str, sizes: list[int], keep: Callable[[list[np.ndarray]], object]
) -> Decoded:
    """Keeps the pixels in the order given. Each entry's `path` is its position there."""
    images, labels = domain, None
    if isinstance(domain, tuple) and len(domain) == 2:
        images, labels = domain[0], None if domain[1] is None else list(domain[1])
    images = list(images) if isinstance(images, Iterator) else images  # it may be read twice
    ranges = DomainRanges(lambda: (measure(image) for image, _ in one_by_one(images)))
    hashes, paired, blank = [], [], []
    decoded = in_threads(
        lambda x: ([pixels_of(x[0], size, ranges) for size in sizes], x[1]), one_by_one(images)
    )
    for position, (pixels, label) in enumerate(decoded):
        keep(pixels)
        hashes.append(content_hash(pixels[0].tobytes()))
        paired.append(label)
        blank += [str(position)] * is_blank(pixels[0])
    labels = paired if labels is None else labels
    if not hashes or len(labels) != len(hashes):
        raise InputError(f"the {role} has {len(hashes)} images and {len(labels)} labels.")

    while hasattr(images, "dataset"):  # a Subset or a DataLoader
        images = images.dataset
    names = dict(enumerate(getattr(images, "classes", ())))
    entries = [
        _entry(str(position), label, names)._replace(hash=hashes[position])
        for position, label in enumerate(labels)
    ]
    if role == "source":
        if unlabelled := next((entry for entry in entries if not entry.label), None):
            raise InputError(
                f"the source's image {unlabelled.path} has no label. Give `(images, labels)`, or "
                "a data set of (image, label) pairs."
            )
        entries = label_source(entries, "in memory")
    elif names:  # it numbers its own classes, which need not be the source's
        entries = [entry._replace(number=None) for entry in entries]
    entries.sort(key=lambda entry: (entry.hash, entry.label or ""))
    return Decoded(entries, dict(ranges), blank_notes(blank, len(blank), len(entries), role))


def _entry(path: str, label: Any, names: Mapping[int, Any]) -> Entry:
    label = label.tolist() if hasattr(label, "tolist") else label
    if isinstance(label, list) and len(label) == 1:  # labels in a column
        label = label[0]
    if label is None or label != label:  # NaN
        return Entry(path)
    if isinstance(label, str | bool):
        return Entry(path, label=str(label) or None)
    if not isinstance(label, int | float) or label % 1:
        raise InputError(f"a label is a name or a whole number, not {label!r}.")
    return Entry(path, label=str(names.get(int(label), int(label))), number=str(int(label)))
