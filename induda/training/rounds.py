"""What the stages of a round hand to one another."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from induda.models.heads import stored_logits
from induda.storage.tensors import read_tensors, write_tensors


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
