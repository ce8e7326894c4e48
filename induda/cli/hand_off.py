"""Predictions for a person to go through: sorted into folders, or as tasks for Label Studio."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO
from urllib.parse import quote

from induda.data.entries import Entry, path_of
from induda.errors import InputError
from induda.predictor import Prediction

SURE = 0.9  # the confidence from which an image goes into its class's folder
DOUBTFUL = "_doubtful"
_SERVED_FOLDER = "LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT"

Row = tuple[Entry, Prediction]


def require_empty(folder: Path, specs: Sequence[str]) -> None:
    """People correct a sorted folder by hand, so nothing in one is ever replaced."""
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is a folder with files in it. Name a new or empty one.")
    if inside := [s for s in specs if folder.resolve().is_relative_to(path_of(s).resolve())]:
        raise InputError(f"{folder} lies in {inside[0]}, which would then hold each image twice.")


def sort_into_folders(rows: Iterable[Row], folder: Path) -> None:
    """Hard links, or copies where the disk allows none."""
    for number, (entry, prediction) in enumerate(rows):
        is_sure = prediction.confidence >= SURE and not prediction.is_unfamiliar
        home = folder if is_sure else folder / DOUBTFUL
        place = home / _folder_name(prediction.label) / Path(entry.path).name
        place.parent.mkdir(parents=True, exist_ok=True)
        while place.exists():
            place = place.with_stem(f"{place.stem}-{number}")
        try:
            place.hardlink_to(os.path.realpath(entry.file))
        except OSError:
            shutil.copy2(entry.file, place)


def _folder_name(label: str) -> str:
    """What would make it a path, a hidden folder or ours is spelled as in a URL."""
    return re.sub(rf"[/\\%]|^\.|^_(?={DOUBTFUL[1:]}$)", lambda x: f"%{ord(x[0]):02X}", label)


def write_tasks(rows: Iterable[Row], file: TextIO) -> None:
    """With the names of Label Studio's own template for image classification."""
    file.write("[")
    for number, (entry, prediction) in enumerate(rows):
        served = quote(os.fsencode(os.path.relpath(entry.file, os.getenv(_SERVED_FOLDER) or "/")))
        choice = {
            "from_name": "choice",
            "to_name": "image",
            "type": "choices",
            "value": {"choices": [prediction.label]},
        }
        columns = {"path": entry.path, "unfamiliar": prediction.unfamiliar}  # to sort and filter by
        task = {
            "data": {"image": f"/data/local-files/?d={served}", **columns},
            "predictions": [
                {"model_version": "induda", "score": prediction.confidence, "result": [choice]}
            ],
        }
        file.write(f"{',' * bool(number)}\n{json.dumps(task)}")
    file.write("\n]\n")
