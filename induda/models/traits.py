"""What sets a backbone apart from the others, which is what `auto` follows. It needs no torch."""

from typing import NamedTuple

DIGITS_CNN = "digits-cnn"  # the demo's network
OWN_MODULE = "nn.Module"  # stands for a module that was given to `induda.adapt`


class Traits(NamedTuple):
    pretrained: bool = True
    size: int = 224
    cropped: bool = True  # whether the input is the centre of a larger image
    flip: bool = True
    augment: str = "photo"
    pretrain_steps: int = 150
    sgd_rate: float = 4e-3


def traits_of(backbone: str) -> Traits:
    if backbone == DIGITS_CNN:
        return Traits(
            pretrained=False,
            size=16,
            flip=False,
            augment="digits",
            pretrain_steps=400,
            sgd_rate=1e-3,
        )
    return Traits(cropped="siglip" not in backbone)  # it was trained on whole images


def stored_side(backbone: str, input_side: int) -> int:
    """Of the image whose centre is the input: 256 for 224."""
    is_whole = input_side <= 32 or not traits_of(backbone).cropped
    return input_side if is_whole else input_side * 8 // 7
