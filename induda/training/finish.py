"""After the last round: the model to ship, and all that can be said of it without labels."""

from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from induda.labelling.graph import purity
from induda.labelling.head import fit_head
from induda.labelling.teaching import worth_teaching
from induda.labelling.unfamiliar import fit_familiarity
from induda.models.classifier import Classifier
from induda.models.close_calls import CloseCalls
from induda.models.familiarity import UNFAMILIAR
from induda.models.heads import feature_scale, fit_logistic, stored_logits
from induda.params import RunConfig
from induda.report.verdict import judge
from induda.review.taught import teach_count
from induda.scoring import Findings, Plots
from induda.storage.rows import Rows
from induda.tensor_ops import shares_of
from induda.training.feed import StoredImages
from induda.training.flow import TrainedFlow
from induda.training.labelling import pseudo_label
from induda.training.probes import probe_flow
from induda.training.state import (
    SECOND,
    VIEW,
    Features,
    Frozen,
    History,
    PseudoLabels,
    labeller_views,
)

CALLS_THAT_MEASURE_INT8 = 8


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
    taught, classes = taught.to(model.device), model.config.classes
    source = features.source, features.source_labels
    seen = features.target_one_view if config.rounds else frozen.source_only_features
    if config.rounds and config.evaluate.refit_head:  # training leaves it below the pseudo-labels
        model.set_head(*fit_head(*source, features.target, final.label, final.support))
    familiarity = fit_familiarity(*source, seen, taught)
    unfamiliar = familiarity.of_stored(seen)
    model.keep_familiarity(familiarity, _share(unfamiliar >= UNFAMILIAR))
    rough = stored_logits(model.head, seen)
    logits = CloseCalls(model).settle(rough, Rows(target.pixels).take, CALLS_THAT_MEASURE_INT8)
    confidence, predictions = logits.cpu().softmax(1).max(1)
    source_only = frozen.source_only.argmax(1).cpu() if config.rounds else predictions

    # Row r has the labels that the features after round r give
    pseudo_labels = torch.cat([history.pseudo_labels, final.label[None].cpu()])
    on_source = stored_logits(model.head, features.source).argmax(1) == features.source_labels
    plots = _plots(history, pseudo_labels, features.source_labels, predictions, classes)
    first, last = plots["rounds"][0], plots["rounds"][-1]
    metrics: dict[str, Any] = {
        "changed": _share(predictions != source_only),
        "support": float(final.support[final.support > 0].mean().nan_to_num()),
        "source_purity": purity(frozen.source_views[VIEW], features.source_labels),
        "follows_labeller": _share(predictions == final.label.cpu()),
        "largest_class": float(shares_of(predictions, len(classes)).max()),
        "unfamiliar": model.config.unfamiliar_share,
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
    if SECOND in frozen.source_views:
        metrics["second_changed"] = _share(predictions != _second_baseline(frozen, features).cpu())
    metrics["verdict"] = judge(metrics).level

    def names(labels: Tensor) -> list[str]:
        return [classes[label] for label in labels.tolist()]

    # Twice as many, as the audit may draw some of them
    doubt = (1 - final.support) * (1 - unfamiliar / 2)
    labelled_by = labeller_views(features.target, frozen.target_views)[0]
    worth = worth_teaching(labelled_by, doubt, taught, 2 * teach_count(len(classes)))
    ranks = {row: rank for rank, row in enumerate(worth)}
    columns = {
        "label": names(predictions),
        "confidence": confidence.numpy(),
        "unfamiliar": unfamiliar.cpu().numpy(),
        "source_only_label": names(source_only),
        "pseudo_label": names(final.label),
        "distance": final.distance.cpu().numpy(),
        "teach_rank": pa.array(map(ranks.get, range(len(taught))), pa.int64()),
    }
    for round_, head_labels in enumerate(history.predictions):
        columns[f"round {round_}: head"] = names(head_labels)
        columns[f"round {round_}: pseudo_label"] = names(pseudo_labels[round_])
    return Findings(pa.table(columns), classes, metrics, plots)


def _second_baseline(frozen: Frozen, features: Features) -> Tensor:
    """The labels of source only on the second backbone. The small model's own say little."""
    source, target = frozen.source_views[SECOND], frozen.target_views[SECOND]
    scale, classes = feature_scale(source), frozen.source_only.shape[1]
    weight, bias = fit_logistic(source * scale, features.source_labels, classes)
    return torch.addmm(bias, target.float(), scale * weight.T).argmax(1)


def _plots(
    history: History,
    pseudo_labels: Tensor,
    source_labels: Tensor,
    predictions: Tensor,
    classes: list[str],
) -> Plots:
    every = max(1, len(history.losses) // 500)
    shares = (shares_of(labels, len(classes)).tolist() for labels in (source_labels, predictions))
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


def _evenness(labels: Tensor, classes: int) -> float:
    """The effective number of classes, as a share of all: 1 if equal, 1/3 if only a third occur."""
    shares = shares_of(labels, classes)
    return float((shares**-shares).prod()) / classes
