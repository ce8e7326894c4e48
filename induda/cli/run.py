"""`induda run`: the pipeline and a short summary. `induda adapt` is `init`, then that."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from induda import layout
from induda.cli.clean import leftover_note
from induda.console import say
from induda.data.survey import survey
from induda.project.create import bring_up_to_date, initialised
from induda.project.dvc import exclusive, run_dvc
from induda.project.scaffold import is_project, require_project
from induda.report.accuracy import accuracy_lines, recall_line, source_only_advice
from induda.report.verdict import judge
from induda.storage.files import read_json

DEFAULT_FOLDER = "induda-project"


def adapt(folder: Path | None, presets: Sequence[str], values: Mapping[str, Any]) -> int:
    if folder is None:
        is_inside = Path.cwd().name == DEFAULT_FOLDER and is_project(Path())
        folder = Path() if is_inside else Path(DEFAULT_FOLDER)
    # `plan` would refuse bad images too, but only once they had replaced a project's good ones
    with initialised(folder, presets, values, lambda: survey(values["source"], values["target"])):
        return _reproduce(folder)


def run(folder: Path, labels: str | None = None) -> int:
    require_project(folder)
    if labels is not None:
        with initialised(folder, [], {"labels": labels}):
            return _reproduce(folder)
    with exclusive(folder):
        bring_up_to_date(folder)
        return _reproduce(folder)


def _reproduce(folder: Path) -> int:
    """Returns the exit code."""
    try:
        code = run_dvc(folder, [])
    except KeyboardInterrupt:
        say("\nInterrupted. The same command resumes at the unfinished stage.", stderr=True)
        raise
    if code:
        return code if code > 0 else 1
    metrics = read_json(folder / layout.METRICS)
    verdict = judge(metrics)
    say("")
    if advice := source_only_advice(metrics, folder):
        say(advice, "red")
    say(f"Adaptation changed the label of {metrics['changed']:.1%} of the target's images.")
    for line in accuracy_lines(metrics) + ([recall_line(metrics)] if "accuracy" in metrics else []):
        say(line)
    say(verdict.text(), verdict.colour)
    say(f"Model:       {folder / layout.MODEL}")
    say(f"Predictions: {folder / layout.PREDICTIONS}")
    say(f"Report:      {folder / layout.REPORT}")
    if (folder / layout.REVIEW_PAGE).exists():  # an edited dvc.yaml may lack that stage
        say(f"Review:      {folder / layout.REVIEW_PAGE}")
        say("Label its images to measure and improve the model, then run again with --labels FILE.")
    if note := leftover_note(folder):
        say(note)
    return 0
