"""The studies in docs/results.md: `python -m benchmarks.accuracy STUDY [OPTIONS]`."""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import induda
from induda.data.reader import list_images
from induda.errors import IndudaError
from induda.project.settings import anchored, parse_assignments

Runs = Iterator[tuple[str, dict[str, Any]]]

_FLOW = (
    "",
    "flow.steps=0",
    "flow.steps=1000 flow.lr=1e-3",
    *(f"align.gamma={gamma}" for gamma in (0, 0.5, 2)),
)
_ABLATIONS = (
    "",
    "flow.swap=0",
    "flow.con=0",
    "flow.kind=two-flows",
    "flow.kind=doublemap",
    "align.noise=false",
    *(f"flow.blocks={blocks}" for blocks in (1, 2, 3, 4)),
    "flow.distance=l2",
    "align.distance=l2",
    "flow.distance=l2 align.distance=l2",
    "label.method=kmeans",
    "label.method=kmeans label.d0=0.05",
    "align.loss=can align.gamma=0.3 align.softmax=true",
    *(f"tau_frac={share}" for share in (0.125, 0.25, 0.75, 1.0)),
)
_SABOTAGE = (
    "align.lr=100",
    "align.head_lr=1000",
    "align.lr=10 align.pseudo_weight=0 label.method=kmeans label.memory=0",
    "align.noise=false align.distance=l2 align.gamma=100 align.lr=0.1 label.memory=0",
    "label.method=kmeans label.d0=0.002",
    "pretrain.steps=3",
)


def _settings(*variants: str) -> Callable[[str, Path], Runs]:
    return lambda target, scratch: (
        (v or "default", parse_assignments(v.split())) for v in variants
    )


def _unequal(target: str, scratch: Path) -> Runs:
    """Class sizes that fall 10 to 1 in a random order, and every third class alone."""
    by_class = defaultdict(list)
    for entry in list_images(target):
        by_class[entry.folders[-1]].append(entry.file)
    ranks = np.random.default_rng(0).permutation(len(by_class)) / (len(by_class) - 1)
    for name, shares in [("skewed", 10.0**-ranks), ("a third", np.arange(len(ranks)) % 3 == 0)]:
        random = np.random.default_rng(0)
        kept = (
            random.permutation(f)[: round(s * len(f))]
            for f, s in zip(by_class.values(), shares * 1.0, strict=True)
        )
        (scratch / f"{name}.txt").write_text("\n".join(np.concatenate(list(kept))))
        yield name, {"target": str(scratch / f"{name}.txt")}


STUDIES = {
    "one": _settings(""),
    "seeds": _settings(*(f"seed={seed}" for seed in range(8))),
    "flow": _settings(*_FLOW),
    "ablations": _settings(*_ABLATIONS),
    "sabotage": _settings(*_SABOTAGE),
    "unequal": _unequal,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--source", default="digits/fonts")
    parser.add_argument("--target", default="digits/handwritten")
    parser.add_argument("--preset", action="append", default=[])
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    domains = {"source": options.source, "target": options.target}
    base = anchored(domains | parse_assignments(options.set), Path.cwd())

    probes = [
        f"{what}_from_{half}" for what in ("class", "domain") for half in ("invariant", "specific")
    ]
    columns = ["source_only_accuracy", "accuracy", *probes]
    print(f"| Run | {' | '.join(columns)} | Verdict |\n|---|{'---:|' * len(columns)}---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, values in STUDIES[options.study](base["target"], Path(scratch)):
            values = base | values
            source, target = values.pop("source"), values.pop("target")
            try:
                metrics = induda.adapt(source, target, options.preset, values).metrics
            except IndudaError as fault:
                print(f"| {name} | {fault} |", flush=True)
                continue
            scores = " | ".join(f"{100 * metrics[column]:.1f}" for column in columns)
            print(f"| {name} | {scores} | {metrics['verdict']} |", flush=True)


if __name__ == "__main__":
    main()
