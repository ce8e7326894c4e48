"""Round 0 for the target: its batch norm, its first features, and the source-only predictions."""

from induda import layout
from induda.device import pick_device
from induda.models.classifier import Classifier
from induda.models.domains import TwoDomainModel
from induda.params import RunConfig
from induda.stages import _stored as stored
from induda.stages._run import leave_blank, run
from induda.storage.tensors import write_tensors
from induda.training.start import Pretrained, embed_target
from induda.training.state import Features


def stage(config: RunConfig) -> str:
    device = pick_device()
    model, _ = TwoDomainModel.load(layout.BASELINE, layout.PRETRAIN, device)
    baseline = Classifier.load(layout.BASELINE, device) if model.own_batch_norm else model.source
    features = Features.load(layout.PRETRAIN, device)
    start = Pretrained(baseline, model, features, stored.source_views())

    state, frozen = embed_target(start, stored.TARGET, config)

    state.save(layout.align(0))
    write_tensors(layout.EMBED / layout.VIEWS, frozen.target_views)
    source_only = {"logits": frozen.source_only, "features": frozen.source_only_features}
    write_tensors(layout.EMBED / layout.SOURCE_ONLY, source_only)
    leave_blank(layout.labels(0))
    leave_blank(layout.flow(0))
    confidence = state.history.confidence.item()
    return f"{len(state.features.target)} target images, mean confidence {confidence:.2f}"


if __name__ == "__main__":
    run("embed", stage)
