"""One round of training the flow, on stored features."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from induda.device import start_stage
from induda.method.batches import draw_batches
from induda.method.decomposition import Noise, fit_noise, flow_losses
from induda.method.distances import DISTANCES
from induda.method.flows import FLOWS, Flow
from induda.params import FlowParams, RunConfig
from induda.plugins import piece
from induda.storage.tensors import prefixed, read_tensors, under, write_tensors
from induda.training.loop import decay, train
from induda.training.optimiser import Group, Optimiser
from induda.training.state import Features, PseudoLabels


class TrainedFlow(NamedTuple):
    flow: Flow
    noise: Noise
    optimiser: dict[str, Tensor]
    losses: Tensor  # (steps, 3): swap, con, size. Only of the round just trained

    @classmethod
    def load(cls, folder: Path, params: FlowParams, device: torch.device) -> "TrainedFlow":
        """The kind comes from the parameters, since a file must never choose what is imported."""
        tensors, _ = read_tensors(folder / "flow.safetensors", device)
        noise = Noise(**under("noise", tensors))
        flow = _new_flow(params, len(noise.deviation)).to(device)
        flow.load_state_dict(under("flow", tensors))
        return cls(flow, noise, tensors, torch.zeros(0, 3))

    def save(self, folder: Path, params: FlowParams) -> None:
        tensors = prefixed("flow", self.flow.state_dict()) | prefixed("noise", self.noise._asdict())
        info = {"kind": params.kind, "blocks": params.blocks}
        write_tensors(folder / "flow.safetensors", tensors | self.optimiser, info)


def train_flow(
    earlier: TrainedFlow | None,
    features: Features,
    labels: PseudoLabels,
    masks: Tensor,
    config: RunConfig,
    round_: int,
) -> TrainedFlow:
    params, device = config.flow, start_stage(config.seed, "flow", round_)
    flow = earlier.flow if earlier else _new_flow(params, masks.shape[1]).to(device)
    distance = piece(DISTANCES, params.distance)
    optimiser = Optimiser("adamw", [Group(dict(flow.named_parameters()), params.lr)])
    optimiser.restore(earlier.optimiser if earlier else {})

    def losses(classes: Tensor, source: Tensor, target: Tensor) -> dict[str, Tensor]:
        fs, ft = features.source[source].float(), features.target[target].float()
        return flow_losses(flow, fs, ft, masks[classes, None], distance)

    batches = draw_batches(
        features.source_labels,
        labels.label,
        labels.confident,
        params.steps,
        *config.batch.shape(len(masks)),
    )
    record = train(
        losses,
        {"swap": params.swap, "con": params.con, "size": 1.0},
        optimiser,
        zip(*batches, strict=True),
        decay(config.schedule, round_, len(batches.classes)).to(device),
        f"round {round_}, flow",
        capturable=params.kind in FLOWS and params.distance in DISTANCES,  # a user's may wait
    )
    noise = fit_noise(
        flow,
        features.source,
        features.source_labels,
        features.target[labels.confident],
        labels.label[labels.confident],
    )
    return TrainedFlow(flow, noise, optimiser.tensors(), record)


def _new_flow(params: FlowParams, channels: int) -> Flow:
    return piece(FLOWS, params.kind)(channels, params.blocks)
