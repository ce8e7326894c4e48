"""Give the predictions their paths, and score them. Scored labels enter only here."""

from induda import layout
from induda.data.manifest import read_entries
from induda.params import RunConfig
from induda.review.labels import load_labels
from induda.scoring import Findings, evaluate
from induda.stages._run import run
from induda.storage.files import write_json
from induda.storage.tables import write_table


def stage(config: RunConfig) -> str:
    if not layout.MODEL.exists():  # the dvc.yaml of 0.1.0 has no `finish`, and wants it from here
        from induda.stages import finish

        finish.stage(config)
    source, target = (read_entries(layout.index(role))[0] for role in ("source", "target"))
    findings, labels = Findings.load(layout.FINDINGS), load_labels(layout.PLAN_LABELS)

    predictions, metrics, plots = evaluate(findings, source, target, labels, config.seed)

    write_table(layout.PREDICTIONS, predictions)
    write_json(layout.METRICS, metrics)
    for name, rows in plots.items():
        write_json(layout.PLOTS / f"{name}.json", rows)
    if "accuracy" not in metrics:
        return f"{len(target)} images labelled; the target has no labels to score against"
    adapted, before = metrics["accuracy"], metrics["source_only_accuracy"]
    return f"accuracy {adapted:.1%}, from {before:.1%} source only"


if __name__ == "__main__":
    run("evaluate", stage)
