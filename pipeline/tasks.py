"""Prefect's tasks. Each stage is one, and runs the DVC stage, so DVC remains the only cache."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State

from induda import layout
from induda.errors import IndudaError, InputError
from induda.pipeline.jobs import Job
from induda.pipeline.workers import Worker, current_seat
from induda.pipeline.workspace import WorkspaceConfig, write_workspace
from induda.project.dvc import exclusive, run_dvc
from induda.project.settings import ParamsFile
from induda.storage.files import read_json, write_text

PLAN = ("download", "plan")
_TASK: dict[str, Any] = {"cache_policy": NO_CACHE, "persist_result": False}


class Outcome(NamedTuple):
    metrics: dict[str, float]
    seconds: float
    # With these two, `dvc pull` fetches the job's artifacts on any machine
    params_text: str
    lock_text: str


class Abandoned(IndudaError):
    """The flow that wanted this stage was cancelled, or has died."""


def _may_pass(_task: Any, _run: Any, state: State) -> bool:
    return not isinstance(state.data, InputError | Abandoned)


@task(retries=2, retry_delay_seconds=2, retry_condition_fn=_may_pass, **_TASK)
def run_stage(folder: Path, stage: str, share: bool, seat: Worker) -> None:
    logger = get_run_logger()
    complaint = ""

    def log(line: str) -> None:
        nonlocal complaint
        if line.startswith("error: "):
            complaint = line.removeprefix("error: ")
        if line and not line.startswith(
            ("Running stage", "> python3", "Updating lock", "Generating")
        ):
            logger.log(logging.ERROR if line.startswith("error: ") else logging.INFO, line)

    arguments = [stage, "--share"] if share else [stage]
    code = run_dvc(folder, arguments, log, seat.environment, seat.abandoned)
    if seat.abandoned():
        raise Abandoned(f"{stage} was cancelled")
    if code:
        kind = InputError if code == InputError.exit_code else IndudaError
        raise kind(f"{stage} failed: {complaint or f'exit code {code}; see its log'}")


@contextmanager
def _workspace(
    site: WorkspaceConfig, job: Job, gpus: Sequence[str]
) -> Iterator[tuple[Path, Callable[..., None]]]:
    """The job's folder, held for this task alone, and a function that runs stages in it."""
    folder = site.root() / job.folder
    seat = current_seat(gpus)

    def run(*stages: str) -> None:
        for stage in stages:
            share = site.shares_by_remote
            run_stage.with_options(task_run_name=f"{job.name}: {stage}")(folder, stage, share, seat)

    with exclusive(folder):
        write_workspace(site, folder, job.params_text)
        yield folder, run


@task(task_run_name="{job.name}: shared stages", **_TASK)
def prepare(site: WorkspaceConfig, job: Job, stages: Sequence[str], gpus: Sequence[str]) -> None:
    """Put into the cache the `stages` that other jobs will want too."""
    with _workspace(site, job, gpus) as (_, run):
        run(*PLAN, *stages)


@task(task_run_name="{job.name}", **_TASK)
def transfer(
    site: WorkspaceConfig, job: Job, stop_at_churn: float | None, gpus: Sequence[str]
) -> Outcome:
    """One transfer task with one seed, from the images to the report."""
    start = time.perf_counter()
    with _workspace(site, job, gpus) as (folder, run):
        run(*PLAN, "split@source", "split@target", "pretrain", "masks", "embed")
        for round_ in range(1, job.params.rounds + 1):
            run(f"pseudo-label@{round_}")
            churn = read_json(folder / layout.labels(round_) / layout.SUMMARY)["churn"]
            if None not in (churn, stop_at_churn) and churn <= stop_at_churn:
                get_run_logger().info(f"{churn:.1%} of the pseudo-labels changed: the loop ends")
                _set(folder, {"rounds": round_ - 1})
                run("plan")
                break
            run(f"flow@{round_}", f"align@{round_}")
        run("evaluate", "report")
        return Outcome(
            read_json(folder / layout.METRICS),
            time.perf_counter() - start,
            (folder / layout.PARAMS).read_text(encoding="utf-8"),
            (folder / "dvc.lock").read_text(encoding="utf-8"),
        )


def _set(folder: Path, values: Mapping[str, Any]) -> None:
    settings = ParamsFile(folder / layout.PARAMS)
    settings.update(values)
    settings.finish(spare_rounds=0)
    write_text(folder / layout.PARAMS, settings.text())
