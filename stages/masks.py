"""Build the mask bank from the source model's gradients."""

import torch.nn.functional as F

from induda import layout
from induda.device import pick_device
from induda.method.masks import mask_bank
from induda.models.domains import CHECKPOINT
from induda.params import RunConfig
from induda.stages._run import run
from induda.storage.tensors import read_tensors, write_tensors
from induda.training.state import Features


def stage(config: RunConfig) -> str:
    device = pick_device()
    checkpoint, _ = read_tensors(layout.PRETRAIN / CHECKPOINT, device)
    weight, bias = checkpoint["source.head.weight"], checkpoint["source.head.bias"]
    stored = Features.load(layout.PRETRAIN, device)
    bank = mask_bank(
        lambda f: F.linear(f, weight, bias), stored.source, stored.source_labels, config.tau_frac
    )
    write_tensors(layout.MASKS, {"masks": bank})
    return f"{int(bank[0].sum())} of {bank.shape[1]} channels kept for each of {len(bank)} classes"


if __name__ == "__main__":
    run("masks", stage)
