"""After the last round: the head's refit, and the label-free scores of the result."""

import torch
from torch import Tensor

from induda.labelling.class_mix import evenness, shares_of
from induda.method.flows import Flow
from induda.models.classifier import Classifier
from induda.models.heads import fit_ridge, stored_logits
from induda.tensor_ops import sample_per_class
from induda.training.probes import MOST_PROBED, probe_halves
from induda.training.rounds import Features, History
from induda.training.start import set_head

MOST_REFITTED = 15_000  # images of each domain
RIDGE_PENALTY = 0.1  # times the features' mean variance
TARGET_WEIGHT = 3.0  # of the whole target, beside the whole source


def refit_head(model: Classifier, stored: Features, pseudo_labels: Tensor) -> None:
    """Fit the head on the source and the pseudo-labelled target. Training leaves it below them."""
    source = sample_per_class(stored.source_labels, MOST_REFITTED)
    target = sample_per_class(pseudo_labels, MOST_REFITTED)
    features = torch.cat([stored.source[source], stored.target[target]])
    labels = torch.cat([stored.source_labels[source], pseudo_labels[target]])
    importance = torch.full((len(labels),), 1 / len(source), device=labels.device)
    importance[len(source) :] = TARGET_WEIGHT / len(target)
    set_head(
        model, *fit_ridge(features, labels, importance, len(model.config.classes), RIDGE_PENALTY)
    )


def label_free_scores(
    model: Classifier,
    stored: Features,
    history: History,
    pseudo_labels: Tensor,
    predictions: Tensor,
) -> dict[str, float]:
    """`pseudo_labels` are the labeller's on the final features, `predictions` the final model's."""
    classes = len(model.config.classes)

    def share(same: Tensor) -> float:
        return float(same.double().mean())

    def spread(labels: Tensor) -> float:
        return evenness(shares_of(labels, classes))

    pseudo_labels = pseudo_labels.cpu()
    on_source = stored_logits(model.head, stored.source).argmax(1) == stored.source_labels
    scores = {
        # The head as trained: the refitted one agrees with its pseudo-labels by construction
        "agreement": share(history.predictions[-1] == pseudo_labels),
        "first_agreement": share(history.predictions[0] == pseudo_labels),
        "confidence": float(history.confidence[-1]),
        "evenness": spread(predictions),
        "source_evenness": spread(stored.source_labels),
        # The head as shipped: the trained one forgets classes that the target lacks
        "source_accuracy": share(on_source),
        "first_source_accuracy": float(history.source_accuracy[0]),
    }
    if len(history.pseudo_labels):
        scores["churn"] = share(history.pseudo_labels[-1] != pseudo_labels)
    return scores


@torch.no_grad()
def probe_scores(
    flow: Flow, stored: Features, pseudo_labels: Tensor, masks: Tensor
) -> dict[str, float]:
    if len(stored.target) < 4 or len(stored.source) < 4:
        return {}
    zs, zt = flow.encode(stored.source[:MOST_PROBED].float(), stored.target[:MOST_PROBED].float())
    labels = torch.cat([stored.source_labels[:MOST_PROBED], pseudo_labels[:MOST_PROBED]])
    in_target = torch.arange(len(labels), device=labels.device) >= len(zs)
    return probe_halves(torch.cat([zs, zt]), labels, in_target, masks)
