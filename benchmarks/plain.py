"""The baseline: a plain PyTorch DataLoader loop on ResNet-50. It imports nothing of IndUDA.

`predict` is float32, as people write it. `predict-tuned` and `step` have channels-last, and
bfloat16 where the hardware has it.
"""

import os
import sys
import time

import timm
import torch
from torch.utils.data import ConcatDataset, DataLoader
from torchvision import datasets, transforms

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BFLOAT16 = DEVICE == "cuda" or (
    torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu._is_avx512_bf16_supported()
)
STEPS, UNTIMED_STEPS = (60, 10) if DEVICE == "cuda" else (8, 2)


def loader(folders: list[str], batch: int, *changes: object) -> DataLoader:
    normalise = transforms.Normalize(
        timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
    )
    transform = transforms.Compose([*changes, transforms.ToTensor(), normalise])
    images: ConcatDataset = ConcatDataset([datasets.ImageFolder(f, transform) for f in folders])
    workers = min(8, (os.cpu_count() or 1) // 2)
    return DataLoader(images, batch, shuffle=True, num_workers=workers, pin_memory=DEVICE == "cuda")


def network(tuned: bool) -> torch.nn.Module:
    model = timm.create_model("resnet50.tv_in1k", pretrained=True).to(DEVICE)
    return model.to(memory_format=torch.channels_last) if tuned else model


def predict(folders: list[str], tuned: bool) -> None:
    model = network(tuned).eval()
    batch = 128 if DEVICE == "cuda" else 16
    with torch.inference_mode(), torch.autocast(DEVICE, torch.bfloat16, tuned and BFLOAT16):
        for images, _ in loader(
            folders, batch, transforms.Resize((256, 256)), transforms.CenterCrop(224)
        ):
            model(images.to(DEVICE)).argmax(1).tolist()


def step(folders: list[str]) -> None:
    """Prints the seconds for a step of cross-entropy on 60 images, with a frozen start."""
    model = network(tuned=True)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(not name.startswith(("conv1", "bn1", "layer1")))
    optimiser = torch.optim.SGD(model.parameters(), 4e-3, momentum=0.9, fused=True)
    crop = transforms.RandomResizedCrop(224, (0.35, 1))
    batches = iter(loader(folders, 60, crop, transforms.RandomHorizontalFlip()))
    for number in range(UNTIMED_STEPS + STEPS):
        if number == UNTIMED_STEPS:
            start = time.perf_counter()
        images, labels = (part.to(DEVICE) for part in next(batches))
        with torch.autocast(DEVICE, torch.bfloat16, BFLOAT16):
            loss = torch.nn.functional.cross_entropy(model(images), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    loss.item()
    print((time.perf_counter() - start) / STEPS)


if __name__ == "__main__":
    mode, *paths = sys.argv[1:]
    step(paths) if mode == "step" else predict(paths, tuned=mode == "predict-tuned")
