"""What the steps of the algorithm hand to one another."""

from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import torch
from torch import Tensor

from induda.models.domains import TwoDomainModel
from induda.models.heads import stored_logits
from induda.storage.tables import read_table, write_table
from induda.storage.tensors import read_tensors, write_tensors

Views = dict[str, Tensor]  # of one domain, by name
VIEW = "pretrained"  # the frozen view of the backbone that labels
SECOND = "second"  # a second backbone's features, which then take the trained ones' place


def labeller_views(trained: Tensor, frozen: Views) -> list[Tensor]:
    return [frozen.get(SECOND, trained), frozen[VIEW]]


class Frozen(NamedTuple):
    """What the labeller gets from models that never saw the target. No round changes it."""

    source_views: Views
    target_views: Views
    source_only: Tensor  # (N, C): the baseline's logits on the target
    source_only_features: Tensor  # (N, D): what those were computed from


class Features(NamedTuple):
    """Stored features, in float16 and in the order of the stored images."""

    source: Tensor
    source_labels: Tensor
    target: Tensor
    target_one_view: Tensor  # without the mirror image, as prediction computes them

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "Features":
        return cls(**read_tensors(folder / "features.safetensors", device)[0])

    def save(self, folder: Path) -> None:
        write_tensors(folder / "features.safetensors", self._asdict())


class History(NamedTuple):
    """Label-free records up to a round. Row 0 of the first three is from before adaptation."""

    predictions: Tensor  # (rounds + 1, N): the head's, on the target
    confidence: Tensor  # (rounds + 1): the mean of its top probability
    source_accuracy: Tensor  # (rounds + 1)
    pseudo_labels: Tensor  # (rounds, N)
    losses: Tensor  # (steps, 3): source, target, align

    @classmethod
    def of(
        cls,
        head: torch.nn.Linear,
        features: Features,
        pseudo_labels: Tensor | None = None,
        losses: Tensor | None = None,
    ) -> "History":
        """The record of one round."""
        confidence, predictions = stored_logits(head, features.target).softmax(1).max(1)
        correct = stored_logits(head, features.source).argmax(1) == features.source_labels
        return cls(
            predictions[None].cpu(),
            confidence.mean()[None].cpu(),
            correct.float().mean()[None].cpu(),
            (predictions[None][:0] if pseudo_labels is None else pseudo_labels[None]).cpu(),
            torch.zeros(0, 3) if losses is None else losses,
        )

    def then(self, later: "History") -> "History":
        return History(*(torch.cat(pair) for pair in zip(self, later, strict=True)))

    @classmethod
    def load(cls, folder: Path) -> "History":
        return cls(**read_tensors(folder / "history.safetensors")[0])

    def save(self, folder: Path) -> None:
        write_tensors(folder / "history.safetensors", self._asdict())


class RoundState(NamedTuple):
    """Where training stands after a round. The next one trains the same `model` on."""

    model: TwoDomainModel
    optimiser: dict[str, Tensor]
    features: Features
    history: History

    @classmethod
    def load(cls, baseline: Path, folder: Path, device: torch.device) -> "RoundState":
        model, tensors = TwoDomainModel.load(baseline, folder, device)
        return cls(model, tensors, Features.load(folder, device), History.load(folder))

    def save(self, folder: Path) -> None:
        self.model.save(folder, self.optimiser)
        self.features.save(folder)
        self.history.save(folder)


class PseudoLabels(NamedTuple):
    """But for the centres, one row a stored target image."""

    label: Tensor
    distance: Tensor  # (1 - cos) / 2 to the class's centre
    confident: Tensor
    probabilities: Tensor
    centres: Tensor
    support: Tensor  # how far the label can be trusted, from 0 to 1

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "PseudoLabels":
        table = read_table(folder / "pseudo-labels.parquet")[0].to_pydict()
        columns = {name: torch.tensor(column, device=device) for name, column in table.items()}
        return cls(**columns, **read_tensors(folder / "centres.safetensors", device)[0])

    def save(self, folder: Path) -> None:
        tensors = self._asdict()
        table = {name: tensors.pop(name).cpu().numpy() for name in self._fields[:3]}
        write_table(folder / "pseudo-labels.parquet", pa.table(table))
        write_tensors(folder / "centres.safetensors", tensors)
