"""Features of a whole domain, and a domain's own batch-norm statistics."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from induda.console import progress
from induda.device import inference_batch
from induda.errors import IndudaError
from induda.models.classifier import Classifier
from induda.models.domains import FineTuning
from induda.models.layers import batch_norms
from induda.models.traits import OWN_MODULE, traits_of
from induda.storage.remembered import Remembered, key_of
from induda.storage.rows import write_rows
from induda.tensor_ops import join_blocks
from induda.training.feed import Feed, as_rows, from_rows

MAX_TRUNK_BYTES = 4 * 2**30  # for one domain; a larger trunk is computed again in each round
MOST_REMEMBERED = 8192  # numbers an image. A trunk of maps has far more
STATISTICS_IMAGES = 768

PerImage = Callable[[Tensor], list[Tensor]]  # of a batch, each with a row an image


class Embedded(NamedTuple):
    """Of a whole domain, in float16 and on the model's device."""

    features: Tensor  # averaged with the mirror image's, with `flip`
    one_view: Tensor  # as prediction computes them


@torch.no_grad()
def embed(model: Classifier, feed: Feed, tuning: FineTuning, what: str) -> Embedded:
    fast, blocks = model.for_inference(), tuning.trunk_blocks

    def outputs(batch: Tensor) -> list[Tensor]:
        if not feed.holds_images:
            return [fast.after_trunk(from_rows(batch), blocks)] * 2
        pixels = fast.centre(batch)
        found = fast.features(pixels)
        return [(found + fast.features(pixels.flip(3))) / 2 if tuning.flip else found, found]

    return Embedded(*_of_all(outputs, model, feed, what))


@torch.no_grad()
def first_pass(
    model: Classifier, feed: Feed, tuning: FineTuning, what: str, trunk_file: Path | None = None
) -> tuple[Embedded, Tensor]:
    """Also gives the labeller's frozen view, and stores the trunk where that is worth it."""
    blocks = tuning.trunk_blocks
    # A model that never trains its blocks need not match their exact output later
    fast = model.for_inference(int8=tuning.train_blocks == 0)

    def compute(batch: Tensor) -> list[Tensor]:
        pixels = fast.centre(batch)
        one_view, view, trunk = fast.with_frozen_view(pixels, blocks)
        features = one_view
        if tuning.flip:
            mirrored, mirrored_view, _ = fast.with_frozen_view(pixels.flip(3), blocks)
            features, view = (features + mirrored) / 2, (view + mirrored_view) / 2
        return [features, one_view, view, *([trunk] if blocks else [])]

    probed = compute(_probe(model))
    if len(probed) > 3 and len(feed) * as_rows(probed[3]).nbytes > MAX_TRUNK_BYTES:
        blocks, probed = 0, probed[:3]
    name = model.config.backbone
    is_lasting = traits_of(name).pretrained and name != OWN_MODULE
    is_small = sum(part.numel() for part in probed) <= MOST_REMEMBERED
    find = _remembering(compute, probed, name) if is_lasting and is_small else compute

    with ExitStack() as stack:
        if trunk_file and blocks:
            append = stack.enter_context(write_rows(trunk_file, "trunk"))

        def outputs(batch: Tensor) -> list[Tensor]:
            features, one_view, view, *trunk = find(batch)
            if trunk and trunk_file:
                append(as_rows(trunk[0]))
            return [features * model.scale, one_view * model.scale, view]

        features, one_view, view = _of_all(outputs, model, feed, what)
    return Embedded(features, one_view), view


@torch.no_grad()
def estimate_batch_norm(model: Classifier, feed: Feed) -> None:
    """Replace the running statistics by those of a random sample of `feed`."""
    sample = torch.randperm(len(feed), device=feed.device)[:STATISTICS_IMAGES]
    if len(sample) < 2:
        return
    norms = batch_norms(model)
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.reset_running_stats()
        norm.train().momentum = None  # a plain mean over the batches
    for batch in feed.batches(sample.tensor_split(max(1, len(sample) // 48))):
        model.features(model.centre(batch))
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.eval().momentum = momentum


def _of_all(outputs: PerImage, model: Classifier, feed: Feed, what: str) -> list[Tensor]:
    size = inference_batch(model.device, model.config.preprocessing.crop)
    with progress(f"Embedding {what}", len(feed)) as advance:

        def counted(batch: Tensor) -> list[Tensor]:
            advance(len(batch))
            return [part.half() for part in outputs(batch)]

        results = join_blocks(map(counted, feed.in_order(size)), len(feed))
    if not all(torch.stack(result.aminmax()).isfinite().all() for result in results):
        raise IndudaError(
            f"the features of {what} are not finite. Lower `align.lr`, or check the weights."
        )
    return results


def _probe(model: Classifier) -> Tensor:
    """One fixed image of noise."""
    side = model.config.preprocessing.resize
    noise = np.random.default_rng(0).integers(0, 256, (1, side, side, 3), np.uint8)
    return torch.from_numpy(noise).to(model.device)


def _remembering(compute: PerImage, probed: list[Tensor], name: str) -> PerImage:
    """`compute`, which passes over the images that it has seen in any run.

    It is known by its output for the probe, which changes with its weights, code and arithmetic.
    """

    def as_table(parts: list[Tensor]) -> np.ndarray:
        return torch.cat([part.flatten(1).float() for part in parts], 1).cpu().numpy()

    memory = Remembered(f"{name}-{key_of(as_table(probed)).hex()}")

    def find(batch: Tensor) -> list[Tensor]:
        keys = [key_of(image) for image in batch.cpu().numpy()]
        rows = memory.recall(keys)
        if missing := {key: place for place, key in enumerate(keys) if key not in rows}:
            new = dict(zip(missing, as_table(compute(batch[list(missing.values())])), strict=True))
            memory.keep(new)
            rows |= new
        table = torch.from_numpy(np.stack([rows[key] for key in keys])).to(batch.device)
        parts = table.split([part.numel() for part in probed], 1)
        return [p.unflatten(1, like.shape[1:]) for p, like in zip(parts, probed, strict=True)]

    return find
