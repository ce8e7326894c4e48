"""Round 0 for the target: its batch norm, its first features, and the source-only predictions."""

from induda import layout
from induda.device import start_stage
from induda.models.classifier import Classifier
from induda.models.domains import TwoDomainModel
from induda.models.heads import stored_logits
from induda.params import RunConfig
from induda.stages._run import leave_blank, run
from induda.storage.tensors import write_tensors
from induda.training.embedding import embed, estimate_batch_norm
from induda.training.feed import Feed
from induda.training.rounds import Features, History
from induda.training.start import embed_untouched


def embed_target(params: RunConfig) -> str:
    device = start_stage(params.seed, "embed")
    feed = Feed(layout.images("target"), device)
    domains, _ = TwoDomainModel.load(layout.BASELINE, layout.PRETRAIN / layout.CHECKPOINT, device)
    setup = domains.setup
    baseline = (
        Classifier.load(layout.BASELINE, device) if domains.own_batch_norm else domains.target
    )

    features, one_view, _ = embed_untouched(baseline, feed, setup, "the target", layout.EMBED)
    logits = stored_logits(baseline.head, one_view)
    write_tensors(layout.EMBED / layout.SOURCE_ONLY, {"logits": logits})

    if domains.own_batch_norm:
        domains.target.load_state_dict(domains.source.state_dict())
        estimate_batch_norm(domains.target, feed)
        features, one_view, _ = embed(
            domains.target, feed, setup, "the target with its own batch norm"
        )
    stored = Features.load(layout.PRETRAIN, device)._replace(
        target=features, target_one_view=one_view
    )
    history = History.of(domains.source.head, stored)
    domains.save(layout.align(0) / layout.CHECKPOINT)
    stored.save(layout.align(0))
    history.save(layout.align(0))
    leave_blank(layout.labels(0))
    leave_blank(layout.flow(0))
    return f"{len(feed)} target images, mean confidence {history.confidence.item():.2f}"


if __name__ == "__main__":
    run("embed", embed_target)
