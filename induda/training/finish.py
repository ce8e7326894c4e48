"""After the last round: the model to ship, and all that can be said of it without labels."""

from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from induda.labelling import UNTAUGHT
from induda.models.classifier import Classifier
from induda.models.close_calls import CloseCalls
from induda.models.heads import fit_ridge, stored_logits
from induda.params import RunConfig
from induda.report.verdict import judge
from induda.review.taught import teach_count
from induda.scoring import Findings, Plots
from induda.storage.rows import Rows
from induda.tensor_ops import sample_per_class
from induda.training.feed import StoredImages
from induda.training.flow import TrainedFlow
from induda.training.labelling import pseudo_label
from induda.training.probes import probe_flow
from induda.training.state import Features, Frozen, History, PseudoLabels

MOST_REFITTED = 15_000  # images of each domain
RIDGE_PENALTY = 0.1  # times the features' mean variance
TARGET_WEIGHT = 3.0  # of the whole target, beside the whole source


def finish(
    model: Classifier,
    features: Features,
    history: History,
    frozen: Frozen,
    taught: Tensor,
    earlier: PseudoLabels | None,
    flow: TrainedFlow | None,
    masks: Tensor,
    target: StoredImages,
    config: RunConfig,
) -> Findings:
    """Make `model` the one to ship. With no rounds it is the baseline, whose weights stay."""
    final = pseudo_label(features, frozen, taught, earlier, config, config.rounds + 1)
    model.keep_ranges(target.ranges)
    if config.rounds and config.evaluate.refit_head:
        _refit_head(model, features, final.label)
    rough = frozen.source_only
    if config.rounds:
        rough = stored_logits(model.head, features.target_one_view)
    logits = CloseCalls(model).settle(rough, Rows(target.pixels).take)
    confidence, predictions = logits.cpu().softmax(1).max(1)
    source_only = frozen.source_only.argmax(1).cpu() if config.rounds else predictions

    classes = model.config.classes
    # Row r has the labels that the features after round r give
    pseudo_labels = torch.cat([history.pseudo_labels, final.label[None].cpu()])
    on_source = stored_logits(model.head, features.source).argmax(1) == features.source_labels
    plots = _plots(history, pseudo_labels, features.source_labels, predictions, classes)
    first, last = plots["rounds"][0], plots["rounds"][-1]
    metrics: dict[str, Any] = {
        "changed": _share(predictions != source_only),
        # The head as trained: the refitted one agrees with its pseudo-labels by construction
        "agreement": last["agreement"],
        "first_agreement": first["agreement"],
        "confidence": last["confidence"],
        "evenness": _evenness(predictions, len(classes)),
        "source_evenness": _evenness(features.source_labels, len(classes)),
        # The head as shipped: the trained one forgets classes that the target lacks
        "source_accuracy": _share(on_source),
        "first_source_accuracy": first["source_accuracy"],
    }
    if flow:
        metrics |= {"churn": last["churn"]} | probe_flow(flow.flow, features, final.label, masks)
    metrics["verdict"] = judge(metrics).level

    def names(labels: Tensor) -> list[str]:
        return [classes[label] for label in labels.tolist()]

    doubtful = confidence.argsort(stable=True)
    # Twice as many, as the audit may draw some of them
    worth = doubtful[taught.cpu()[doubtful] == UNTAUGHT][: 2 * teach_count(len(classes))]
    ranks = {row: rank for rank, row in enumerate(worth.tolist())}
    columns = {
        "label": names(predictions),
        "confidence": confidence.numpy(),
        "source_only_label": names(source_only),
        "pseudo_label": names(final.label),
        "distance": final.distance.cpu().numpy(),
        "teach_rank": pa.array(map(ranks.get, range(len(taught))), pa.int64()),
    }
    for round_, head_labels in enumerate(history.predictions):
        columns[f"round {round_}: head"] = names(head_labels)
        columns[f"round {round_}: pseudo_label"] = names(pseudo_labels[round_])
    return Findings(pa.table(columns), classes, metrics, plots)


def _refit_head(model: Classifier, features: Features, pseudo_labels: Tensor) -> None:
    """Fit the head on the source and the pseudo-labelled target. Training leaves it below them."""
    source = sample_per_class(features.source_labels, MOST_REFITTED)
    target = sample_per_class(pseudo_labels, MOST_REFITTED)
    both = torch.cat([features.source[source], features.target[target]])
    labels = torch.cat([features.source_labels[source], pseudo_labels[target]])
    importance = torch.full((len(labels),), 1 / len(source), device=labels.device)
    importance[len(source) :] = TARGET_WEIGHT / len(target)
    model.set_head(*fit_ridge(both, labels, importance, len(model.config.classes), RIDGE_PENALTY))


def _plots(
    history: History,
    pseudo_labels: Tensor,
    source_labels: Tensor,
    predictions: Tensor,
    classes: list[str],
) -> Plots:
    every = max(1, len(history.losses) // 500)
    shares = (_shares(labels, len(classes)).tolist() for labels in (source_labels, predictions))
    return {
        "rounds": [
            {
                "round": round_,
                "agreement": _share(history.predictions[round_] == labels),
                "churn": _share(labels != pseudo_labels[max(0, round_ - 1)]),
                "confidence": float(history.confidence[round_]),
                "source_accuracy": float(history.source_accuracy[round_]),
            }
            for round_, labels in enumerate(pseudo_labels)
        ],
        "losses": [
            {"step": step * every + 1, "source": source, "target": target, "align": align}
            for step, (source, target, align) in enumerate(history.losses[::every].tolist())
        ],
        "classes": [
            {"class": name, "source_share": in_source, "target_share": in_target}
            for name, in_source, in_target in zip(classes, *shares, strict=True)
        ],
    }


def _share(true: Tensor) -> float:
    return float(true.double().mean())


def _shares(labels: Tensor, classes: int) -> Tensor:
    return labels.cpu().bincount(minlength=classes) / len(labels)


def _evenness(labels: Tensor, classes: int) -> float:
    """The effective number of classes, as a share of all: 1 if equal, 1/3 if only a third occur."""
    shares = _shares(labels, classes)
    return float((shares**-shares).prod()) / classes
