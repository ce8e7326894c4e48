"""What users type, on the demo and on a pair of 500 + 500 images. Each starts from empty caches."""

import csv
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import peers
from benchmarks.images import linked
from benchmarks.measure import Bench, accuracy, report

PAIR = ("aerial/rsscn7", "aerial/ucmerced")


def demo(bench: Bench) -> None:
    bench.time("`induda --help`", "induda", "--help")
    bench.time("`induda check`", "induda", "check", "digits/fonts", "digits/handwritten")
    project = bench.project("demo-run")
    report("`induda run`", bench.run("induda", "run", project), accuracy(project))
    project = bench.project("demo")
    bench.repro_by_stage("`dvc repro`", project)
    bench.time("`dvc repro`, nothing to do", "dvc", "repro", cwd=project)
    experiment = ("dvc", "exp", "run", "-S", "tau_frac=0.25")
    bench.time(f"`{' '.join(experiment)}`", *experiment, cwd=project)


def pair(bench: Bench) -> None:
    """The default, and what people do next."""
    source, whole_target = _pair()
    target, project = linked(bench.root / "target", whole_target, 1 / 1.05), bench.root / "pair"
    adapt = ("induda", "adapt", source, target, "--dir", project)
    first = bench.cold().run(*adapt)
    page = (project / "out/review.html").stat().st_size / 1e6
    report("`induda adapt`", first, f"{accuracy(project)}; a review page of {page:.1f} MB")
    peers.script(bench, "tuned", first, source, target)
    bench.time("The same again", *adapt)

    linked(target, whole_target, 1)
    more = bench.run(*adapt)
    report("After 5% more target images", more, f"{more.seconds / first.seconds:.2f} of the first")
    bench.time("With `--labels`", *adapt, "--labels", _filled_in(project / "out/review.csv"))
    call = f"import induda; induda.adapt({str(source)!r}, {str(target)!r})"
    bench.time("`induda.adapt`, with remembered embeddings", sys.executable, "-c", call)
    bench.time("`induda clean`", "induda", "clean", project)
    bench.time("`induda export`", "induda", "export", project / "out/model", "-o", "pair.onnx")
    peers.predict(bench, project / "out/model", whole_target)


def small(bench: Bench) -> None:
    (source, target), project = _pair(), bench.root / "small"
    whole = bench.cold().run(
        "induda", "adapt", source, target, "--dir", project, "--preset", "small"
    )
    report("`induda adapt --preset small`", whole, accuracy(project))
    bench.time(
        "`induda predict`, on the target", "induda", "predict", project / "out/model", target
    )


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


def _pair() -> list[Path]:
    from benchmarks.study.features import path_of  # it imports torch

    return [Path(path_of(name)) for name in PAIR]


def _filled_in(review: Path) -> Path:
    """The class folders stand in for a person."""
    with review.open() as empty, (filled := review.parents[2] / "labels.csv").open("w") as file:
        header, *rows = csv.reader(empty)
        csv.writer(file).writerows([header, *([*r[:-1], Path(r[0]).parts[0]] for r in rows)])
    return filled
