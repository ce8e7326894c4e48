"""A round's pseudo-labels, and their file."""

from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import torch
from torch import Tensor

from induda.storage.tables import read_table, write_table


class PseudoLabels(NamedTuple):
    """One row a target image, in the order of out/target/index.parquet."""

    label: Tensor
    distance: Tensor  # (1 - cos) / 2 to the class's centre
    confident: Tensor

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "PseudoLabels":
        table, _ = read_table(folder / "pseudo-labels.parquet")
        return cls(*(torch.tensor(table[name].to_pylist(), device=device) for name in cls._fields))

    def save(self, folder: Path) -> None:
        columns = {name: column.cpu().numpy() for name, column in self._asdict().items()}
        write_table(folder / "pseudo-labels.parquet", pa.table(columns))
