"""The study's tasks: whole pairs of domains, and subsets of them with changed class sizes."""

import random
from collections.abc import Iterator
from itertools import permutations
from typing import NamedTuple

import torch

from benchmarks.study.features import Domain, demo, photographs

FIELD = {
    "wbc": ("bccd", "jiangxi"),
    "elpv": ("mono", "poly"),
    "aerial": ("rsscn7", "ucmerced"),
    "signs": ("germany", "belgium"),
    "grocery": ("studio", "store"),
}
DOMAINS = FIELD | {"office-31": ("amazon", "dslr", "webcam"), "pacs": ("photo", "cartoon")}
SUBSETS = (("rare", 0), ("rare", 4), ("few", 1), ("third", 2))  # each kind, and a seed
DEMO_SEEDS = 8
FOREIGN = -1


class Task(NamedTuple):
    data_set: str
    name: str
    subset: str  # empty for the whole pair
    source: Domain
    target: Domain


def pairs(data_set: str) -> Iterator[tuple[str, str]]:
    return ((f"{data_set}/{a}", f"{data_set}/{b}") for a, b in permutations(DOMAINS[data_set], 2))


def whole_tasks(preset: str, data_sets: list[str]) -> Iterator[Task]:
    for data_set in data_sets:
        if data_set == "demo":
            yield from (Task("demo", f"seed {n}", "", *demo(n)) for n in range(DEMO_SEEDS))
            continue
        for pair in pairs(data_set):
            name = " > ".join(domain.partition("/")[2] for domain in pair)
            yield Task(data_set, name, "", *(photographs(preset, domain) for domain in pair))


def with_subsets(task: Task, draw: int = 0) -> Iterator[Task]:
    """`rare` has two classes at 9 to 1, `few` four that fall 10 to 1, and `third` a target with a
    third of the source's classes. Another `draw` picks other classes."""
    yield task
    classes = int(task.source.labels.max()) + 1
    for kind, seed in SUBSETS if task.data_set in (*FIELD, "pacs") else ():
        if classes <= {"rare": 1, "few": 2, "third": 3}[kind]:
            continue
        count = {"rare": 2, "few": min(4, classes), "third": max(2, classes // 3)}[kind]
        chosen = random.Random(seed + 100 * draw).sample(range(classes), count)
        rows = [(task.target.labels == number).nonzero()[:, 0] for number in chosen]
        if kind != "third":
            shares = [1, 1 / 9] if kind == "rare" else torch.logspace(0, -1, count).tolist()
            sizes = [max(2, round(len(rows[0]) * share)) for share in shares]
            rows = [own[:size] for own, size in zip(rows, sizes, strict=True)]
        subset = task._replace(
            subset=f"{kind} {seed}", target=task.target.rows(torch.cat(rows).sort().values)
        )
        yield subset if kind == "third" else keeping(subset, chosen)


def keeping(task: Task, classes: list[int]) -> Task:
    """With only these `classes` in the source. The target's others become `FOREIGN`."""
    numbers = torch.full((int(task.source.labels.max()) + 1,), FOREIGN)
    numbers[classes] = torch.arange(len(classes))
    source, target = (d._replace(labels=numbers[d.labels]) for d in (task.source, task.target))
    return task._replace(source=source.rows(source.labels != FOREIGN), target=target)
