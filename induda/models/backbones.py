"""Building a backbone: any timm model without its classifier, the demo's network, or a user's."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook
from torch.overrides import TorchFunctionMode

from induda.errors import InputError, gist
from induda.models.checkpoints import backbone_part, head_layers, read_checkpoint
from induda.models.layers import blocks_of
from induda.models.traits import traits_of
from induda.models.weights import timm_config, weights_file

Colour = tuple[float, float, float]

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_IMAGENET_CLASSES = 1000


class DigitsCNN(nn.Module):
    """Small enough to train from scratch in seconds."""

    def __init__(self) -> None:
        super().__init__()

        def stage(inputs: int, outputs: int, *after: nn.Module) -> nn.Module:
            convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
            return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), *after)

        self.pretrained_cfg = {"mean": (0.5,) * 3, "std": (0.5,) * 3}  # where timm keeps them
        self.stages = nn.Sequential(
            stage(3, 32, nn.MaxPool2d(2)),
            stage(32, 64, nn.MaxPool2d(2)),
            stage(64, 128),
            stage(128, 128),
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.stages(images).mean((2, 3))


def pretrained_backbone(
    name: str, size: int, weights: str | None = None, own: nn.Module | None = None
) -> nn.Module:
    if own is None:
        return build_backbone(name, size, weights_file(name, weights))
    if weights:
        raise InputError("parameter `weights` needs a timm `backbone`. Load them into your module.")
    return copy_of(own)


def copy_of(own: nn.Module) -> nn.Module:
    """The caller's module stays as it is."""
    return copy.deepcopy(own).cpu().float()


def build_backbone(name: str, size: int, weights: Path | None = None) -> nn.Module:
    """`name` for inputs of `size`. Without `weights` a checkpoint must fill it."""
    if not traits_of(name).pretrained:
        return DigitsCNN()
    import timm

    options = {"num_classes": 0, **size_options(name, size)}
    if weights is None:
        with _Uninitialised():
            return timm.create_model(name, **options)
    state = backbone_part(read_checkpoint(weights), timm_config(name).first_conv)
    overlay = {"state_dict": state, "custom_load": False, "hf_hub_id": None, "url": None}
    try:
        with _load_reports() as reports, _Uninitialised():
            backbone = timm.create_model(name, True, pretrained_cfg_overlay=overlay, **options)
    except Exception as fault:  # each family converts a checkpoint in its own way
        raise InputError(
            f"{weights} does not load as {name} at size {size}: {gist(fault)}."
        ) from None
    if misfit := _misfit(backbone, *reports[-1]):
        raise InputError(
            f"{weights} does not hold the weights of {name}: {misfit}. Set `backbone` to the "
            "model that it was saved from."
        )
    return backbone


def has_own_head(name: str, weights: str) -> bool:
    """Whether `weights` are a user's classifier, and not a download kept for use offline."""
    file = weights_file(name, weights)
    assert file
    backbone = build_backbone(name, timm_config(name).input_size[-1])
    layers = head_layers(read_checkpoint(file), backbone)
    return bool(layers) and len(layers[-1][0]) < _IMAGENET_CLASSES


def size_options(name: str, size: int) -> dict[str, Any]:
    """What `timm.create_model` needs for inputs of `size`."""
    return {"img_size": size} if timm_config(name).fixed_input_size else {}


def normalisation(backbone: nn.Module) -> tuple[Colour, Colour]:
    """The mean and deviation that it was trained with: ImageNet's, unless it says otherwise."""
    known = _IMAGENET | getattr(backbone, "pretrained_cfg", {})
    return known["mean"], known["std"]


class _Uninitialised(TorchFunctionMode):
    """Skips the random filling of parameters, which takes longer than loading them."""

    _FILLS = frozenset(
        (
            "kaiming_uniform_",
            "trunc_normal_",
            "uniform_",
            "normal_",
            "erfinv_",
            "mul_",
            "add_",
            "clamp_",
        )
    )

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        filled = arguments[0] if arguments else (options or {}).get("tensor")
        if isinstance(filled, nn.Parameter) and getattr(function, "__name__", "") in self._FILLS:
            return filled
        return function(*arguments, **(options or {}))


@contextmanager
def _load_reports() -> Iterator[list[Any]]:
    """The missing and unexpected keys that `load_state_dict` finds, which timm does not pass on."""
    reports: list[Any] = []
    with ExitStack() as hooks:

        def listen(parent: nn.Module, *_: object) -> None:
            hook = parent.register_load_state_dict_post_hook(lambda _, keys: reports.append(keys))
            hooks.enter_context(hook)

        hooks.enter_context(register_module_module_registration_hook(listen))
        yield reports


def _misfit(backbone: nn.Module, missing: list[str], unexpected: list[str]) -> str | None:
    """timm leaves missing layers at random, and drops a deeper model's."""
    if missing:
        return f"it lacks {missing[0]}"
    blocks = blocks_of(backbone)
    body = {name.partition(".")[0] for name, part in backbone.named_modules() if part in blocks}
    extra = [key for key in unexpected if key.partition(".")[0] in body and key.endswith(".weight")]
    return f"it also has {extra[0]}" if extra else None
