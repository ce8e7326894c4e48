"""Training the demo's network on the source, in place of pretrained weights."""

import torch
import torch.nn.functional as F
from torch import Tensor

from induda.models.classifier import Classifier
from induda.models.heads import LABEL_SMOOTHING
from induda.training.augment import RECIPES, augment
from induda.training.feed import Feed
from induda.training.loop import train
from induda.training.optimiser import Group, Optimiser

BATCH = 64
RATE = 0.05


def train_from_scratch(
    model: Classifier, feed: Feed, labels: Tensor, steps: int, flip: bool
) -> None:
    def losses(images: Tensor, truth: Tensor) -> dict[str, Tensor]:
        pixels = augment(images, RECIPES["digits"][0], model.config.preprocessing.crop, flip)
        logits = model.head(model.features(pixels))
        return {"source": F.cross_entropy(logits, truth, label_smoothing=LABEL_SMOOTHING)}

    drawn = torch.randint(len(feed), (steps, BATCH), device=model.device)
    cosine = (1 + torch.linspace(0, torch.pi, steps, device=model.device).cos()) / 2
    optimiser = Optimiser("sgd", [Group(dict(model.named_parameters()), RATE)])
    batches = zip(feed.batches(drawn.unbind()), labels[drawn], strict=True)
    model.train()
    train(losses, {"source": 1.0}, optimiser, batches, cosine, "pretraining")
    model.eval()
