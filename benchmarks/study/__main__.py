"""Each study prints a Markdown table. $INDUDA_DATA holds field/, office-31/ and pacs/."""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from statistics import mean
from typing import Any

import torch
import torch.nn.functional as F
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from torch import Tensor

import induda
from benchmarks.study.features import path_of
from benchmarks.study.methods import ABLATIONS, RIVALS, Method, adapted, ours, source_only
from benchmarks.study.tasks import FIELD, FOREIGN, Task, keeping, pairs, whole_tasks, with_subsets
from induda.labelling import UNTAUGHT
from induda.labelling.self_training import kernel
from induda.labelling.space import LabellerSettings
from induda.labelling.teaching import worth_teaching
from induda.labelling.unfamiliar import fit_familiarity
from induda.review.taught import teach_count

# The settings that were fitted, with the values that `held-out` chooses among
GRID = {
    "coupling": (0, 4, 15),
    "shift": (0.5, 4),
    "trust": (20, 200),
    "sizes": (2, 15),
    "ridge": (0.0015, 0.01),
}


def row(*cells: object) -> None:
    texts = (f"{100 * cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def header(*names: str) -> None:
    row(*names)
    row("---", *["---:"] * (len(names) - 1))


def accuracy(labels: Tensor, task: Task, scored: Tensor | slice = slice(None)) -> float:
    return float((labels == task.target.labels)[scored].double().mean())


def compare(tasks: Sequence[Task], methods: dict[str, Method]) -> None:
    groups = dict.fromkeys(_group(task) for task in tasks)
    print("Accuracy, and mean class accuracy.\n")
    header("Method", *groups, "Over 2 below source only", "Over 10")
    baseline = [accuracy(source_only(task), task) for task in tasks]
    for name, method in methods.items():
        scores, losses = defaultdict(list), []
        for task, before in zip(tasks, baseline, strict=True):
            labels = method(task)
            by_class = float(balanced_accuracy_score(task.target.labels, labels))
            scores[_group(task)].append((accuracy(labels, task), by_class))
            losses.append(before - accuracy(labels, task))
        means = ([100 * mean(column) for column in zip(*scores[g], strict=True)] for g in groups)
        below = (sum(loss > limit for loss in losses) for limit in (0.02, 0.1))
        row(name, *(f"{plain:.1f}, {by_class:.1f}" for plain, by_class in means), *below)


def _group(task: Task) -> str:
    name = "field" if task.data_set in FIELD else task.data_set
    return f"{name}, subsets" if task.subset else name


def held_out(tasks: Sequence[Task]) -> None:
    """Each data set, under the settings that are best on all the others."""
    variants: list[dict[str, Any]] = [{}]
    variants += [{key: value} for key, values in GRID.items() for value in values]
    scores: list[dict[tuple[str, bool], list[float]]] = [defaultdict(list) for _ in variants]
    for task in tasks:
        for variant, own in zip(variants, scores, strict=True):
            own[task.data_set, bool(task.subset)].append(accuracy(ours(task, **variant), task))

    def score(number: int, data_sets: Iterable[str]) -> float:
        return mean(mean(found) for key, found in scores[number].items() if key[0] in data_sets)

    print(f"The mean of whole pairs and subsets. The defaults are {LabellerSettings()}.\n")
    header("Left out", "Best on the others", "With that", "With the defaults")
    data_sets = dict.fromkeys(task.data_set for task in tasks)
    for name in data_sets:
        best = max(range(len(variants)), key=partial(score, data_sets=data_sets.keys() - {name}))
        row(name, variants[best] or "the defaults", score(best, [name]), score(0, [name]))


def labels(tasks: Sequence[Task]) -> None:
    """True labels stand in for the person. Only untaught images are scored."""
    header("Task", "Untaught", "Taught", "Random labels, probe", "Confident", "Right of those")
    table = []
    for task in tasks:
        truth, before = task.target.labels, adapted(task)
        count, taught = teach_count(before.probabilities.shape[1]), torch.full_like(truth, UNTAUGHT)
        assert before.labelling.support is not None
        picks = worth_teaching(task.target.features, 1 - before.labelling.support, taught, count)
        taught[picks] = truth[picks]
        confidence, after = adapted(task, taught).probabilities.max(1)
        rest = taught == UNTAUGHT
        confident = rest & (confidence >= 0.9)
        table.append([
            accuracy(before.probabilities.argmax(1), task, rest),
            accuracy(after, task, rest),
            mean(_probe(task, count) for _ in range(10)),
            float(confident.sum() / rest.sum()),
            float((after == truth)[confident].sum() / rest.sum()),
        ])  # fmt: skip
        row(task.name, *table[-1][:4], accuracy(after, task, confident))
    *means, right = map(mean, zip(*table, strict=True))
    row("Mean", *means, right / means[-1])


def _probe(task: Task, count: int) -> float:
    """Kernel regression on `count` random labels alone."""
    points = F.normalize(task.target.features.float())
    points, order = F.normalize(points - points.mean(0)), torch.randperm(len(points))
    known, wanted = points[order[:count]], F.one_hot(task.target.labels[order[:count]]).float()
    matrix = kernel(known, known) + 0.1 * torch.eye(count)
    scores = kernel(points, known) @ torch.linalg.solve(matrix, wanted - wanted.mean(0))
    return accuracy((scores + wanted.mean(0)).argmax(1), task, order[count:])


def foreign(tasks: Sequence[Task]) -> None:
    """A third of the classes are taken from the source, in three draws."""
    header("Data set", "AUROC", "AUROC on unseen images", "Accuracy lost to 15% foreign images")
    found = defaultdict(list)
    for task in tasks:
        classes = int(task.source.labels.max()) + 1
        for seed in range(3 if classes > 4 else 0):
            order = torch.randperm(classes, generator=torch.Generator().manual_seed(seed))
            found[task.data_set].append(
                _with_foreign(keeping(task, order[classes // 3 :].tolist()))
            )
    table = {name: list(map(mean, zip(*rows, strict=True))) for name, rows in found.items()}
    for name, means in table.items():
        row(name, *means)
    row("Mean", *map(mean, zip(*table.values(), strict=True)))


def _with_foreign(task: Task) -> tuple[float, float, float]:
    source, target = task.source, task.target
    is_foreign = target.labels == FOREIGN

    def area(fitted: slice, scored: slice) -> float:
        seen = target.rows(fitted)
        untaught = torch.full_like(seen.labels, UNTAUGHT)
        familiarity = fit_familiarity(source.features, source.labels, seen.features, untaught)
        return float(roc_auc_score(is_foreign[scored], familiarity(target.features[scored])))

    def on_known(share: float) -> float:
        admitted = is_foreign.cumsum(0) <= share / (1 - share) * (~is_foreign).sum()
        mixed = task._replace(target=target.rows(~is_foreign | admitted))
        return accuracy(ours(mixed), mixed, mixed.target.labels != FOREIGN)

    everyone, even, odd = slice(None), slice(0, None, 2), slice(1, None, 2)
    return area(everyone, everyone), area(even, odd), on_known(0) - on_known(0.15)


def whole_runs(preset: str, data_sets: Sequence[str]) -> None:
    """`induda.adapt` from the images, with no cached feature."""
    keys = ["source_only_accuracy", "accuracy", "mean_class_accuracy"]
    header("Task", "Source only", "IndUDA", "Mean class accuracy", "Verdict")
    table = []
    for source, target in (pair for name in data_sets for pair in pairs(name)):
        metrics = induda.adapt(path_of(source), path_of(target), [preset, "light"]).metrics
        table.append([metrics[key] for key in keys])
        row(f"{source} > {target.partition('/')[2]}", *table[-1], metrics["verdict"])
    row("Mean", *map(mean, zip(*table, strict=True)), "")


def main() -> None:
    on_subsets: dict[str, Callable[[Sequence[Task]], None]] = {
        "accuracy": partial(compare, methods={"IndUDA": ours}),
        "rivals": partial(compare, methods=RIVALS),
        "ablations": partial(compare, methods=ABLATIONS),
        "held-out": held_out,
    }
    on_pairs = {"labels": labels, "foreign": foreign}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=[*on_subsets, *on_pairs, "whole"])
    parser.add_argument("data", nargs="*", help="field (the default), office-31, pacs, demo")
    parser.add_argument("--preset", default="siglip2")
    parser.add_argument("--draw", type=int, default=0, help="other subsets than the usual ones")
    options = parser.parse_args()
    names = [
        n for name in options.data or ["field"] for n in (FIELD if name == "field" else [name])
    ]
    if options.study == "whole":
        return whole_runs(options.preset, names)
    tasks = list(whole_tasks(options.preset, names))
    if options.study in on_pairs:
        return on_pairs[options.study](tasks)
    on_subsets[options.study]([each for task in tasks for each in with_subsets(task, options.draw)])


if __name__ == "__main__":
    main()
