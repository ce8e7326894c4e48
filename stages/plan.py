"""The one stage that always runs. It checks the input, and writes down all that can change."""

from induda import layout
from induda.console import warn
from induda.data.classes import source_classes
from induda.data.manifest import write_entries
from induda.data.named import count_notes
from induda.data.survey import content_notes, survey
from induda.fingerprint import fingerprint
from induda.models.weights import local_weights_hash
from induda.params import RunConfig
from induda.project.dvc import drop_empty_keys
from induda.stages._run import run
from induda.storage.files import write_json, write_text

STAGES = (
    "split",
    "pretrain",
    "masks",
    "embed",
    "pseudo_label",
    "flow",
    "align",
    "evaluate",
    "report",
)


def plan(params: RunConfig) -> str:
    source, target = survey(params.source, params.target)
    classes = source_classes(source, params.source)
    notes = count_notes(params.source, source) + count_notes(params.target, target)
    for note in notes + content_notes(source, target, classes):
        warn(note)

    drop_empty_keys(layout.RUN_CACHE)  # for a bare `dvc repro`, which nothing else precedes
    write_entries(layout.manifest("source"), source)
    write_entries(layout.manifest("target"), target)
    write_json(layout.PLAN_SIZE, params.stored_size)
    write_json(layout.PLAN_WEIGHTS, local_weights_hash(params.weights))
    for round_ in params.previous:
        write_text(layout.PLAN_ROUNDS / round_, "on" if int(round_) <= params.rounds else "off")
    for stage in STAGES:
        write_text(layout.PLAN_CODE / stage, fingerprint(stage))
    return (
        f"{len(source)} source images in {len(classes)} classes, {len(target)} target images, "
        f"{params.rounds} rounds"
    )


if __name__ == "__main__":
    run("plan", plan)
