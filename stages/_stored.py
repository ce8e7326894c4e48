"""Reading what earlier stages wrote, as the values that the algorithm's steps take."""

import torch
from torch import Tensor

from induda import layout
from induda.device import pick_device
from induda.labelling import UNTAUGHT
from induda.models.classifier import CONFIG_FILE
from induda.review.taught import taught_numbers
from induda.storage.files import read_json
from induda.storage.rows import Rows
from induda.storage.tensors import read_tensors
from induda.training.feed import StoredImages
from induda.training.state import Frozen, PseudoLabels, Views

SOURCE, TARGET = (
    StoredImages(layout.images(role), layout.second_images(role), folder / layout.TRUNK)
    for role, folder in (("source", layout.PRETRAIN), ("target", layout.EMBED))
)


def masks() -> Tensor:
    return read_tensors(layout.MASKS, pick_device())[0]["masks"]


def source_views() -> Views:
    return read_tensors(layout.PRETRAIN / layout.VIEWS, pick_device())[0]


def frozen() -> Frozen:
    views, source_only = (
        read_tensors(layout.EMBED / name, pick_device())[0]
        for name in (layout.VIEWS, layout.SOURCE_ONLY)
    )
    return Frozen(source_views(), views, source_only["logits"], source_only["features"])


def taught() -> Tensor:
    if not (by_hash := read_json(layout.PLAN_TAUGHT)):  # the dvc.yaml of 0.1.0 keeps no hashes
        return torch.full((len(Rows(TARGET.pixels)),), UNTAUGHT)
    classes = read_json(layout.BASELINE / CONFIG_FILE)["classes"]
    return torch.tensor(taught_numbers(by_hash, read_json(layout.hashes("target")), classes))


def labels(round_: int) -> PseudoLabels:
    return PseudoLabels.load(layout.labels(round_), pick_device())
