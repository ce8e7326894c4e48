"""Write the report, and give its verdict in the terminal too."""

import torch

from induda import layout
from induda.console import warn
from induda.data.manifest import read_entries
from induda.data.survey import content_notes
from induda.models.classifier import Classifier
from induda.params import RunConfig
from induda.report.accuracy import source_only_advice
from induda.report.page import Run, render
from induda.report.verdict import judge
from induda.stages._run import run
from induda.storage.files import read_json, write_text
from induda.storage.rows import Rows
from induda.storage.tables import read_table
from induda.storage.tensors import read_tensors
from induda.training.state import Features


def stage(config: RunConfig) -> str:
    cpu = torch.device("cpu")  # a few images, which do not repay starting a GPU
    source, source_info = read_entries(layout.index("source"))
    target, target_info = read_entries(layout.index("target"))
    notes = source_info["notes"] + target_info["notes"]
    finished = Run(
        source=config.source,
        target=config.target,
        notes=notes + content_notes(source, target, source_info["classes"]),
        metrics=read_json(layout.METRICS),
        rounds=read_json(layout.PLOTS / "rounds.json"),
        shares=read_json(layout.PLOTS / "classes.json"),
        thresholds=read_json(layout.PLOTS / "thresholds.json"),
        predictions=read_table(layout.PREDICTIONS)[0].to_pylist(),
        images=Rows(layout.images("target")),
        masks=read_tensors(layout.MASKS)[0]["masks"],
        models=(Classifier.load(layout.BASELINE, cpu), Classifier.load(layout.MODEL, cpu)),
        features=(
            Features.load(layout.align(0), cpu),
            Features.load(layout.align(config.rounds), cpu),
        ),
    )
    write_text(layout.REPORT, render(finished))
    if advice := source_only_advice(finished.metrics):
        warn(advice)
    verdict = judge(finished.metrics)
    if verdict.concerns:
        warn(verdict.text())
    return f"{verdict.headline} See {layout.REPORT}"


if __name__ == "__main__":
    run("report", stage)
