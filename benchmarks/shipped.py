"""The models that people ship: `python -m benchmarks.shipped {small,unseen,own,latency}`."""

import argparse
import io
import statistics
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F

import induda
from benchmarks.images import generate
from benchmarks.study.features import path_of, stored
from benchmarks.study.tasks import FIELD, pairs
from induda.cli.export import export
from induda.data.entries import Entry
from induda.data.survey import survey
from induda.device import has_bfloat16
from induda.project.settings import parse_assignments
from induda.startup import tune_process
from induda.storage.rows import Rows
from induda.training.augment import RECIPES, augment

FIELD_TASKS = [pair for name in FIELD for pair in pairs(name)]
TASKS = [
    *FIELD_TASKS,
    ("office-31/amazon", "office-31/webcam"),
    ("office-31/dslr", "office-31/amazon"),
]
DEFAULT, SMALL = ["siglip2", "light"], ["small"]
OWN, OWN_SIDE, OWN_EPOCHS = "resnet18.a1_in1k", 80, 5

Scores = dict[str, float]


def small(source: str, target: str, values: dict[str, Any]) -> Scores:
    default, ours = (induda.adapt(source, target, *r).metrics for r in ([DEFAULT], [SMALL, values]))
    return {
        "Default": default["accuracy"],
        "`small`, source only": ours["source_only_accuracy"],
        "`small`": ours["accuracy"],
    }


def unseen(source: str, target: str, values: dict[str, Any]) -> Scores:
    default = induda.adapt(source, target, DEFAULT).predictions.to_pylist()
    is_right = {row["path"]: row["label"] == row["true_label"] for row in default}
    seen, held_out = _halves(target)
    on_own_half, on_the_rest = _on_halves(source, seen, held_out, SMALL, values)
    return {
        "`small`, on its own half": on_own_half,
        "`small`, on the unseen half": on_the_rest,
        "The default on that half": statistics.mean(is_right[entry.path] for entry in held_out),
    }


def _halves(target: str) -> tuple[list[Entry], list[Entry]]:
    """Every other image, in the order of their hashes, and the rest."""
    entries = survey(target, None)[0]
    return entries[::2], entries[1::2]


def _on_halves(
    source: str,
    seen: list[Entry],
    held_out: list[Entry],
    presets: list[str],
    values: dict[str, Any],
) -> tuple[float, float]:
    """The accuracy on each, after adapting to `seen`."""
    target = [entry.file for entry in seen], [entry.label for entry in seen]
    result = induda.adapt(source, target, presets, values)
    found = zip(result.model.predict([entry.file for entry in held_out]), held_out, strict=True)
    return result.metrics["accuracy"], statistics.mean(p.label == e.label for p, e in found)


def own(source: str, target: str, values: dict[str, Any]) -> Scores:
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "own.pth")
        torch.save(_fine_tuned(source, Path(scratch)).state_dict(), file)
        values = {"backbone": OWN, "weights": file, "image_size": OWN_SIDE, **values}
        presets = {"No preset": [], "`small`": SMALL, "`light`": ["light"]}
        found = {n: induda.adapt(source, target, p, values).metrics for n, p in presets.items()}
        return {
            "Their model": found["No preset"]["source_only_accuracy"],
            **{name: metrics["accuracy"] for name, metrics in found.items()},
            "No preset, on an unseen half": _on_halves(source, *_halves(target), [], values)[1],
        }


def _fine_tuned(source: str, scratch: Path) -> torch.nn.Module:
    """As a user would: all layers, on random crops of the source."""
    images, numbers, classes = stored(source, [OWN_SIDE * 8 // 7], scratch)
    pixels, labels = (
        torch.from_numpy(Rows(images.pixels).take(range(len(numbers)))),
        torch.tensor(numbers),
    )
    torch.manual_seed(0)
    network: Any = timm.create_model(OWN, pretrained=True, num_classes=len(classes))
    mean, std = (
        torch.tensor(network.pretrained_cfg[key])[:, None, None] for key in ("mean", "std")
    )
    batches = [b for _ in range(OWN_EPOCHS) for b in torch.randperm(len(labels)).tensor_split(16)]
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, len(batches))
    for rows in batches:
        crops = (augment(pixels[rows], RECIPES["photo"][0], OWN_SIDE, flip=True) - mean) / std
        optimiser.zero_grad()
        with torch.autocast("cpu", enabled=has_bfloat16(crops.device)):
            logits = network(crops.contiguous(memory_format=torch.channels_last))
        F.cross_entropy(logits.float(), labels[rows]).backward()
        optimiser.step()
        schedule.step()
    return network


def latency(variants: list[dict[str, Any]]) -> Iterator[tuple[str, float, float]]:
    """Each ONNX file's megabytes, and its milliseconds for one image on one core."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as scratch:
        images, file = generate(Path(scratch, "images"), 24, 64, 0, 4), Path(scratch, "m.onnx")
        for presets, values in [(DEFAULT, {}), *((SMALL, values) for values in variants)]:
            brief = {"rounds": 0, "model.second_backbone": None}
            result = induda.adapt(images, images, presets, values | brief)
            result.save(Path(scratch, "model"))
            with redirect_stdout(io.StringIO()):
                export(Path(scratch, "model"), file, force=True)
            session = onnxruntime.InferenceSession(file, options)
            config, times = result.model.model.config, []
            one = torch.rand(1, 3, *[config.preprocessing.resize] * 2).numpy()
            for _ in range(15):
                start = time.perf_counter()
                session.run(None, {"images": one})
                times.append(time.perf_counter() - start)
            name = f"{config.backbone} at {config.preprocessing.crop}"
            yield name, file.stat().st_size / 1e6, 1000 * statistics.median(times)


def main() -> None:
    studies = {"small": small, "unseen": unseen, "own": own}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=[*studies, "latency"])
    parser.add_argument("--target", action="append", help="such as signs/belgium; all by default")
    parser.add_argument("--set", action="append", help="KEY=VALUE, or several; one run each")
    options = parser.parse_args()
    variants = [parse_assignments(text.split()) for text in options.set or [""]]
    tune_process()
    warnings.simplefilter("ignore")
    if options.study == "latency":
        for name, megabytes, milliseconds in latency(variants):
            print(f"| {name} | {megabytes:.0f} MB | {milliseconds:.1f} ms |", flush=True)
        return
    tasks = FIELD_TASKS if options.study == "own" else TASKS
    for values in variants:
        rows: list[Scores] = []
        for source, target in (t for t in tasks if t[1] in (options.target or t)):
            rows.append(studies[options.study](path_of(source), path_of(target), values))
            if len(rows) == 1:
                print(f"\n| {values or 'Task'} | {' | '.join(rows[0])} |")
            cells = " | ".join(f"{100 * score:.1f}" for score in rows[-1].values())
            print(f"| {source} > {target} | {cells} |", flush=True)
        means = (100 * statistics.mean(row[name] for row in rows) for name in rows[0])
        print(f"| Mean | {' | '.join(f'{mean:.1f}' for mean in means)} |", flush=True)


if __name__ == "__main__":
    main()
