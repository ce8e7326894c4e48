"""The peer: the script that people would write instead. It imports nothing of IndUDA.

    python plain.py {plain,tuned} BACKBONE WEIGHTS SOURCE [TARGET]

One pass of the backbone, and a logistic regression. `plain` is float32. `tuned` has channels-last,
reduced JPEG decoding, and bfloat16 where the hardware has it. With no target, it is the pass alone.
"""

import os
import sys
from typing import Any

import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

mode, backbone, weights, *folders = sys.argv[1:]
tuned = mode == "tuned"
device = "cuda" if torch.cuda.is_available() else "cpu"
has_bfloat16 = device == "cuda" or (
    torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu._is_avx512_bf16_supported()
)
model: Any = timm.create_model(
    backbone, True, num_classes=0, pretrained_cfg_overlay={"file": weights}
)
layout = torch.channels_last if tuned else torch.contiguous_format
model = model.eval().to(device).to(memory_format=layout)
colours = transforms.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
transform = transforms.Compose([transforms.Resize((224, 224)), transforms.ToTensor(), colours])


def load(path: str) -> Image.Image:
    image = Image.open(path)
    if tuned:
        image.draft("RGB", (224, 224))
    return image.convert("RGB")


@torch.inference_mode()
def embed(folder: str) -> tuple[torch.Tensor, list[int]]:
    images = datasets.ImageFolder(folder, transform, loader=load)
    workers = min(8, (os.cpu_count() or 1) // 2)
    batches = DataLoader(images, 128 if device == "cuda" else 16, num_workers=workers)
    with torch.autocast(device, torch.bfloat16, tuned and has_bfloat16):
        features = [model(x.to(device, memory_format=layout)).float().cpu() for x, _ in batches]
    return torch.cat(features), images.targets


if __name__ == "__main__":
    source, *others = map(embed, folders)
    for target in others:
        from sklearn.linear_model import LogisticRegression

        print(f"accuracy {LogisticRegression(max_iter=1000).fit(*source).score(*target):.1%}")
