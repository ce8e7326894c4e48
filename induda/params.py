"""The parameters of a run, with their types and ranges. `params.yaml` explains each.

Their defaults are in project/template/params.yaml alone.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from induda.models.traits import stored_side, traits_of


def _piece(*built_in: str) -> Meta:
    """One of ours by name, or one of the user's by import path."""
    return Meta(
        pattern=rf"^({'|'.join(built_in)}|\w+([.:]\w+)+)$",
        description=f"{' or '.join(sorted(built_in))}, or an import path such as my_module:name",
    )


_COLOURS = Meta(min_length=3, max_length=3)
Auto = Literal["auto"]
Text = Annotated[str, Meta(min_length=1)]
Share = Annotated[float, Meta(gt=0, le=1)]
Weight = Annotated[float, Meta(ge=0, le=1e6)]
Rate = Annotated[float, Meta(gt=0, le=1e6)]
Steps = Annotated[int, Meta(ge=0, le=1_000_000)]
Count = Annotated[int, Meta(ge=1, le=1000)]
Side = Annotated[int, Meta(ge=8, le=1024)]
Distance = Annotated[str, _piece("cdd", "l2")]


class Section(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    pass


class ModelParams(Section, frozen=True):
    light: bool
    train_blocks: Count | Auto
    flip: bool | Auto
    second_backbone: Text | None
    resize: Side | Auto
    mean: Annotated[list[Annotated[float, Meta(ge=0, le=1)]], _COLOURS] | Auto
    std: Annotated[list[Share], _COLOURS] | Auto


class PretrainParams(Section, frozen=True):
    steps: Steps | Auto


class LabelParams(Section, frozen=True):
    method: Annotated[str, _piece("refined", "kmeans")]
    confident: Annotated[list[Share], Meta(min_length=1)]
    d0: Share | None
    memory: Annotated[float, Meta(ge=0, lt=1)]


class BatchParams(Section, frozen=True):
    classes: Annotated[int, Meta(ge=2, le=100)]
    per_class: Annotated[int, Meta(ge=1, le=100)] | Auto

    def shape(self, all_classes: int) -> tuple[int, int]:
        """Classes, and images of each. `auto` keeps a batch of few classes large enough."""
        filled = max(3, 30 // min(self.classes, all_classes))
        return self.classes, filled if self.per_class == "auto" else self.per_class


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
    optimiser: Literal["auto", "sgd", "adamw"]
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
    image_size: Side | Auto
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
        """Side of a stored image, whose centre is the input."""
        usual = stored_side(self.backbone, self.input_size)
        return usual if self.model.resize == "auto" else self.model.resize

    @property
    def stored_sizes(self) -> list[int]:
        """With the second backbone's, where that is another."""
        second = self.model.second_backbone
        own = stored_side(second, traits_of(second).size) if second else self.stored_size
        return list(dict.fromkeys([self.stored_size, own]))
