"""Write the last round's model, its predictions and its scores. Target labels enter only here."""

import pyarrow as pa
import torch

from induda import layout, scoring
from induda.data.classes import match_target
from induda.data.manifest import read_entries
from induda.device import start_stage
from induda.models.classifier import Classifier
from induda.models.close_calls import CloseCalls
from induda.models.domains import TwoDomainModel
from induda.models.heads import stored_logits
from induda.params import RunConfig
from induda.stages._run import run
from induda.storage.files import write_json
from induda.storage.rows import Rows
from induda.storage.tables import write_table
from induda.storage.tensors import read_tensors
from induda.training.finish import label_free_scores, probe_scores, refit_head
from induda.training.flow import TrainedFlow
from induda.training.labelling import label_target
from induda.training.rounds import Features, History


def evaluate(params: RunConfig) -> str:
    device = start_stage(params.seed, "evaluate")
    last = layout.align(params.rounds)
    stored, history = Features.load(last, device), History.load(last)
    labelling = label_target(stored, params.label, after_round=params.rounds)
    logits = first_logits = read_tensors(layout.EMBED / layout.SOURCE_ONLY, device)[0]["logits"]
    probes = {}
    if params.rounds:
        model = TwoDomainModel.load(layout.BASELINE, last / layout.CHECKPOINT, device)[0].target
        if params.evaluate.refit_head:
            refit_head(model, stored, labelling.labels)
        logits = stored_logits(model.head, stored.target_one_view)
        flow = TrainedFlow.load(layout.flow(params.rounds), device).flow
        masks = read_tensors(layout.MASKS, device)[0]["masks"]
        probes = probe_scores(flow, stored, labelling.labels, masks)
    else:
        model = Classifier.load(layout.BASELINE, device)

    logits = CloseCalls(model).settle(logits, Rows(layout.images("target")).take)
    confidence, predictions = logits.cpu().softmax(1).max(1)
    source_only = first_logits.argmax(1).cpu() if params.rounds else predictions

    classes = model.config.classes
    target, _ = read_entries(layout.index("target"))
    true_labels = match_target(target, read_entries(layout.index("source"))[0], classes)
    numbers = {name: number for number, name in enumerate(classes)}
    truth = torch.tensor([numbers[name] if name else scoring.UNLABELLED for name in true_labels])
    metrics = scoring.accuracies(predictions, source_only, truth)
    metrics["changed"] = float((predictions != source_only).double().mean())
    metrics |= label_free_scores(model, stored, history, labelling.labels, predictions) | probes

    def names(labels: torch.Tensor) -> list[str]:
        return [classes[label] for label in labels.tolist()]

    table = pa.table(
        {
            "path": [entry.path for entry in target],
            "label": names(predictions),
            "confidence": confidence.numpy(),
            "source_only_label": names(source_only),
            "pseudo_label": names(labelling.labels),
            "distance": labelling.distances.cpu().numpy(),
            "true_label": pa.array(true_labels, pa.string()),
            "row": range(len(target)),
        }
    )
    model.save(layout.MODEL)
    write_table(layout.PREDICTIONS, table.sort_by("path"))
    write_json(layout.METRICS, metrics)
    write_json(layout.PLOTS / "rounds.json", scoring.by_round(history, labelling.labels, truth))
    write_json(layout.PLOTS / "losses.json", scoring.by_step(history))
    write_json(
        layout.PLOTS / "classes.json", scoring.by_class(classes, stored.source_labels, predictions)
    )

    if "accuracy" not in metrics:
        return f"{len(target)} images labelled; the target has no labels to score against"
    adapted, before = metrics["accuracy"], metrics["source_only_accuracy"]
    return f"accuracy {adapted:.1%}, from {before:.1%} source only"


if __name__ == "__main__":
    run("evaluate", evaluate)
