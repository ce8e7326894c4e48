"""Keeping the head of a user's classifier, so that source only is their model."""

import logging
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from induda.models.checkpoints import head_layers, read_checkpoint
from induda.models.classifier import Classifier
from induda.tensor_ops import sample_per_class

_log = logging.getLogger(__name__)
MOST_MATCHED = 10_000
SUSPECT_BELOW = 0.7  # the mean recall on the source


def keep_own_head(model: Classifier, weights: str, features: Tensor, labels: Tensor) -> bool:
    """Give `model` the checkpoint's head if it fits, with its outputs in the classes' order."""
    layers = head_layers(read_checkpoint(Path(weights).expanduser()), model.backbone)
    if not layers:
        return False
    classes, channels = model.head.weight.shape
    weight, bias = (part.to(model.device) for part in layers[-1])
    if classes == 2 and len(weight) == 1:  # one logit, as a sigmoid takes it
        weight, bias = F.pad(weight, (0, 0, 1, 0)), F.pad(bias, (1, 0))
    if len(layers) > 1 or weight.shape != (classes, channels):
        cause = f"it has {len(weight)} outputs, and the source has {classes} classes"
        cause = cause if len(weight) != classes else "it is not one linear layer on the features"
        _log.warning(f"the head in {weights} is dropped, and a new one is fitted: {cause}.")
        return False

    from scipy.optimize import linear_sum_assignment  # slow to import

    rows = sample_per_class(labels, MOST_MATCHED)
    outputs = F.linear(features[rows].float(), weight, bias).softmax(1)
    shares = F.normalize(F.one_hot(labels[rows], classes).T.float(), p=1)
    order = linear_sum_assignment((shares @ outputs).cpu().numpy(), maximize=True)[1].tolist()
    model.set_head(weight[order], bias[order])

    is_right = outputs[:, order].argmax(1) == labels[rows]
    recall = float(torch.mean(shares @ is_right.float()))
    kept = f"The head in {weights} is kept. It is right on {recall:.0%} of a typical source class."
    if recall < SUSPECT_BELOW:
        _log.warning(
            f"{kept} If that is too little, set `image_size`, `model.resize`, `model.mean` and "
            "`model.std` as it was trained."
        )
    else:
        _log.info(kept)
    return True
