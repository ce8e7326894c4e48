"""One round of training the flow, on stored features."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from induda.method.batches import draw_batches
from induda.method.decomposition import Noise, fit_noise, flow_losses
from induda.method.distances import DISTANCES
from induda.method.flows import FLOWS, Flow
from induda.params import RunConfig
from induda.storage.tensors import prefixed, read_tensors, under, write_tensors
from induda.training.loop import decay, train
from induda.training.optimiser import Group, Optimiser
from induda.training.pseudo_labels import PseudoLabels
from induda.training.rounds import Features


class TrainedFlow(NamedTuple):
    flow: Flow
    kind: str
    blocks: int
    noise: Noise
    optimiser: dict[str, Tensor]

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "TrainedFlow":
        tensors, info = read_tensors(folder / "flow.safetensors", device)
        noise = Noise(**under("noise", tensors))
        flow = FLOWS[info["kind"]](len(noise.deviation), info["blocks"]).to(device)
        flow.load_state_dict(under("flow", tensors))
        return cls(flow, info["kind"], info["blocks"], noise, tensors)

    def save(self, folder: Path) -> None:
        tensors = prefixed("flow", self.flow.state_dict()) | prefixed("noise", self.noise._asdict())
        info = {"kind": self.kind, "blocks": self.blocks}
        write_tensors(folder / "flow.safetensors", tensors | self.optimiser, info)


def train_flow(
    earlier: TrainedFlow | None,
    features: Features,
    labels: PseudoLabels,
    masks: Tensor,
    params: RunConfig,
    round_: int,
) -> tuple[TrainedFlow, Tensor]:
    """The flow after this round, and its losses (steps, 3): swap, con, size."""
    settings, device = params.flow, masks.device
    flow = earlier.flow if earlier else FLOWS[settings.kind](masks.shape[1], settings.blocks)
    flow.to(device)
    optimiser = Optimiser("adamw", [Group(dict(flow.named_parameters()), settings.lr)])
    optimiser.restore(earlier.optimiser if earlier else {})

    def losses(classes: Tensor, source: Tensor, target: Tensor) -> dict[str, Tensor]:
        fs, ft = features.source[source].float(), features.target[target].float()
        return flow_losses(flow, fs, ft, masks[classes, None], DISTANCES[settings.distance])

    batches = draw_batches(
        features.source_labels,
        labels.label,
        labels.confident,
        settings.steps,
        params.batch.classes,
        params.batch.per_class,
    )
    record = train(
        losses,
        {"swap": settings.swap, "con": settings.con, "size": 1.0},
        optimiser,
        zip(*batches, strict=True),
        decay(params.schedule, round_, len(batches.classes)).to(device),
        f"round {round_}, flow",
    )
    noise = fit_noise(
        flow,
        features.source,
        features.source_labels,
        features.target[labels.confident],
        labels.label[labels.confident],
    )
    return TrainedFlow(flow, settings.kind, settings.blocks, noise, optimiser.tensors()), record
