"""Fit the source model, and the source-only baseline. It depends on the source alone."""

import torch

from induda import layout
from induda.data.manifest import read_source_labels
from induda.device import start_stage
from induda.models.domains import FineTuning, TwoDomainModel
from induda.params import DIGITS_CNN, RunConfig
from induda.stages._run import run
from induda.training.embedding import embed, estimate_batch_norm
from induda.training.feed import Feed
from induda.training.rounds import Features, History
from induda.training.scratch import train_from_scratch
from induda.training.start import embed_untouched, fit_head, pretrained_classifier, rescale


def pretrain(params: RunConfig) -> str:
    device = start_stage(params.seed, "pretrain")
    numbers, classes = read_source_labels(layout.index("source"))
    labels = torch.tensor(numbers, device=device)
    feed = Feed(layout.images("source"), device)
    model = pretrained_classifier(
        params.backbone, params.weights, classes, params.stored_size, params.input_size, device
    )
    setup = FineTuning.settle(params.model, model)

    from_scratch = params.backbone == DIGITS_CNN
    if from_scratch:
        train_from_scratch(model, feed, labels, params.pretrain.steps, setup.flip)
    features = embed_untouched(model, feed, setup, "the source", layout.PRETRAIN).features
    features = rescale(model, features)
    if not from_scratch:
        fit_head(model, features, labels)
    model.save(layout.BASELINE)

    domains = TwoDomainModel(model, setup)
    if domains.own_batch_norm and not from_scratch:
        estimate_batch_norm(model, feed)
        features = embed(model, feed, setup, "the source with its own batch norm").features
        fit_head(model, features, labels)
    domains.save(layout.PRETRAIN / layout.CHECKPOINT)
    stored = Features(features, labels, target=features[:0], target_one_view=features[:0])
    stored.save(layout.PRETRAIN)
    return f"{History.of(model.head, stored).source_accuracy.item():.1%} right on the source"


if __name__ == "__main__":
    run("pretrain", pretrain)
