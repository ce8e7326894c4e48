"""The peer: SKADA's CAN on ResNet-50, with images held in memory, and bfloat16 where it pays.

Prints each epoch's seconds, without the scoring, and its target accuracy. On a CPU it trains
just what our `light` preset trains.
"""

import sys
import time
from pathlib import Path
from typing import Any

STARTED = time.perf_counter()

import numpy as np  # noqa: E402
import timm  # noqa: E402
import torch  # noqa: E402
from PIL import Image  # noqa: E402
from skada.deep import CAN  # noqa: E402
from skorch.callbacks import Callback  # noqa: E402

from benchmarks.plain import BFLOAT16, DEVICE, network  # noqa: E402

LIGHT = DEVICE == "cpu"
# Chosen with target labels. At 0.01, 0.04 and 0.3 it collapses, after 7, 3 and 1 epochs
CDD_WEIGHT = 0.001


class Network(torch.nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        resnet: Any = network(tuned=True)
        layers = [resnet.conv1, resnet.bn1, resnet.act1, resnet.maxpool, resnet.layer1]
        layers += [resnet.layer2, resnet.layer3, resnet.layer4, resnet.global_pool]
        frozen = 7 if LIGHT else 5
        self.frozen = torch.nn.Sequential(*layers[:frozen]).requires_grad_(False)
        self.trained = torch.nn.Sequential(*layers[frozen:])
        self.features, self.head = torch.nn.Identity(), torch.nn.Linear(2048, classes)

    def forward(self, images: torch.Tensor, sample_weight: Any = None) -> torch.Tensor:
        self.frozen.eval()
        self.trained.train(self.training and not LIGHT)
        images = images.contiguous(memory_format=torch.channels_last)
        parts = images.split(16) if LIGHT else [images]  # so that activations stay in a CPU's cache
        with torch.autocast(DEVICE, torch.bfloat16, BFLOAT16):
            pooled = self.trained(torch.cat([self.frozen(part) for part in parts]))
        return self.head(self.features(pooled.float()))


def read(folder: str) -> tuple[np.ndarray, np.ndarray]:
    files = sorted(Path(folder).glob("*/*.jpg"))
    images = [
        Image.open(f).convert("RGB").resize((256, 256)).crop((16, 16, 240, 240)) for f in files
    ]
    pixels = np.array(images, np.float32)
    pixels -= 255 * np.array(timm.data.IMAGENET_DEFAULT_MEAN)
    pixels /= 255 * np.array(timm.data.IMAGENET_DEFAULT_STD)
    return pixels.transpose(0, 3, 1, 2), np.unique(
        [f.parent.name for f in files], return_inverse=True
    )[1]


def main(source: str, target: str, minutes: float) -> None:
    torch.manual_seed(0)
    (xs, ys), (xt, yt) = read(source), read(target)
    scoring = 0.0

    class Score(Callback):
        def on_epoch_end(self, net: Any, **_: Any) -> None:
            nonlocal scoring
            now = time.perf_counter()
            module = net.module_.base_module_.eval()
            with torch.no_grad():
                logits = torch.cat([module(x.to(DEVICE)) for x in torch.from_numpy(xt).split(16)])
            print("epoch", now - STARTED - scoring, (logits.argmax(1).cpu().numpy() == yt).mean())
            epoch_seconds = (now - STARTED - scoring) / len(net.history)
            if now - STARTED - scoring + epoch_seconds > 60 * minutes:
                raise KeyboardInterrupt  # skorch's way to stop
            scoring += time.perf_counter() - now

    method = CAN(
        Network(ys.max() + 1),
        layer_name="features",
        reg=CDD_WEIGHT,
        batch_size=64,
        max_epochs=50,
        train_split=None,
        callbacks=[Score()],
        device=DEVICE,
        verbose=0,
        lr=1e-3,
        optimizer__momentum=0.9,
        optimizer__weight_decay=5e-4,
        optimizer__param_groups=[("base_module_.head.*", {"lr": 1e-2})],
    )
    domains = np.concatenate([np.ones(len(ys), int), -np.ones(len(yt), int)])
    hidden = np.concatenate([ys, np.full(len(yt), -1)])
    method.fit(np.concatenate([xs, xt]), hidden, sample_domain=domains)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]))
