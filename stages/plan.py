"""The one stage that always runs. It checks the input, and writes down all that can change."""

from pathlib import Path

import msgspec

from induda import layout
from induda.console import warn
from induda.data.classes import source_classes
from induda.data.entries import Entry
from induda.data.manifest import content_hash, write_entries
from induda.data.named import count_notes
from induda.data.survey import content_notes, survey
from induda.errors import InputError
from induda.fingerprint import fingerprint
from induda.models.weights import local_weights_hash
from induda.params import RunConfig
from induda.plugins import STAGES_USING, files_of, own_pieces
from induda.project.dvc import drop_empty_keys
from induda.review.labels import Label, save_labels, taught_of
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
    "finish",
    "evaluate",
    "report",
    "review",
)


def stage(config: RunConfig) -> str:
    source, target = survey(config.source, config.target)
    classes = source_classes(source, config.source)
    notes = count_notes(config.source, source) + count_notes(config.target, target)
    for note in notes + content_notes(source, target, classes):
        warn(note)
    labels = _labels(config.labels, source, target) if config.labels else []

    drop_empty_keys(layout.RUN_CACHE)  # for a bare `dvc repro`, which nothing else precedes
    write_entries(layout.manifest("source"), source)
    write_entries(layout.manifest("target"), target)
    save_labels(layout.PLAN_LABELS, labels)
    write_json(layout.PLAN_TAUGHT, taught_of(labels))
    write_json(layout.PLAN_SIZE, config.stored_sizes)
    write_json(layout.PLAN_WEIGHTS, local_weights_hash(config.weights))
    for round_ in config.previous:
        write_text(layout.PLAN_ROUNDS / round_, "on" if int(round_) <= config.rounds else "off")
    code = {name: fingerprint(name) for name in STAGES}
    for key, import_path in own_pieces(msgspec.to_builtins(config)).items():
        digest = content_hash(b"\0".join(file.read_bytes() for file in files_of(import_path)))
        code |= {name: f"{code[name]} {digest}" for name in STAGES_USING[key]}
    for name, text in code.items():
        write_text(layout.PLAN_CODE / name, text)
    return (
        f"{len(source)} source images in {len(classes)} classes, {len(target)} target images, "
        + f"{len(labels)} labels, " * bool(labels)
        + f"{config.rounds} rounds"
    )


def _labels(spec: str, source: list[Entry], target: list[Entry]) -> list[Label]:
    from induda.review.reading import read_labels  # its text decoder is slow to import

    stages = Path("dvc.yaml")
    if stages.exists() and str(layout.PLAN_TAUGHT) not in stages.read_text(encoding="utf-8"):
        raise InputError(
            "this dvc.yaml is too old for `labels`. Remove it, and run `induda init .`."
        )
    return read_labels(spec, source, target)


if __name__ == "__main__":
    run("plan", stage)
