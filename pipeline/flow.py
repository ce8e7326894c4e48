"""The flow: a grid of transfer tasks and seeds, with the paper's table at the end."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any

from prefect import flow, get_run_logger
from prefect.artifacts import create_markdown_artifact

from induda.errors import IndudaError
from induda.pipeline.jobs import PROJECT, Job, plan_jobs
from induda.pipeline.table import write_results
from induda.pipeline.tasks import Outcome, prepare, transfer
from induda.pipeline.workers import choose_gpus, dask_runner
from induda.pipeline.workspace import WorkspaceConfig, project_site, write_workspace
from induda.processes import end_with_owner
from induda.storage.files import write_text

# Stages that jobs have in common, in order, and what makes them the same
_SHARED: list[tuple[list[str], Callable[[Job], Hashable]]] = [
    (["split@source"], lambda job: job.params.source),
    (["split@target"], lambda job: job.params.target),
    (["split@source", "pretrain", "masks"], lambda job: (job.params.source, job.params.seed)),
]


@flow(name="induda", persist_result=False)
def induda(
    deployment: str = PROJECT,
    tasks: list[str] | None = None,
    presets: list[str] | None = None,
    overrides: dict[str, Any] | None = None,
    seeds: list[int] | None = None,
    stop_at_churn: float | None = None,
    gpus: list[int | str] | None = None,
    scheduler: str | None = None,
    remote: str | None = None,
    project: str | None = None,
) -> None:
    """Run transfer tasks through the DVC pipeline, and write runs/<deployment>/results.md.

    Args:
        deployment: office-home, office-31, visda-2017, or project for its params.yaml.
        tasks: Such as ["Art>Clipart"]. All of the benchmark's by default.
        presets: Such as ["dinov2", "light"]. Benchmarks start from resnet50.
        overrides: Values for params.yaml, such as {"tau_frac": 0.25}.
        seeds: Each task runs once with each.
        stop_at_churn: End the loop once at most this share of the pseudo-labels changes.
        gpus: Which of the visible GPUs to use, by position or UUID. All by default.
        scheduler: A Dask scheduler's address, to run on a cluster.
        remote: The DVC remote through which a cluster shares artifacts. The default one otherwise.
        project: The project's folder. The working directory by default.
    """
    end_with_owner()
    root = Path(project or Path.cwd()).expanduser().absolute()
    site = project_site(root, remote)
    jobs = plan_jobs(root, deployment, tasks, presets, overrides, seeds)
    devices = [] if scheduler else choose_gpus(gpus)
    if scheduler or min(len(devices), len(jobs)) > 1:
        shared_site = project_site(root, remote, for_cluster=True) if scheduler else site
        finished = _in_parallel(shared_site, jobs, stop_at_churn, devices, scheduler)
    else:
        states = (transfer(site, job, stop_at_churn, devices, return_state=True) for job in jobs)
        finished = (state.result(raise_on_failure=False) for state in states)

    rows, failures = [], {}
    for job, outcome in zip(jobs, finished, strict=True):
        if isinstance(outcome, Outcome):
            rows.append(
                {
                    "task": job.task,
                    "seed": job.params.seed,
                    **outcome.metrics,
                    "seconds": outcome.seconds,
                }
            )
            if scheduler:
                write_workspace(site, root / job.folder, outcome.params_text)
                write_text(root / job.folder / "dvc.lock", outcome.lock_text)
        else:
            failures[job.name] = str(outcome)
        # After each job, so that a crash loses no row
        table = write_results(root / "runs" / deployment, deployment, rows, failures)

    create_markdown_artifact(table, key=f"{deployment}-results")
    get_run_logger().info(table)
    if failures:
        named = "; ".join(f"{job} ({why})" for job, why in failures.items())
        raise IndudaError(f"{len(failures)} of {len(jobs)} tasks failed: {named}")


def _in_parallel(
    site: WorkspaceConfig,
    jobs: Sequence[Job],
    stop_at_churn: float | None,
    gpus: Sequence[str],
    scheduler: str | None,
) -> Iterator[Outcome | BaseException]:
    """Shared stages run first, once each: jobs that started together would each compute them."""
    with dask_runner(scheduler, len(gpus)) as runner:
        for stages, sameness in _SHARED:
            groups: dict[Hashable, list[Job]] = {}
            for job in jobs:
                groups.setdefault(sameness(job), []).append(job)
            common = {"site": site, "stages": stages, "gpus": gpus}
            firsts = [group[0] for group in groups.values() if len(group) > 1]
            for future in [runner.submit(prepare, common | {"job": job}) for job in firsts]:
                future.wait()  # a failure here comes up again in the jobs, which name it
        shared = {"site": site, "stop_at_churn": stop_at_churn, "gpus": gpus}
        for future in [runner.submit(transfer, shared | {"job": job}) for job in jobs]:
            try:
                yield future.result(raise_on_failure=False)
            except Exception as fault:  # such as a task that has killed worker after worker
                yield fault
