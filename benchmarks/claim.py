"""The paper's claim, on a MobileNetV4 that trains whole: `python -m benchmarks.claim`.

Each run is kept in the cache folder, so the study resumes, and `--table` prints what it has.
"""

import argparse
import copy
import json
import statistics
import tempfile
from collections import defaultdict
from contextlib import nullcontext
from itertools import product
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from benchmarks.study.features import path_of, stored
from induda.data.cache import cache_folder
from induda.in_process import configure
from induda.labelling import UNTAUGHT
from induda.method.alignment import alignment_losses
from induda.method.masks import mask_bank
from induda.startup import tune_process
from induda.training.align import align
from induda.training.finish import finish
from induda.training.flow import train_flow
from induda.training.labelling import pseudo_label
from induda.training.start import embed_target, pretrain

TASKS = (
    ("signs/germany", "signs/belgium"),
    ("grocery/studio", "grocery/store"),
    ("aerial/rsscn7", "aerial/ucmerced"),
    ("pacs/photo", "pacs/cartoon"),
)
MOST_IMAGES = 500
SEEDS, SEEDS_OF_DEPARTURES = 3, 1
COMMON = {
    "backbone": "mobilenetv4_conv_small.e2400_r224_in1k",
    "image_size": 96,
    "model.train_blocks": 99,
    "model.flip": False,
    "batch.classes": 5,
    "rounds": 3,
    "schedule.rounds": 3,
    "flow.steps": 100,
    "align.steps": 40,
    "align.gamma": 0.5,
}
RECIPES: dict[str, dict[str, Any]] = {
    "the paper's": {
        "label.method": "kmeans",
        "label.memory": 0.0,
        "align.softmax": True,
        "align.pseudo_weight": 0.0,
        "evaluate.refit_head": False,
    },
    "ours": {},
}
NONE, NEW_MASKS, BY_GRADIENT = "No alignment", "Masks of each round", "Weight by gradient size"
VARIANTS: dict[str, dict[str, Any]] = {
    NONE: {"align.gamma": 0.0, "flow.steps": 0},
    "CAN": {"align.loss": "can", "align.gamma": 0.3, "align.softmax": True, "flow.steps": 0},
    "Untrained flow": {"flow.steps": 0},
    "IndUDA": {},
    NEW_MASKS: {},
    "Ten short rounds": {
        "rounds": 10,
        "schedule.rounds": 10,
        "flow.steps": 30,
        "align.steps": 12,
        "label.confident": [0.5] * 3 + [0.625] * 4 + [0.75],
    },
    "A longer flow": {"flow.steps": 500, "flow.lr": 1e-3},
    BY_GRADIENT: {"align.gamma": 1.0},
}
RUNS = cache_folder() / "study" / "claim.jsonl"


def _balanced(live: Tensor, *others: Any) -> dict[str, Tensor]:
    """L_align, scaled to pull on the features as hard as the source's cross-entropy does."""
    terms = alignment_losses(live, *others)
    wanted, found = (
        torch.autograd.grad(terms[name], live, retain_graph=True)[0].norm()
        for name in ("source", "align")
    )
    return terms | {"align": terms["align"] * wanted / (found + 1e-12)}


def run_task(task: tuple[str, str], seed: int, wanted: list[tuple[str, str]]) -> None:
    """As `adapt_classifier`, but the variants share all that comes before the rounds."""
    config = configure(["resnet50"], COMMON | {"seed": seed})
    with tempfile.TemporaryDirectory() as scratch:
        (source, numbers, classes), (target, truth, _) = (
            stored(path_of(name), config.stored_sizes, Path(scratch, name), MOST_IMAGES)
            for name in task
        )
        first, frozen = embed_target(pretrain(source, numbers, classes, config), target, config)
        taught = torch.full((len(truth),), UNTAUGHT)
        for recipe, variant in wanted:
            values = COMMON | RECIPES[recipe] | VARIANTS[variant] | {"seed": seed}
            config, state = configure(["resnet50"], values), copy.deepcopy(first)
            balanced = mock.patch("induda.training.align.alignment_losses", _balanced)
            labels = flow = None
            for round_ in range(1, config.rounds + 1):
                if round_ == 1 or variant == NEW_MASKS:
                    masks = mask_bank(state.model.source.head, *state.features[:2], config.tau_frac)
                labels = pseudo_label(state.features, frozen, taught, labels, config, round_)
                flow = train_flow(flow, state.features, labels, masks, config, round_)
                with balanced if variant == BY_GRADIENT else nullcontext():
                    state = align(state, source, target, labels, flow, masks, config, round_)
            last = state.model.target, state.features, state.history
            found = finish(*last, frozen, taught, labels, None, masks, target, config)
            pairs = zip(found.rows["label"].to_pylist(), truth, strict=True)
            accuracy = 100 * statistics.mean(name == found.classes[y] for name, y in pairs)
            with RUNS.open("a") as runs:
                print(json.dumps([task[1], seed, recipe, variant, accuracy]), file=runs)


def finished() -> dict[tuple[str, int, str, str], float]:
    lines = RUNS.read_text().splitlines() if RUNS.exists() else []
    return {tuple(run[:4]): run[4] for run in map(json.loads, lines)}


def _with_spread(scores: list[float]) -> str:
    spread = f" ± {statistics.stdev(scores):.1f}" if len(scores) > 1 else ""
    return f"{statistics.mean(scores):.1f}{spread}"


def print_table() -> None:
    """The spread is the deviation over seeds, and for the gain its standard error over pairs."""
    runs, names = finished(), [target for _, target in TASKS]
    print(f"| Recipe | Variant | {' | '.join(names)} | Mean | Over no alignment |")
    print(f"|---|---|{'---:|' * (len(names) + 2)}")
    for recipe, variant in product(RECIPES, VARIANTS):
        by_task, gains = defaultdict(list), []
        for (task, seed, *kind), accuracy in runs.items():
            if kind == [recipe, variant]:
                by_task[task].append(accuracy)
                gains.append(accuracy - runs[task, seed, recipe, NONE])
        if all(by_task[name] for name in names):
            means = [statistics.mean(by_task[name]) for name in names]
            cells = [_with_spread(by_task[name]) for name in names]
            error = statistics.stdev(gains) / len(gains) ** 0.5
            gain = "" if variant == NONE else f"{statistics.mean(gains):+.1f} ± {error:.1f}"
            cells += [f"{statistics.mean(means):.1f}", gain]
            print(f"| {recipe} | {variant} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", action="store_true", help="Run nothing.")
    options = parser.parse_args()
    tune_process()
    RUNS.parent.mkdir(parents=True, exist_ok=True)
    for seed, task in () if options.table else product(range(SEEDS), TASKS):
        kinds = list(product(RECIPES, list(VARIANTS)[:4]))
        if seed < SEEDS_OF_DEPARTURES:  # on our recipe, since its defaults follow them
            kinds += product(["ours"], list(VARIANTS)[4:])
        if wanted := [kind for kind in kinds if (task[1], seed, *kind) not in finished()]:
            run_task(task, seed, wanted)
    print_table()


if __name__ == "__main__":
    main()
