"""The model under training: one classifier per domain, sharing everything but batch norm."""

import copy
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor, nn

from induda.models.classifier import Classifier
from induda.models.layers import batch_norms, blocks_of, chain_of, pooled_mlp, train_only_last
from induda.models.traits import traits_of
from induda.params import ModelParams
from induda.storage.tensors import read_tensors, write_tensors

CHECKPOINT = "checkpoint.safetensors"


class FineTuning(msgspec.Struct, frozen=True):
    """The `model` parameters with each `auto` settled. Checkpoints carry it to later stages."""

    light: bool
    flip: bool  # in augmentation; stored features then average each image with its mirror image
    train_blocks: int  # 0: a transformer's last MLP alone
    trunk_blocks: int  # how many blocks have a constant output that is worth storing
    second_backbone: str | None

    @classmethod
    def settle(cls, params: ModelParams, model: Classifier) -> "FineTuning":
        traits = traits_of(model.config.backbone)
        blocks = len(blocks_of(model.backbone))
        trained = params.train_blocks
        if trained == "auto" and params.light:
            trained = 0 if pooled_mlp(model.backbone) else 1
        elif trained == "auto":
            trained = max(3, blocks // 3) if traits.pretrained else blocks
        flip = traits.flip and not params.light if params.flip == "auto" else params.flip
        constant = params.light and not flip and chain_of(model.backbone) is not None
        return cls(
            light=params.light,
            flip=flip,
            train_blocks=trained,
            trunk_blocks=max(0, blocks - trained) if constant else 0,
            second_backbone=params.second_backbone,
        )


class TwoDomainModel(nn.Module):
    def __init__(self, model: Classifier, tuning: FineTuning) -> None:
        super().__init__()
        self.tuning = tuning
        train_only_last(model.backbone, tuning.train_blocks)
        self.source = model
        self.target = model
        if self.own_batch_norm:
            own = {id(p) for norm in batch_norms(model) for p in norm.parameters()}
            shared: dict[int, Any] = {id(p): p for p in model.parameters() if id(p) not in own}
            self.target = copy.deepcopy(model, memo=shared)
        self.eval()

    @property
    def own_batch_norm(self) -> bool:
        return not self.tuning.light and bool(batch_norms(self.source))

    def train(self, mode: bool = True) -> "TwoDomainModel":
        """Only a domain's own batch norm has a training mode here; dropout stays off."""
        super().train(False)
        for norm in batch_norms(self):
            norm.train(mode and self.own_batch_norm)
        return self

    def features(self, source: Tensor, target: Tensor, blocks: int) -> Tensor:
        """Of shape (2, N, D), from two equal batches of what `Classifier.trunk` gave."""
        if self.own_batch_norm:
            return torch.stack(
                [self.source.after_trunk(source, blocks), self.target.after_trunk(target, blocks)]
            )
        return self.source.after_trunk(torch.cat([source, target]), blocks).unflatten(0, (2, -1))

    def trained(self) -> dict[str, Tensor]:
        """What differs from the pretrained model, each shared tensor once."""
        tensors: dict[str, Tensor] = {n: p for n, p in self.named_parameters() if p.requires_grad}
        if self.own_batch_norm:
            tensors |= {name: b for name, b in self.named_buffers() if ".running_" in name}
        return tensors

    @classmethod
    def load(
        cls, baseline: Path, folder: Path, device: torch.device
    ) -> tuple["TwoDomainModel", dict[str, Tensor]]:
        """The pretrained model with a checkpoint laid over it, and all that the checkpoint held."""
        tensors, info = read_tensors(folder / CHECKPOINT)
        model = cls(Classifier.load(baseline, device), msgspec.convert(info["setup"], FineTuning))
        with torch.no_grad():
            for name, tensor in model.trained().items():
                tensor.copy_(tensors[name])
        return model, tensors

    def save(self, folder: Path, extra: dict[str, Tensor] | None = None) -> None:
        info = {"setup": msgspec.to_builtins(self.tuning)}
        write_tensors(folder / CHECKPOINT, self.trained() | (extra or {}), info)
