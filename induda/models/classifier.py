"""The classifier, with its preprocessing, and the model folder that holds it."""

import copy
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import msgspec
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from induda.device import has_bfloat16, mixed_precision
from induda.errors import InputError
from induda.models.backbones import Colour, build_backbone, copy_of
from induda.models.familiarity import Familiarity
from induda.models.int8 import has_int8, quantise
from induda.models.layers import (
    Step,
    chain_of,
    fold_batch_norm,
    has_depthwise,
    has_strides,
    pooled_mlp,
)
from induda.models.traits import OWN_MODULE
from induda.storage.files import FORMAT, read_json, refusing_damage, require_format, write_json
from induda.storage.tensors import read_tensors, write_tensors

CONFIG_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"
FORMAT_WITH_FAMILIARITY = 2
_LARGEST_STRIDE = 64  # of a whole backbone

Side = Annotated[int, msgspec.Meta(ge=8, le=2048)]


class Preprocessing(msgspec.Struct, frozen=True, omit_defaults=True):
    """Squash to `resize` squared, keep the central `crop`, scale to 0..1, then normalise."""

    resize: Side
    crop: Side
    mean: Colour
    std: Colour
    ranges: dict[str, tuple[float, float]] = {}  # black and white, in files of over 8 bits


class ModelConfig(msgspec.Struct, frozen=True, omit_defaults=True):
    backbone: str
    channels: int
    classes: list[str]
    preprocessing: Preprocessing
    unfamiliar_share: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None  # of the target


def read_config(folder: Path) -> dict[str, Any]:
    file = folder / CONFIG_FILE
    return require_format(file, read_json(file), FORMAT_WITH_FAMILIARITY)


class Classifier(nn.Module):
    """Pixels in 0..1, of shape (N, 3, crop, crop), to logits."""

    mean: Tensor
    std: Tensor
    scale: Tensor

    def __init__(self, config: ModelConfig, backbone: nn.Module) -> None:
        super().__init__()
        self.config = config
        self.backbone = backbone
        self.head = nn.Linear(config.channels, len(config.classes))
        self.familiarity: Familiarity | None = None
        # Brings any backbone's features to one size, so that one set of rates serves them all
        self.register_buffer("scale", torch.ones(()))
        for name in ("mean", "std"):
            colour = torch.tensor(getattr(config.preprocessing, name))[:, None, None]
            self.register_buffer(name, colour, persistent=False)
        self._has_chain = chain_of(backbone) is not None
        self._has_depthwise, self._has_strides = has_depthwise(backbone), has_strides(backbone)
        self.eval()

    @property
    def device(self) -> torch.device:
        return self.scale.device

    @property
    def format(self) -> int:
        """The oldest that holds this model, so that the most versions can open it."""
        return FORMAT if self.familiarity is None else FORMAT_WITH_FAMILIARITY

    @property
    def precision(self) -> torch.dtype:
        """Of all passes but `exact_features`. It depends on whether gradients are on."""
        on_gpu, trains = self.device.type == "cuda", torch.is_grad_enabled()
        if not has_bfloat16(self.device):  # in float16, gradients would need scaling
            return torch.float16 if on_gpu and self._has_chain and not trains else torch.float32
        is_slower = self._has_depthwise and not self._has_chain
        # oneDNN leaves a weight's gradient unwritten where a map is narrower than the stride
        is_wrong = trains and self._has_strides and self.config.preprocessing.crop < _LARGEST_STRIDE
        return torch.float32 if not on_gpu and (is_slower or is_wrong) else torch.bfloat16

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(self.exact_features(pixels))

    def exact_features(self, pixels: Tensor) -> Tensor:
        """In float32 throughout: the reference that export and close calls use."""
        return self.backbone(self._normalised(pixels)).flatten(1) * self.scale

    def features(self, pixels: Tensor) -> Tensor:
        return self.after_trunk(self.trunk(pixels, 0), 0)

    def trunk(self, pixels: Tensor, blocks: int) -> Tensor:
        """The activations after the first `blocks` blocks. For 0, the normalised pixels."""
        chain = chain_of(self.backbone)
        steps = chain.stem + chain.blocks[:blocks] if chain and blocks else []
        return self._through(steps, self._normalised(pixels))

    def after_trunk(self, activations: Tensor, blocks: int) -> Tensor:
        """The features, in float32, from what `trunk` gave."""
        steps: list[Step] = [self.backbone]
        if chain := chain_of(self.backbone):
            steps = ([] if blocks else chain.stem) + chain.blocks[blocks:] + chain.finish
        return self._through(steps, activations).flatten(1).float() * self.scale

    def with_frozen_view(self, pixels: Tensor, blocks: int) -> tuple[Tensor, Tensor, Tensor]:
        """The features before `scale`, a view for the labeller, and the `trunk`, in one pass.

        The view keeps local detail that the features lose: the strongest response in each channel,
        or a transformer's mean patch.
        """
        if not (chain := chain_of(self.backbone)):
            trunk = self.trunk(pixels, 0)
            features = self._through([self.backbone], trunk).flatten(1).float()
            return features, features, trunk
        shared = min(blocks, len(chain.blocks) - 1)
        trunk = self.trunk(pixels, shared)
        before = self._through(([] if shared else chain.stem) + chain.blocks[shared:-1], trunk)
        after = self._through(chain.blocks[-1:], before)
        if after.dim() == 4:
            view = after.amax((2, 3)).float()
        else:
            view = self._through([self.backbone.get_submodule("norm")], before).float().mean(1)
        features = self._through(chain.finish, after).flatten(1).float()
        return features, F.normalize(view), trunk if shared == blocks else after

    def centre(self, images: Tensor) -> Tensor:
        """The one view that metrics and prediction use, of stored uint8 images (N, H, W, 3)."""
        return self.crop(images.permute(0, 3, 1, 2)) / 255

    def crop(self, images: Tensor) -> Tensor:
        side = self.config.preprocessing.crop
        margin = (self.config.preprocessing.resize - side) // 2
        return images[..., margin : margin + side, margin : margin + side]

    @torch.no_grad()
    def set_head(self, weight: Tensor, bias: Tensor) -> None:
        self.head.weight.copy_(weight)
        self.head.bias.copy_(bias)

    def keep_ranges(self, ranges: dict[str, tuple[float, float]]) -> None:
        preprocessing = msgspec.structs.replace(self.config.preprocessing, ranges=ranges)
        self.config = msgspec.structs.replace(self.config, preprocessing=preprocessing)

    def keep_familiarity(self, fitted: Familiarity, share: float) -> None:
        """`share` is that of the target's images which `fitted` finds unfamiliar."""
        self.familiarity = fitted
        self.config = msgspec.structs.replace(self.config, unfamiliar_share=share)

    def place(self, device: torch.device) -> "Classifier":
        return self.to(device, memory_format=self._memory_format)  # type: ignore[call-overload]

    def for_inference(self, int8: bool = False) -> "Classifier":
        """A faster copy that cannot be trained or saved: batch norm folded, weights cast once.

        With `int8`, a transformer on a CPU is faster still, and its features are less exact.
        """
        fast = copy.deepcopy(self).eval().requires_grad_(False)
        backbone: Any = fast.backbone
        fold_batch_norm(backbone)
        if pooled_mlp(backbone) and self.device.type == "cpu":
            if int8 and has_int8(self.device):
                # In the first blocks, rounding would drown a faint image in the position embedding
                first = math.ceil(len(backbone.blocks) / 4)
                quantise(backbone.blocks[first : None if backbone.attn_pool else -1])
            for block in backbone.blocks:  # a CPU's fused attention is slow in bfloat16
                block.attn.fused_attn = not has_bfloat16(self.device)
        if has_bfloat16(self.device) and self._has_chain:
            for layer in backbone.modules():
                if isinstance(layer, nn.Conv2d | nn.Linear):
                    layer.bfloat16()
        return fast.place(self.device)

    def save(self, folder: Path) -> None:
        write_tensors(folder / WEIGHTS_FILE, self.state_dict())
        config = msgspec.to_builtins(self.config)
        write_json(folder / CONFIG_FILE, {"format": self.format, **config})

    @classmethod
    def load(cls, folder: Path, device: torch.device, own: nn.Module | None = None) -> "Classifier":
        """`own` is a module like the one that `induda.adapt` was given, if it was given one."""
        with refusing_damage(folder / CONFIG_FILE, msgspec.ValidationError):
            config = msgspec.convert(stored := read_config(folder), ModelConfig)
        if config.backbone == OWN_MODULE and own is None:
            raise InputError(
                f"{folder} holds the weights of a module of your own, and not its code. Open it in "
                "Python, with `induda.load(folder, backbone=module)`."
            )
        weights, _ = read_tensors(folder / WEIGHTS_FILE)
        mismatch = InputError(
            f"{folder}: {WEIGHTS_FILE} is not the model that {CONFIG_FILE} describes."
        )
        if getattr(weights.get("head.weight"), "shape", None) != (
            len(config.classes),
            config.channels,
        ):
            raise mismatch
        with torch.random.fork_rng(devices=[]):
            size = config.preprocessing.crop
            model = cls(
                config, build_backbone(config.backbone, size) if own is None else copy_of(own)
            )
        if stored["format"] == FORMAT_WITH_FAMILIARITY:
            model.familiarity = Familiarity(config.channels, len(config.classes))
        try:
            model.load_state_dict(weights)
        except RuntimeError:
            raise (
                mismatch
                if own is None
                else InputError(f"{folder} holds the weights of another module.")
            ) from None
        return model.place(device)

    @property
    def _memory_format(self) -> torch.memory_format:
        """Channels last is faster, but a user's module may `view` its maps."""
        is_own = self.config.backbone == OWN_MODULE
        return torch.contiguous_format if is_own else torch.channels_last

    def _normalised(self, pixels: Tensor) -> Tensor:
        normalised = (pixels - self.mean) / self.std
        return normalised.contiguous() if self.config.backbone == OWN_MODULE else normalised

    def _through(self, steps: Iterable[Step], x: Tensor) -> Tensor:
        precision = self.precision
        if x.dim() == 4:
            x = x.contiguous(memory_format=self._memory_format)
        if x.dtype != precision:  # a stored trunk
            x = x.float()
        with mixed_precision(x.device, precision):
            for step in steps:
                x = step(x)
        return x
