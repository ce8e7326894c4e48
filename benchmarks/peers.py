"""IndUDA beside the script that people would write instead, on the same images and backbone."""

import sys
from pathlib import Path
from typing import Any

from benchmarks.images import enlarged, folder_of, linked
from benchmarks.measure import Bench, Measured, accuracy, disk_bytes, report
from induda.models.weights import weights_file

BACKBONE = "vit_base_patch16_siglip_224.v2_webli"
AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def office(bench: Bench, modes: tuple[str, ...] = ("tuned", "plain"), **limits: Any) -> None:
    """`induda adapt` with no options on A>W, or on `--share` of its images."""
    domains = [
        linked(bench.root / name, folder_of(f"office-31/{name}"), bench.share)
        for name in ("amazon", "webcam")
    ]
    project = bench.root / f"office{'-capped' * bool(limits)}"
    ours = bench.cold().run("induda", "adapt", *domains, "--dir", project, **limits)
    report(
        "`induda adapt`", ours, f"{accuracy(project)}; {disk_bytes(project) / 1e9:.2f} GB of disk"
    )
    for mode in modes:
        script(bench, mode, ours, *domains, **limits)


def avx2(bench: Bench) -> None:
    """As `office`, on a CPU without bfloat16 and VNNI."""
    office(bench, ("plain",), **AVX2)


def predict(bench: Bench, model: Path, domain: Path) -> None:
    for count in (24, 240):
        images = enlarged(bench.root / f"large-{count}", domain, count, 1000)
        what = f"`induda predict`, {count} JPEGs of 1000 x 1000"
        script(bench, "tuned", bench.time(what, "induda", "predict", model, images), images)


def script(bench: Bench, mode: str, ours: Measured, *folders: Path, **limits: Any) -> None:
    file = Path(__file__).with_name("plain.py")
    peer = bench.run(
        sys.executable, file, mode, BACKBONE, weights_file(BACKBONE), *folders, **limits
    )
    scores = [line for line in peer.output.splitlines() if line.startswith("accuracy")]
    ratio = f"{peer.seconds / ours.seconds:.2f} times as long"
    report(f"&emsp;the {mode} script", peer, "; ".join([ratio, *scores]))
