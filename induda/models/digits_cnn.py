"""The demo's backbone, small enough to train from scratch in seconds."""

from torch import Tensor, nn


class DigitsCNN(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stages = nn.Sequential(
            _stage(3, 32, nn.MaxPool2d(2)),
            _stage(32, 64, nn.MaxPool2d(2)),
            _stage(64, 128),
            _stage(128, 128),
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.stages(images).mean((2, 3))


def _stage(inputs: int, outputs: int, *after: nn.Module) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), *after)
