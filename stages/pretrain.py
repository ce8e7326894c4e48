"""Fit the source model, and the source-only baseline. It depends on the source alone."""

from induda import layout
from induda.data.manifest import read_source_labels
from induda.params import RunConfig
from induda.stages import _stored as stored
from induda.stages._run import run
from induda.storage.tensors import write_tensors
from induda.training.start import pretrain
from induda.training.state import History


def stage(config: RunConfig) -> str:
    start = pretrain(stored.SOURCE, *read_source_labels(layout.index("source")), config)
    start.baseline.save(layout.BASELINE)
    start.model.save(layout.PRETRAIN)
    start.features.save(layout.PRETRAIN)
    write_tensors(layout.PRETRAIN / layout.VIEWS, start.views)
    accuracy = History.of(start.model.source.head, start.features).source_accuracy
    return f"{accuracy.item():.1%} right on the source"


if __name__ == "__main__":
    run("pretrain", stage)
