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
from induda.pipeline.workspace import WorkspaceConfig, workspace_config, write_workspace
from induda.processes import end_with_owner
from induda.storage.files import write_text

# The last of some stages that jobs have in common, and what makes them the same
_SHARED: dict[str, Callable[[Job], Hashable]] = {
    "split@source": lambda job: job.params.source,
    "split@target": lambda job: job.params.target,
    "masks": lambda job: (job.params.source, job.params.seed),
}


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
    domains: str | None = None,
) -> None:
    """Run transfer tasks through the DVC pipeline, and write runs/<deployment>/results.md.

    Args:
        deployment: office-home, office-31, visda-2017, domains, or project for its params.yaml.
        tasks: Such as ["Art>Clipart"]. All of the benchmark's by default.
        presets: Such as ["resnet50", "light"]. Benchmarks start from resnet50.
        overrides: Values for params.yaml, such as {"tau_frac": 0.25}.
        seeds: Each task runs once with each.
        stop_at_churn: End the loop once at most this share of the pseudo-labels changes.
        gpus: Which of the visible GPUs to use, by position or UUID. All by default.
        scheduler: A Dask scheduler's address, to run on a cluster.
        remote: The DVC remote through which a cluster shares artifacts. The default one otherwise.
        domains: For the deployment of that name: a folder with the images of each domain in it.
    """
    end_with_owner()
    root = Path.cwd()  # no parameter: a project's dvc.yaml holds commands
    config = workspace_config(root, remote)
    jobs = plan_jobs(root, deployment, tasks, presets, overrides, seeds, domains)
    devices = [] if scheduler else choose_gpus(gpus)
    if scheduler or min(len(devices), len(jobs)) > 1:
        shared_config = workspace_config(root, remote, for_cluster=True) if scheduler else config
        finished = _in_parallel(shared_config, jobs, stop_at_churn, devices, scheduler)
    else:
        states = (transfer(config, job, stop_at_churn, devices, return_state=True) for job in jobs)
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
                write_workspace(config, job._replace(params_text=outcome.params_text))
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
    config: WorkspaceConfig,
    jobs: Sequence[Job],
    stop_at_churn: float | None,
    gpus: Sequence[str],
    scheduler: str | None,
) -> Iterator[Outcome | BaseException]:
    """Shared stages run first, once each: jobs that started together would each compute them."""
    with dask_runner(scheduler, len(gpus)) as runner:
        for last, sameness in _SHARED.items():
            groups: dict[Hashable, list[Job]] = {}
            for job in jobs:
                groups.setdefault(sameness(job), []).append(job)
            common = {"config": config, "last": last, "gpus": gpus}
            firsts = [group[0] for group in groups.values() if len(group) > 1]
            for future in [runner.submit(prepare, common | {"job": job}) for job in firsts]:
                future.wait()  # a failure here comes up again in the jobs, which name it
        shared = {"config": config, "stop_at_churn": stop_at_churn, "gpus": gpus}
        for future in [runner.submit(transfer, shared | {"job": job}) for job in jobs]:
            try:
                yield future.result(raise_on_failure=False)
            except Exception as fault:  # such as a task that has killed worker after worker
                yield fault
