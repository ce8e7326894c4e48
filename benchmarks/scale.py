"""Large inputs: many files, VisDA's number of features, and a whole run on 200,000 images."""

import sys
import time
from pathlib import Path

from benchmarks.images import generate
from benchmarks.measure import Bench, report


def unchanged(bench: Bench) -> None:
    source = generate(bench.root / "10000", 10_000, 32, seed=1)
    target = generate(bench.root / "5000", 5_000, 32, seed=2)
    quick = ("--set", "flow.steps=1", "--set", "align.steps=1", "--set", "pretrain.steps=50")
    project = bench.project(
        "unchanged", "--source", source, "--target", target, "--preset", "demo", *quick
    )
    bench.run("dvc", "repro", cwd=project)
    bench.time("`dvc repro` with nothing to do, 15,000 images", "dvc", "repro", cwd=project)


def features(bench: Bench) -> None:
    """`FeatureAdapter` on generated features of VisDA's size, and on a tenth of them."""
    tenth, whole = (
        bench.run(sys.executable, "-m", "benchmarks.scale", share, cwd=Path(__file__).parents[1])
        for share in (0.1, 1)
    )
    for run in (tenth, whole):
        what, seconds, note = run.output.splitlines()[-1].split(";")
        report(what, run._replace(seconds=float(seconds)), note)


def _fit_features(share: float) -> None:
    import numpy as np

    from induda import FeatureAdapter

    random = np.random.default_rng(0)
    centres = 0.15 * random.standard_normal((12, 2048), np.float32)
    domains = []
    for count, means in ((152_397, centres), (55_388, (centres + centres[0]) / 2)):
        rows = random.standard_normal((round(share * count), 2048), np.float32)
        for number, mean in enumerate(means):
            rows[number::12] += mean
        domains.append((rows, np.arange(len(rows)) % 12))
    (source, labels), (target, truth) = domains
    start = time.perf_counter()
    right = (FeatureAdapter().fit(source, labels, target).labels_ == truth).mean()
    what = f"`FeatureAdapter.fit` on {len(source):,} + {len(target):,} rows of 2048"
    print(f"{what};{time.perf_counter() - start};accuracy {right:.1%}")


def whole_pipeline(bench: Bench) -> None:
    runs = []
    for count in (20_000, 200_000):
        source = generate(bench.root / f"source-{count}", count * 3 // 4, 32, seed=1)
        target = generate(bench.root / f"target-{count}", count // 4, 32, seed=2)
        project = bench.project(
            f"scale-{count}", "--source", source, "--target", target, "--preset", "demo"
        )
        runs.append(bench.repro_by_stage(f"`dvc repro`, {count:,} images, `digits-cnn`", project))
    report("The larger run", runs[1], f"{runs[1].seconds / runs[0].seconds:.1f} times the tenth's")


if __name__ == "__main__":
    _fit_features(float(sys.argv[1]))
