"""SGD and AdamW, with a state that is plain named tensors and a rate that lives on the device.

These call torch's fused functions directly. Its `Optimizer` classes import the compiler, which
takes over a second in each stage that trains.
"""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from induda.storage.tensors import under

Kind = Literal["sgd", "adamw"]


class Group(NamedTuple):
    parameters: dict[str, Tensor]
    rate: float


class Optimiser:
    def __init__(self, kind: Kind, groups: Iterable[Group], clip: float | None = None) -> None:
        self.kind = kind
        self.groups = list(groups)
        self.clip = clip
        self.parameters = {n: p for group in self.groups for n, p in group.parameters.items()}
        self.state: dict[str, Tensor] = {}
        for name, parameter in self.parameters.items():
            self.state[f"momentum.{name}"] = torch.zeros_like(parameter)
            if kind == "adamw":
                self.state[f"variance.{name}"] = torch.zeros_like(parameter)
                self.state[f"steps.{name}"] = parameter.new_zeros(())

    def tensors(self) -> dict[str, Tensor]:
        return {f"optimiser.{name}": tensor for name, tensor in self.state.items()}

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        """Carry on from the `tensors` of an earlier round, if they hold a state."""
        for name, tensor in under("optimiser", tensors).items():
            self.state[name].copy_(tensor)

    def step(self, loss: Tensor, factor: Tensor) -> None:
        """Descend on `loss`, at each group's rate times `factor`."""
        for parameter in self.parameters.values():
            parameter.grad = None
        loss.backward()
        if self.clip:
            torch.nn.utils.clip_grad_norm_(self.parameters.values(), self.clip, foreach=True)
        with torch.no_grad():
            for group in self.groups:
                used = {n: (p, p.grad) for n, p in group.parameters.items() if p.grad is not None}
                self._update(used, group.rate * factor)

    def _update(self, used: dict[str, tuple[Tensor, Tensor]], rate: Tensor) -> None:
        def state(kind: str) -> list:
            return [self.state[f"{kind}.{name}"] for name in used]

        parameters = [parameter for parameter, _ in used.values()]
        gradients = [gradient for _, gradient in used.values()]
        if self.kind == "sgd":
            sgd(
                parameters,
                gradients,
                state("momentum"),
                fused=True,
                lr=rate,
                momentum=0.9,
                weight_decay=5e-4,
                dampening=0,
                nesterov=False,
                maximize=False,
            )
        else:
            adamw(
                parameters,
                gradients,
                state("momentum"),
                state("variance"),
                [],
                state("steps"),
                fused=True,
                lr=rate,
                beta1=0.9,
                beta2=0.999,
                eps=1e-8,
                weight_decay=0.01,
                amsgrad=False,
                maximize=False,
            )
