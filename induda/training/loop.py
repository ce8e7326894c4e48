"""The one training loop. No step waits for the device, so on CUDA it replays as a graph."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import torch
from torch import Tensor

from induda.console import progress
from induda.errors import IndudaError
from induda.params import ScheduleParams
from induda.training.optimiser import Optimiser

_EAGER_STEPS = 3  # before capture, so that libraries have made their first allocations
_STEPS_THAT_REPAY_CAPTURE = 20
_STEPS_BETWEEN_CHECKS = 100


def train(
    losses: Callable[..., Mapping[str, Tensor]],
    weights: Mapping[str, float],
    optimiser: Optimiser,
    batches: Iterable[Sequence[Tensor]],
    factors: Tensor,
    what: str,
    capturable: bool = True,
) -> Tensor:
    """Descend on the weighted `losses(*batch)`, one step for each of the rate's `factors`.

    Returns each step's unweighted terms, in the order of `weights`.
    """

    def step(factor: Tensor, *batch: Tensor) -> Tensor:
        terms = losses(*batch)
        optimiser.step(torch.stack([w * terms[n] for n, w in weights.items()]).sum(), factor)
        return torch.stack([terms[name].detach() for name in weights])

    worth_it = factors.is_cuda and len(factors) >= _STEPS_THAT_REPAY_CAPTURE
    run = _Replayed(step) if capturable and worth_it else step
    record = factors.new_zeros(len(factors), len(weights))
    with progress(what.capitalize(), len(factors)) as advance:
        for index, batch in enumerate(batches):
            record[index] = run(factors[index], *batch)
            advance(1)
            if (index + 1) % _STEPS_BETWEEN_CHECKS == 0 or index + 1 == len(factors):
                _require_finite(record, list(weights), what)
    return record.cpu()


def decay(schedule: ScheduleParams, round_: int, steps: int, warm_up: int = 1) -> Tensor:
    """The rate's factors in one round: (1 + 10 p)^-power, with p running from 0 to 1.

    It must not depend on `rounds`, or adding a round would invalidate the earlier ones.
    """
    done = torch.arange((round_ - 1) * steps, round_ * steps)
    share = (done / max(1, schedule.rounds * steps)).clamp(max=1)
    return ((done + 1) / warm_up).clamp(max=1) * (1 + 10 * share) ** -schedule.power


def summarise(record: Tensor, names: Sequence[str]) -> str:
    """The steps taken, and the first terms' means over the last ten of them."""
    last = zip(names, record[-10:].mean(0).tolist(), strict=False) if len(record) else ()
    return ", ".join([f"{len(record)} steps", *(f"{name} {value:.2f}" for name, value in last)])


def _require_finite(record: Tensor, names: list[str], what: str) -> None:
    broken = (~record.isfinite()).nonzero()
    if len(broken):
        step, term = broken[0].tolist()
        raise IndudaError(
            f"{what}: the loss term `{names[term]}` turned {record[step, term].item()} at step "
            f"{step + 1}. Lower the learning rate (`align.lr`, `align.head_lr` or `flow.lr`)."
        )


class _Replayed:
    """A step that is captured as a CUDA graph after its first calls, and then replayed."""

    def __init__(self, step: Callable[..., Tensor]) -> None:
        self.step = step
        self.calls = 0
        self.stream = torch.cuda.Stream()
        self.graph = torch.cuda.CUDAGraph()

    def __call__(self, *inputs: Tensor) -> Tensor:
        self.calls += 1
        if self.calls <= _EAGER_STEPS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                result = self.step(*inputs)
            torch.cuda.current_stream().wait_stream(self.stream)
            return result
        if self.calls == _EAGER_STEPS + 1:
            self.inputs = [tensor.clone() for tensor in inputs]
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.result = self.step(*self.inputs)
        for static, tensor in zip(self.inputs, inputs, strict=True):
            static.copy_(tensor)
        self.graph.replay()
        return self.result
