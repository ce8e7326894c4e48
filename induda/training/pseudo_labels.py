"""A round's pseudo-labels: choosing the labeller and the confident images, and their file."""

from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import torch
from torch import Tensor

from induda import layout
from induda.method.kmeans import nearest_share
from induda.method.labellers import LABELLERS, Labelling
from induda.params import LabelParams
from induda.storage.tables import read_table, write_table
from induda.storage.tensors import read_tensors
from induda.training.rounds import Features


class PseudoLabels(NamedTuple):
    """One row a target image, in the order of out/target/index.parquet."""

    label: Tensor
    distance: Tensor  # (1 - cos) / 2 to the class's centre
    confident: Tensor

    @classmethod
    def choose(cls, labelling: Labelling, params: LabelParams, round_: int) -> "PseudoLabels":
        if params.d0 is not None:
            confident = labelling.distances < params.d0
        else:
            share = params.confident[min(round_, len(params.confident)) - 1]
            confident = nearest_share(labelling.distances, labelling.labels, share)
        return cls(labelling.labels, labelling.distances, confident)

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "PseudoLabels":
        table, _ = read_table(folder / "pseudo-labels.parquet")
        return cls(*(torch.tensor(table[name].to_pylist(), device=device) for name in cls._fields))

    def save(self, folder: Path) -> None:
        columns = {name: column.cpu().numpy() for name, column in self._asdict().items()}
        write_table(folder / "pseudo-labels.parquet", pa.table(columns))


def label_target(features: Features, params: LabelParams) -> Labelling:
    """Run the labeller on the current `features`, and on the frozen views that a run has stored."""
    device = features.source.device
    source, _ = read_tensors(layout.PRETRAIN / layout.VIEWS, device)
    target, _ = read_tensors(layout.EMBED / layout.VIEWS, device)
    return LABELLERS[params.method](
        [features.source, *(source[name] for name in sorted(source))],
        features.source_labels,
        [features.target, *(target[name] for name in sorted(source))],
    )
