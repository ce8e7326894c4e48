"""Fit and write the model to ship. Of the target's paths and labels it sees only the taught."""

from induda import layout
from induda.device import pick_device
from induda.models.classifier import Classifier
from induda.models.domains import TwoDomainModel
from induda.params import RunConfig
from induda.stages import _stored as stored
from induda.stages._run import run
from induda.training.finish import finish
from induda.training.flow import TrainedFlow
from induda.training.state import Features, History


def stage(config: RunConfig) -> str:
    device, last = pick_device(), layout.align(config.rounds)
    features, history = Features.load(last, device), History.load(last)
    if config.rounds:
        model = TwoDomainModel.load(layout.BASELINE, last, device)[0].target
        labels = stored.labels(config.rounds)
        flow = TrainedFlow.load(layout.flow(config.rounds), config.flow, device)
    else:
        model, labels, flow = Classifier.load(layout.BASELINE, device), None, None
    frozen, taught, masks = stored.frozen(), stored.taught(), stored.masks()

    findings = finish(
        model, features, history, frozen, taught, labels, flow, masks, stored.TARGET, config
    )

    model.save(layout.MODEL)
    findings.save(layout.FINDINGS)
    return f"{findings.metrics['changed']:.1%} of the labels differ from source only"


if __name__ == "__main__":
    run("finish", stage)
