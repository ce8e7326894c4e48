"""Prefect's tasks. Each stage is one, and runs the DVC stage, so DVC remains the only cache."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from rich.markup import escape

from induda import layout
from induda.errors import IndudaError, InputError
from induda.pipeline.jobs import Job
from induda.pipeline.workers import Worker, current_worker
from induda.pipeline.workspace import WorkspaceConfig, write_workspace
from induda.project.dvc import exclusive, run_dvc, stage_order
from induda.project.settings import ParamsFile
from induda.storage.files import read_json, write_text

_TASK: dict[str, Any] = {"cache_policy": NO_CACHE, "persist_result": False}


class Outcome(NamedTuple):
    metrics: dict[str, Any]
    seconds: float
    # With these two, `dvc pull` fetches the job's artifacts on any machine
    params_text: str
    lock_text: str


class Abandoned(IndudaError):
    """The flow that wanted this stage was cancelled, or has died."""


def _may_pass(_task: Any, _run: Any, state: State) -> bool:
    return not isinstance(state.data, InputError | Abandoned)


@task(retries=2, retry_delay_seconds=2, retry_condition_fn=_may_pass, **_TASK)
def run_stage(folder: Path, stage: str, share: bool, worker: Worker) -> None:
    logger = get_run_logger()
    complaint = ""

    def log(line: str) -> None:
        nonlocal complaint
        if line.startswith("error: "):
            complaint = line.removeprefix("error: ")
        if line and not line.startswith(
            ("Running stage", "> python3", "Updating lock", "Generating")
        ):
            level = logging.ERROR if line.startswith("error: ") else logging.INFO
            logger.log(level, escape(line))  # `--watch` takes brackets for markup

    arguments = [stage, "--share"] if share else [stage]
    code = run_dvc(folder, arguments, log, worker.environment, worker.abandoned)
    if worker.abandoned():
        raise Abandoned(f"{stage} was cancelled")
    if code:
        kind = InputError if code == InputError.exit_code else IndudaError
        raise kind(f"{stage} failed: {complaint or f'exit code {code}; see its log'}")


@contextmanager
def _workspace(
    config: WorkspaceConfig, job: Job, gpus: Sequence[str]
) -> Iterator[tuple[Path, Callable[[str], None]]]:
    """The job's folder, held for this task alone, and a function that runs a stage in it."""
    folder = config.root() / job.folder
    worker = current_worker(gpus)

    def run(stage: str) -> None:
        named = run_stage.with_options(task_run_name=lambda: f"{job.name}: {stage}")
        named(folder, stage, config.shares_by_remote, worker)

    with exclusive(folder):
        write_workspace(config, job)
        yield folder, run


@task(task_run_name="{job.name}: shared stages", **_TASK)
def prepare(config: WorkspaceConfig, job: Job, last: str, gpus: Sequence[str]) -> None:
    """Put into the cache the stages up to `last`, which other jobs will want too."""
    with _workspace(config, job, gpus) as (folder, run):
        for stage in stage_order(folder, last):
            run(stage)


@task(task_run_name="{job.name}", **_TASK)
def transfer(
    config: WorkspaceConfig, job: Job, stop_at_churn: float | None, gpus: Sequence[str]
) -> Outcome:
    """One transfer task with one seed, from the images to the report."""
    start = time.perf_counter()
    with _workspace(config, job, gpus) as (folder, run):
        stages, done = stage_order(folder), set()
        while stages:
            run(stage := stages.pop(0))
            done.add(stage)
            if stop_at_churn is not None and _ends_the_loop(folder, stage, stop_at_churn):
                stages = [s for s in stage_order(folder) if s not in done - {"plan"}]
        return Outcome(
            read_json(folder / layout.METRICS),
            time.perf_counter() - start,
            (folder / layout.PARAMS).read_text(encoding="utf-8"),
            (folder / "dvc.lock").read_text(encoding="utf-8"),
        )


def _ends_the_loop(folder: Path, stage: str, stop_at_churn: float) -> bool:
    """If `stage` has changed few pseudo-labels, make the round before it the last."""
    kind, _, round_ = stage.partition("@")
    if kind != "pseudo-label" or int(round_) < 2:  # the first has nothing to compare with
        return False
    churn = read_json(folder / layout.labels(int(round_)) / layout.SUMMARY)["churn"]
    if churn > stop_at_churn:
        return False
    get_run_logger().info(f"{churn:.1%} of the pseudo-labels changed: the loop ends")
    file = ParamsFile(folder / layout.PARAMS)
    file.update({"rounds": int(round_) - 1})
    file.finish(spare_rounds=0)
    write_text(folder / layout.PARAMS, file.text())
    return True
