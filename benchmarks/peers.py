"""IndUDA beside a plain PyTorch loop and SKADA, on the same images and backbone."""

import json
import re
import sys
from pathlib import Path

from benchmarks.images import enlarged, generate
from benchmarks.interfaces import AMAZON_TO_WEBCAM, has_gpu, office, office_folders
from benchmarks.measure import Bench, accuracy, report

PLAIN = (sys.executable, Path(__file__).with_name("plain.py"))


def predict(bench: Bench) -> None:
    model = _office(bench) / "out/model"
    inputs = {
        "24 generated JPEGs": generate(bench.root / "large-24", 24, 1000, seed=1),
        "800 generated JPEGs": generate(bench.root / "large-800", 800, 1000, seed=1),
        "795 photographs": enlarged(bench.root / "large-webcam", "office-31/webcam", 1000),
    }
    for what, images in inputs.items():
        ours = bench.time(
            f"`induda predict`, {what} of 1000 x 1000", "induda", "predict", model, images
        )
        for mode, name in [("predict", "float32"), ("predict-tuned", "tuned")]:
            plain = bench.run(*PLAIN, mode, images)
            report(
                f"Plain loop, {name}", plain, f"{plain.seconds / ours.seconds:.2f} times as long"
            )


def step(bench: Bench) -> None:
    """An alignment step of the full recipe, as the difference between a long and a short round."""
    images = generate(bench.root / "step-images", 120, 300, seed=1)
    options = ("--source", images, "--target", images, "--preset", "resnet50", "--set", "rounds=1")
    steps = (100, 1100) if has_gpu() else (2, 10)
    project = bench.project("step", *options, "--set", "flow.steps=0")
    bench.run("dvc", "repro", "flow@1", cwd=project)
    seconds = []
    for count in steps:
        bench.project("step", "--set", f"align.steps={count}")
        measured = bench.run("dvc", "repro", "--single-item", "align@1", cwd=project)
        seconds.append(float(re.findall(r"align 1: .*\(([\d.]+) s\)", measured.output)[0]))
    ours = (seconds[1] - seconds[0]) / (steps[1] - steps[0])
    plain = bench.run(
        *PLAIN, "step", generate(bench.root / "step-plain", 4200 if has_gpu() else 600, 300, seed=1)
    )
    for what, run, each in [
        ("An alignment step of 60 images", measured, ours),
        ("A plain step, cross-entropy alone", plain, float(plain.output.split()[-1])),
    ]:
        report(what, run._replace(seconds=each), f"{1000 * each / 60:.2f} ms an image")


def skada(bench: Bench) -> None:
    _office(bench)
    ours = json.loads((bench.root / "office-seconds.json").read_text())
    script = (sys.executable, "-m", "benchmarks.skada_can", *office_folders(), bench.peer_minutes)
    keep_memory = {"MALLOC_MMAP_THRESHOLD_": str(2**28), "MALLOC_TRIM_THRESHOLD_": str(2**30)}
    peer = bench.run(*script, cwd=Path(__file__).parent.parent, **keep_memory)
    epochs = [tuple(map(float, found)) for found in re.findall(r"epoch (\S+) (\S+)", peer.output)]
    reached = next(seconds for seconds, accuracy in epochs if accuracy >= epochs[-1][1])
    curve = ", ".join(f"{accuracy:.1%} at {seconds:.0f} s" for seconds, accuracy in epochs)
    report(
        "SKADA's CAN, until it first has its final accuracy", peer._replace(seconds=reached), curve
    )
    print(f"| Our whole `dvc repro` | {ours:.1f} | | {reached / ours:.1f} times sooner |")


def untrained(bench: Bench) -> None:
    """Our quickest runs: the labeller and a head. Like the peer, they write no report."""
    presets = ("--preset", "resnet50", "--preset", "light")
    for size in (224, 160, 112, 80):
        values = ("rounds=1", "flow.steps=0", "align.steps=0", f"image_size={size}")
        options = [word for value in values for word in ("--set", value)]
        project = bench.project(f"untrained-{size}", *AMAZON_TO_WEBCAM, *presets, *options)
        run = bench.run("dvc", "repro", "evaluate", cwd=project)
        report(f"Ours with no training steps, at {size} pixels", run, accuracy(project))


def _office(bench: Bench) -> Path:
    if not (bench.root / "office-seconds.json").exists():
        office(bench)
    return bench.root / "office"
