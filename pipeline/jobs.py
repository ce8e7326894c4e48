"""A deployment's grid of transfer tasks and seeds, each with the parameters that it will run on."""

import re
from collections.abc import Mapping, Sequence
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

from induda import layout
from induda.data.benchmarks import BENCHMARKS, Benchmark
from induda.data.classes import fold
from induda.errors import InputError
from induda.params import RunConfig
from induda.project.settings import ParamsFile

PROJECT = "project"
DEPLOYMENTS = ("office-home", "office-31", "visda-2017", PROJECT)

# The paper's settings for VisDA
_VISDA = {"batch.classes": 6, "batch.per_class": 10, "schedule.power": 2.25}
_VISDA_BACKBONE = {"resnet50.tv_in1k": "resnet101.tv_in1k"}


class Job(NamedTuple):
    task: str
    folder: str  # its workspace, relative to the project
    params: RunConfig
    params_text: str

    @property
    def name(self) -> str:
        return f"{self.task}, seed {self.params.seed}"


def plan_jobs(
    project: Path,
    deployment: str,
    tasks: Sequence[str] | None,
    presets: Sequence[str] | None,
    overrides: Mapping[str, Any] | None,
    seeds: Sequence[int] | None,
) -> list[Job]:
    """Every job, validated before any of them runs."""
    if deployment not in DEPLOYMENTS:
        raise InputError(f"unknown deployment {deployment!r}. Choose {', '.join(DEPLOYMENTS)}.")
    if deployment == PROJECT:
        if tasks:
            raise InputError("`tasks` is for the benchmarks: induda/project runs params.yaml.")
        settings = ParamsFile(project / layout.PARAMS)
        settings.apply_presets(presets or [])
        domains: dict[str, dict[str, str]] = {PROJECT: {}}
    else:
        if {"source", "target"} & set(overrides or {}):
            raise InputError("choose a benchmark's domains with `tasks`, not with `overrides`.")
        settings = ParamsFile()
        settings.apply_presets(presets or [], recipe="resnet50")
        if deployment == "visda-2017":
            backbone = settings["backbone"]
            settings.update(_VISDA | {"backbone": _VISDA_BACKBONE.get(backbone, backbone)})
        domains = _benchmark_tasks(BENCHMARKS[deployment], tasks)
    settings.update(overrides or {})
    if deployment == PROJECT or settings["weights"]:
        settings.anchor_paths(project)

    jobs = []
    for task, specs in domains.items():
        for seed in dict.fromkeys(seeds or [settings["seed"]]):
            settings.update({**specs, "seed": seed})
            params = settings.finish(spare_rounds=0)
            slug = re.sub(r"\W+", "-", task.lower().replace(">", "-to-"))
            jobs.append(Job(task, f"runs/{deployment}/{slug}/seed-{seed}", params, settings.text()))
    return jobs


def _benchmark_tasks(
    benchmark: Benchmark, chosen: Sequence[str] | None
) -> dict[str, dict[str, str]]:
    def title(source: str, target: str) -> str:
        return f"{benchmark.domains[source].title}>{benchmark.domains[target].title}"

    def domain(name: str, task: str) -> str:
        """By its name in any spelling, or by its start, as in `A>W` or `Ar>Cl`."""
        wanted = "realworld" if fold(name) == "rw" else fold(name)
        found = [known for known in benchmark.domains if wanted and fold(known).startswith(wanted)]
        if len(found) != 1:
            known = ", ".join(entry.title for entry in benchmark.domains.values())
            raise InputError(f"unknown task {task!r}. Write SOURCE>TARGET, with two of {known}.")
        return found[0]

    pairs = list(permutations(benchmark.domains, 2))
    if benchmark.name == "visda-2017":
        pairs = [("train", "validation")]
    if chosen:
        halves = ((task, *task.replace("->", ">").partition(">")[::2]) for task in chosen)
        pairs = [(domain(source, task), domain(target, task)) for task, source, target in halves]
    return {
        title(source, target): {
            "source": f"{benchmark.name}/{source}",
            "target": f"{benchmark.name}/{target}",
        }
        for source, target in pairs
    }
