"""Large inputs: many files, VisDA's number of features, and a whole run on 200,000 images."""

import sys

from benchmarks.images import generate
from benchmarks.measure import Bench, report
from induda import layout


def unchanged(bench: Bench) -> None:
    source = generate(bench.root / "10000", 10_000, 32, seed=1)
    target = generate(bench.root / "5000", 5_000, 32, seed=2)
    quick = ("--set", "flow.steps=1", "--set", "align.steps=1", "--set", "pretrain.steps=50")
    project = bench.project(
        "unchanged", "--source", source, "--target", target, "--preset", "demo", *quick
    )
    bench.run("dvc", "repro", cwd=project)
    bench.time("`dvc repro` with nothing to do, 15,000 images", "dvc", "repro", cwd=project)


def labeller(bench: Bench) -> None:
    """The stage itself, on generated features of VisDA's size, in two views."""
    import torch
    from induda.training.rounds import Features, History

    from induda.storage.files import write_text
    from induda.storage.tensors import write_tensors

    project = bench.project("labeller")
    torch.manual_seed(0)
    centres = 0.15 * torch.randn(12, 2048)
    labels, truth = torch.arange(152_397) % 12, torch.arange(55_388) % 12
    source = (centres[labels] + torch.randn(len(labels), 2048)).half()
    target = (0.5 * centres[truth] + torch.randn(len(truth), 2048) + 0.5 * centres[0]).half()
    head = torch.nn.Linear(2048, 12)
    head.weight.data = centres / 10
    features = Features(source, labels, target, target)
    features.save(project / layout.align(0))
    History.of(head, features).save(project / layout.align(0))
    write_tensors(project / layout.PRETRAIN / layout.VIEWS, {"pretrained": source})
    write_tensors(project / layout.EMBED / layout.VIEWS, {"pretrained": target})
    write_tensors(project / layout.EMBED / layout.SOURCE_ONLY, {"logits": head(target.float())})
    write_text(project / layout.PLAN_ROUNDS / "1", "on")
    what = "`pseudo-label` on 152,397 + 55,388 features of 2048"
    bench.time(what, sys.executable, "-m", "induda.stages.pseudo_label", 1, cwd=project)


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
