"""Features of a whole domain, and a domain's own batch-norm statistics."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from induda.console import progress
from induda.device import inference_batch
from induda.errors import IndudaError
from induda.models.classifier import Classifier
from induda.models.domains import FineTuning
from induda.models.layers import batch_norms
from induda.storage.rows import write_rows
from induda.tensor_ops import join_blocks
from induda.training.feed import Feed, as_rows, from_rows

MAX_TRUNK_BYTES = 4 * 2**30  # for one domain; a larger trunk is computed again in each round
STATISTICS_IMAGES = 768


class Embedded(NamedTuple):
    """Of a whole domain, in float16 and on the model's device."""

    features: Tensor  # averaged with the mirror image's, with `flip`
    one_view: Tensor  # as prediction computes them
    frozen_view: Tensor | None


@torch.no_grad()
def embed(
    model: Classifier,
    feed: Feed,
    tuning: FineTuning,
    what: str,
    frozen_view: bool = False,
    store_trunk: Path | None = None,
) -> Embedded:
    fast = model.for_inference()
    blocks = tuning.trunk_blocks
    size = inference_batch(model.device, model.config.preprocessing.crop)

    def outputs(activations: Tensor) -> Sequence[Tensor]:
        if frozen_view:
            return fast.with_frozen_view(activations, blocks)
        return [fast.after_trunk(activations, blocks)]

    with ExitStack() as stack:
        append = None
        if store_trunk and blocks and _trunk_bytes(fast, feed, blocks) <= MAX_TRUNK_BYTES:
            append = stack.enter_context(write_rows(store_trunk, "trunk"))
        advance = stack.enter_context(progress(f"Embedding {what}", len(feed)))

        def embed_batch(batch: Tensor) -> list[Tensor]:
            trunk = (
                fast.trunk(fast.centre(batch), blocks) if feed.holds_images else from_rows(batch)
            )
            if append:
                append(as_rows(trunk))
            found = outputs(trunk)
            if tuning.flip:
                mirrored = outputs(fast.trunk(fast.centre(batch).flip(3), blocks))
                found = [*((a + b) / 2 for a, b in zip(found, mirrored, strict=True)), found[0]]
            advance(len(batch))
            return [part.half() for part in found]

        results = join_blocks(map(embed_batch, feed.in_order(size)), len(feed))
    if not all(torch.stack(result.aminmax()).isfinite().all() for result in results):
        raise IndudaError(
            f"the features of {what} are not finite. Lower `align.lr`, or check the weights."
        )
    return Embedded(
        results[0], results[-1 if tuning.flip else 0], results[1] if frozen_view else None
    )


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


def _trunk_bytes(model: Classifier, feed: Feed, blocks: int) -> int:
    one = model.trunk(model.centre(next(feed.batches([torch.zeros(1, dtype=torch.long)]))), blocks)
    return len(feed) * as_rows(one).nbytes
