"""The CUDA path's acceptance. It needs no DVC or network. With no GPU it is a rehearsal.

`$INDUDA_DATA` holds Office-31. Weights come from the hub's cache, or else from files such as
`$INDUDA_DATA/weights/resnet50.tv_in1k.safetensors`.
"""

import json
import os
import shutil
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import induda
from benchmarks.images import folder_of, generate, linked
from benchmarks.measure import Bench

AGREEMENT = 0.9  # between the labels of two runs that differ by rounding and random draws
LOSS_TOLERANCE = 0.1
MOST_BYTES = 8e9
LEAST_ACCURACY = {"resnet50": 0.93, "siglip2": 0.97, "paper": 0.85}
_BRIEF = {"rounds": 2, "pretrain.steps": 200, "flow.steps": 30, "align.steps": 30}
_REHEARSAL = {"rounds": 1, "image_size": 64, "flow.steps": 2, "align.steps": 2}

Outcome = tuple[bool, str]


def accept(bench: Bench) -> None:
    """Every check runs whatever the others find, since a GPU's time is short."""
    import torch

    on_gpu = torch.cuda.is_available()
    checks: dict[str, Callable[[], Outcome]] = {
        "Graph replay against eager steps": partial(_replay, bench),
        "This device against the CPU": partial(_against_cpu, bench),
        **{f"A>W, `{name}`": partial(_office, bench, name, on_gpu) for name in LEAST_ACCURACY},
    }
    if on_gpu and shutil.which("dvc"):
        checks["A>W by `dvc repro`"] = partial(_repro, bench)
    failed = 0
    for name, check in checks.items():
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()
        try:
            passed, note = check()
        except Exception:
            traceback.print_exc()
            passed, note = False, "it raised"
        peak = torch.cuda.max_memory_allocated() if on_gpu else 0
        passed &= peak < MOST_BYTES
        failed += not passed
        cells = name, f"{time.perf_counter() - start:.1f}", f"{peak / 1e9:.2f}" * on_gpu
        print(f"| {' | '.join(cells)} | {'passed' if passed else 'FAILED'}: {note} |", flush=True)
    if not on_gpu:
        print("\nThis was a rehearsal: with no GPU, nothing was captured, and A>W was cut short.")
    if failed:
        sys.exit(f"{failed} checks failed.")


def _patterns(bench: Bench) -> list[Path]:
    return [generate(bench.root / f"patterns-{seed}", 360, 32, seed) for seed in (1, 2)]


def _replay(bench: Bench) -> Outcome:
    """Both the flow's steps and the alignment's."""
    from induda.training import align, flow, loop

    source, target = _patterns(bench)

    def losses(capturable: bool) -> list[Any]:
        records = []

        def train(*arguments: Any, **options: Any) -> Any:
            options["capturable"] = capturable
            records.append(loop.train(*arguments, **options))
            return records[-1]

        with mock.patch.object(flow, "train", train), mock.patch.object(align, "train", train):
            induda.adapt(source, target, ["demo"], _BRIEF)
        return [record[-10:].mean(0) for record in records]

    pairs = zip(losses(True), losses(False), strict=True)
    largest = max(float((replayed - eager).norm() / eager.norm()) for replayed, eager in pairs)
    return largest < LOSS_TOLERANCE, f"the last losses of a stage differ by {largest:.1%} at most"


def _against_cpu(bench: Bench) -> Outcome:
    source, target = _patterns(bench)
    here = induda.adapt(source, target, ["demo"], _BRIEF)
    here.save(model := bench.root / "model")
    words = sys.executable, "-m", "benchmarks.gpu", source, target, model
    output = bench.run(*words, cwd=Path(__file__).parents[1], CUDA_VISIBLE_DEVICES="").output
    labels = here.predictions["label"].to_pylist()
    trained, loaded = (
        sum(a == b for a, b in zip(labels, theirs, strict=True)) / len(labels)
        for theirs in json.loads(output.splitlines()[-1])
    )
    note = f"the CPU's run shares {trained:.1%} of the labels, and this model on it {loaded:.1%}"
    return trained >= AGREEMENT and loaded == 1, note


def _office(bench: Bench, preset: str, on_gpu: bool) -> Outcome:
    from induda.training import align, loop

    share, values = (1.0, {}) if on_gpu else (0.1, _REHEARSAL)
    source, target = (
        linked(bench.root / f"{name}-{share}", folder_of(f"office-31/{name}"), share)
        for name in ("amazon", "webcam")
    )
    step_seconds = []

    def train(*arguments: Any, **options: Any) -> Any:
        start, record = time.perf_counter(), loop.train(*arguments, **options)
        step_seconds.append((time.perf_counter() - start) / len(record))
        return record

    bench.cold()
    with mock.patch.object(align, "train", train):
        metrics = induda.adapt(source, target, [preset], {**values, **_weights(preset)}).metrics
    note = f"{metrics['accuracy']:.1%}; {1000 * min(step_seconds) / 60:.2f} ms an image in a step"
    return not on_gpu or metrics["accuracy"] >= LEAST_ACCURACY[preset], note


def _repro(bench: Bench) -> Outcome:
    values = {"source": "office-31/amazon", "target": "office-31/webcam", **_weights("resnet50")}
    options = [word for key, value in values.items() for word in ("--set", f"{key}={value}")]
    project = bench.cold().project("gpu", "--preset", "resnet50", *options)
    return True, f"{bench.run('dvc', 'repro', cwd=project).seconds:.0f} s"


def _weights(preset: str) -> dict[str, str]:
    from induda.in_process import configure

    name = f"{configure([preset], {}).backbone}.safetensors"
    file = Path(os.getenv("INDUDA_DATA", ""), "weights", name).absolute()
    return {"weights": str(file)} if file.exists() else {}


if __name__ == "__main__":  # the CPU's side of `_against_cpu`
    *domains, folder = sys.argv[1:]
    found = induda.adapt(domains[0], domains[1], ["demo"], _BRIEF).predictions.to_pydict()
    predicted = induda.load(folder).predict(Path(domains[1], path) for path in found["path"])
    print(json.dumps([found["label"], [prediction.label for prediction in predicted]]))
