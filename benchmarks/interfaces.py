"""What users type, on the demo and on Office-31. Each starts from an empty DVC cache."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.measure import Bench, report
from induda.data.reader import list_images

AMAZON_TO_WEBCAM = ("--source", "office-31/amazon", "--target", "office-31/webcam")


def has_gpu() -> bool:
    import torch

    return torch.cuda.is_available()


def office_folders() -> list[Path]:
    """The folders that hold the two domains' class folders, for the peers."""
    return [Path(list_images(spec)[0].file).parent.parent for spec in AMAZON_TO_WEBCAM[1::2]]


def demo(bench: Bench) -> None:
    bench.time("`induda --help`", "induda", "--help")
    bench.time("`induda check`", "induda", "check", "digits/fonts", "digits/handwritten")
    project = bench.project("demo")
    bench.repro_by_stage("`dvc repro`", project)
    _after_the_run(bench, project, "digits/handwritten")


def office(bench: Bench) -> None:
    bench.time("`induda check`", "induda", "check", "office-31/amazon", "office-31/webcam")
    presets = ["--preset", "resnet50"] + ([] if has_gpu() else ["--preset", "light"])
    project = bench.project("office", *AMAZON_TO_WEBCAM, *presets)
    ours = bench.repro_by_stage(f"`dvc repro`, A>W, `{' + '.join(presets[1::2])}`", project)
    (bench.root / "office-seconds.json").write_text(json.dumps(ours.seconds))
    _after_the_run(bench, project, "office-31/webcam")
    plain = bench.run(
        sys.executable, Path(__file__).with_name("plain.py"), "predict", *office_folders()
    )
    note = f"`dvc repro` takes {ours.seconds / plain.seconds:.2f} times as long"
    report("One plain forward pass over both domains", plain, note)


def adapt(bench: Bench) -> None:
    """With no options, on a flat target that is scored only afterwards."""
    (bench.root / "flat").mkdir()
    truth = {}
    for number, entry in enumerate(list_images("office-31/webcam")):
        shutil.copyfile(entry.file, bench.root / f"flat/{number}.jpg")
        truth[f"{number}.jpg"] = entry.folders[-1]
    measured = bench.run("induda", "adapt", "office-31/amazon", "flat")
    rows = pq.read_table(bench.root / "induda-project/out/predictions.parquet").to_pylist()
    right = sum(row["label"] == truth[row["path"]] for row in rows) / len(rows)
    report("`induda adapt`, A>W", measured, f"accuracy {right:.1%}")
    bench.time("The same again", "induda", "adapt", "office-31/amazon", "flat")


def prefect(bench: Bench) -> None:
    """The flow beside plain DVC, on the same stages: neither has spare rounds."""
    project = bench.project("plain-dvc")
    params = project / "params.yaml"
    params.write_text(params.read_text().replace(", '5': 4, '6': 5", ""))
    plain = bench.time("`dvc repro`", "dvc", "repro", cwd=project)
    stages = plain.output.count("Running stage")

    project = bench.project("prefect")
    with subprocess.Popen(
        ["induda", "serve"],
        cwd=project,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as server:
        try:
            start = time.perf_counter()
            next(line for line in server.stdout or () if line.startswith("Serving"))
            print(f"| `induda serve`, until it is ready | {time.perf_counter() - start:.1f} | | |")
            watch = ("--watch", "--watch-interval", 1)
            flow = bench.run("prefect", "deployment", "run", "induda/project", *watch, cwd=project)
        finally:
            server.terminate()
            server.communicate()
    note = f"{(flow.seconds - plain.seconds) / stages:.1f} s more for each of {stages} stages"
    report("`prefect deployment run induda/project --watch`", flow, note)


def _after_the_run(bench: Bench, project: Path, target: str) -> None:
    bench.time("`dvc repro`, nothing to do", "dvc", "repro", cwd=project)
    bench.time("`induda predict`", "induda", "predict", "out/model", target, cwd=project)
    bench.time("`induda export`", "induda", "export", "out/model", "-o", "m.onnx", cwd=project)
    experiment = ("dvc", "exp", "run", "-S", "tau_frac=0.25")
    bench.time(f"`{' '.join(experiment)}`", *experiment, cwd=project)
