"""The parameters of a run, with their types and ranges. `params.yaml` explains each.

Their defaults are in project/template/params.yaml alone.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from induda.models.traits import traits_of


def _piece(*built_in: str) -> Meta:
    """One of ours by name, or one of the user's by import path."""
    return Meta(
        pattern=rf"^({'|'.join(built_in)}|\w+([.:]\w+)+)$",
        description=f"{' or '.join(sorted(built_in))}, or an import path such as my_module:name",
    )


Auto = Literal["auto"]
Text = Annotated[str, Meta(min_length=1)]
Share = Annotated[float, Meta(gt=0, le=1)]
Weight = Annotated[float, Meta(ge=0, le=1e6)]
Rate = Annotated[float, Meta(gt=0, le=1e6)]
Steps = Annotated[int, Meta(ge=0, le=1_000_000)]
Count = Annotated[int, Meta(ge=1, le=1000)]
Distance = Annotated[str, _piece("cdd", "l2")]


class Section(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    pass


class ModelParams(Section, frozen=True):
    light: bool
    train_blocks: Count | Auto
    flip: bool | Auto
    second_backbone: Text | None


class PretrainParams(Section, frozen=True):
    steps: Steps | Auto


class LabelParams(Section, frozen=True):
    method: Annotated[str, _piece("refined", "kmeans")]
    confident: Annotated[list[Share], Meta(min_length=1)]
    d0: Share | None
    memory: Annotated[float, Meta(ge=0, lt=1)]


class BatchParams(Section, frozen=True):
    classes: Annotated[int, Meta(ge=2, le=100)]
    per_class: Annotated[int, Meta(ge=1, le=100)]


class FlowParams(Section, frozen=True):
    kind: Annotated[str, _piece("coupling", "two-flows", "doublemap")]
    blocks: Annotated[int, Meta(ge=1, le=32)]
    steps: Steps
    lr: Rate
    swap: Weight
    con: Weight
    distance: Distance


class AlignParams(Section, frozen=True):
    loss: Annotated[str, _piece("induda", "can")]
    gamma: Weight
    distance: Distance
    noise: bool
    softmax: bool
    pseudo_weight: Weight
    augment: Literal["auto", "photo", "paper", "digits"]
    steps: Steps
    lr: Rate | Auto
    head_lr: Rate | Auto


class ScheduleParams(Section, frozen=True):
    rounds: Count
    power: Annotated[float, Meta(ge=0, le=10)]


class EvaluateParams(Section, frozen=True):
    refit_head: bool


class RunConfig(Section, frozen=True):
    source: Text
    target: Text
    labels: Text | None
    backbone: Text
    weights: Text | None
    image_size: Annotated[int, Meta(ge=8, le=1024)] | Auto
    seed: Annotated[int, Meta(ge=0)]
    rounds: Annotated[int, Meta(ge=0, le=100)]
    tau_frac: Share
    model: ModelParams
    pretrain: PretrainParams
    label: LabelParams
    batch: BatchParams
    flow: FlowParams
    align: AlignParams
    schedule: ScheduleParams
    evaluate: EvaluateParams
    previous: dict[str, int]

    @property
    def input_size(self) -> int:
        """Side of the network's input."""
        return traits_of(self.backbone).size if self.image_size == "auto" else self.image_size

    @property
    def stored_size(self) -> int:
        """Side of a stored image, whose centre is the input: 256 for 224."""
        whole = self.input_size <= 32 or not traits_of(self.backbone).cropped
        return self.input_size if whole else self.input_size * 8 // 7
