"""A deployment's grid of transfer tasks and seeds, each with the parameters that it will run on."""

import re
from collections.abc import Mapping, Sequence
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from ruamel.yaml import YAML

from induda import layout
from induda.data.benchmarks import BENCHMARKS
from induda.data.classes import fold
from induda.errors import InputError
from induda.params import RunConfig
from induda.plugins import files_of, own_pieces
from induda.project.settings import DEFAULT_RECIPE, TEMPLATE, ParamsFile

PROJECT, DOMAINS = "project", "domains"
# Each deployment's default parameters
DEPLOYMENTS: dict[str, dict[str, Any]] = {
    entry["name"]: entry["parameters"]
    for entry in YAML(typ="safe").load(TEMPLATE / "prefect.yaml")["deployments"]
}

# The paper's settings for VisDA
_VISDA = {"batch.classes": 6, "batch.per_class": 10, "schedule.power": 2.25}
_VISDA_BACKBONE = {"resnet50.tv_in1k": "resnet101.tv_in1k"}


class Job(NamedTuple):
    task: str
    folder: str  # its workspace, relative to the project
    params: RunConfig
    params_text: str
    own_code: dict[str, bytes]  # the project's files that `params` names by import path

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
    domains: str | None = None,
) -> list[Job]:
    """Every job, validated before any of them runs."""
    if deployment not in DEPLOYMENTS:
        raise InputError(f"unknown deployment {deployment!r}. Choose {', '.join(DEPLOYMENTS)}.")
    if bool(domains) != (deployment == DOMAINS):
        raise InputError("`domains` is the folder that induda/domains needs, and no other takes.")
    if named := own_pieces(overrides or {}):
        raise InputError(f"`overrides` cannot name code. Set `{min(named)}` in params.yaml.")
    if deployment == PROJECT:
        if tasks:
            raise InputError("`tasks` is for the benchmarks: induda/project runs params.yaml.")
        file = ParamsFile(project / layout.PARAMS)
        file.apply_presets(presets or [])
        pairs: dict[str, dict[str, str]] = {PROJECT: {}}
    else:
        if {"source", "target"} & set(overrides or {}):
            raise InputError("choose a benchmark's domains with `tasks`, not with `overrides`.")
        file = ParamsFile()
        file.apply_presets(presets or [], recipe=DEFAULT_RECIPE if domains else "resnet50")
        if domains:
            specs = _domains_in(project / Path(domains).expanduser())
        else:
            known = BENCHMARKS[deployment].domains
            specs = {domain.title: f"{deployment}/{name}" for name, domain in known.items()}
        if deployment == "visda-2017":
            backbone = file["backbone"]
            file.update(_VISDA | {"backbone": _VISDA_BACKBONE.get(backbone, backbone)})
            tasks = tasks or ["train>validation"]
        pairs = _pairs(specs, tasks)
    file.update(overrides or {})
    if deployment == PROJECT or file["weights"]:
        file.anchor_paths(project)

    jobs: dict[str, Job] = {}
    for task, pair in pairs.items():
        for seed in dict.fromkeys(seeds or [file["seed"]]):
            file.update({**pair, "seed": seed})
            params = file.finish(spare_rounds=0)
            slug = re.sub(r"\W+", "-", task.lower().replace(">", "-to-"))
            folder = f"runs/{deployment}/{slug}/seed-{seed}"
            if folder in jobs:
                raise InputError(f"{jobs[folder].task} and {task} are too alike. Rename a domain.")
            jobs[folder] = Job(task, folder, params, file.text(), _own_code(params, project))
    return list(jobs.values())


def _own_code(params: RunConfig, project: Path) -> dict[str, bytes]:
    return {
        str(file.relative_to(project)): file.read_bytes()
        for name in own_pieces(msgspec.to_builtins(params)).values()
        for file in files_of(name)
        # Not what is installed, even in the project's own .venv
        if {project / re.split("[.:]", name)[0]} & {file.with_suffix(""), *file.parents}
    }


def _domains_in(folder: Path) -> dict[str, str]:
    found = {path.name: str(path) for path in sorted(folder.glob("[!.]*/")) if path.is_dir()}
    found.pop("__MACOSX", None)
    if len(found) < 2:
        raise InputError(f"{folder} must hold two or more domains, each a folder of class folders.")
    return found


def _pairs(specs: Mapping[str, str], tasks: Sequence[str] | None) -> dict[str, dict[str, str]]:
    """Each task's source and target, from `specs` of the domains by title."""

    def title(name: str, task: str) -> str:
        """By the name in any spelling, or by its start, as in `A>W` or `Ar>Cl`."""
        for wanted in (fold(name), "realworld" if fold(name) == "rw" else ""):
            found = [known for known in specs if wanted and fold(known).startswith(wanted)]
            found = [known for known in found if fold(known) == wanted] or found
            if len(found) == 1:
                return found[0]
        raise InputError(
            f"unknown task {task!r}. Write SOURCE>TARGET, with two of {', '.join(specs)}."
        )

    pairs = list(permutations(specs, 2))
    if tasks:
        halves = ((task, *task.replace("->", ">").partition(">")[::2]) for task in tasks)
        pairs = [(title(source, task), title(target, task)) for task, source, target in halves]
    return {f"{s}>{t}": {"source": specs[s], "target": specs[t]} for s, t in pairs}
