"""Where jobs run: in the flow's own process, on one Dask worker per GPU, or on a Dask cluster."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from induda.errors import InputError


class Worker(NamedTuple):
    """What a job needs to know of where it runs."""

    environment: dict[str, str]
    abandoned: Callable[[], bool]


def choose_gpus(wanted: Sequence[int | str] | None) -> list[str]:
    """Values for CUDA_VISIBLE_DEVICES. Numbers count within those that this process was given."""
    visible = _visible_gpus()
    if not wanted:
        return visible
    if absent := [gpu for gpu in wanted if isinstance(gpu, int) and gpu not in range(len(visible))]:
        raise InputError(
            f"parameter `gpus` names GPU {absent[0]}. They count from 0, and the number of "
            f"visible ones is {len(visible)}."
        )
    return [visible[gpu] if isinstance(gpu, int) else gpu for gpu in wanted]


def _visible_gpus() -> list[str]:
    """Found without the import of torch."""
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return [gpu for gpu in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if gpu.strip()]
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    listed = subprocess.run(query, capture_output=True, text=True)
    return listed.stdout.split() if listed.returncode == 0 else []


def dask_runner(scheduler: str | None, workers: int) -> Any:
    """A task runner on the cluster at `scheduler`, or else on `workers` of this machine."""
    try:
        from prefect_dask import DaskTaskRunner
    except ImportError:
        raise InputError(
            "several GPUs or a cluster need the `dask` extra: `pip install prefect-dask`. Or "
            "choose one GPU with the parameter `gpus`."
        ) from None
    if scheduler:
        return DaskTaskRunner(address=scheduler)
    # Dask serves HTTP even without a dashboard, and by default on every interface
    loopback = "127.0.0.1:0"
    return DaskTaskRunner(
        cluster_kwargs={
            "n_workers": workers,
            "threads_per_worker": 1,
            "processes": False,  # stages are processes already, and threads end with the flow
            "memory_limit": 0,
            "dashboard_address": None,
            "scheduler_kwargs": {"dashboard_address": loopback},
            "worker_dashboard_address": loopback,
        }
    )


def current_worker(gpus: Sequence[str]) -> Worker:
    worker = _dask_worker()
    number = int(worker.name) if worker and gpus else 0
    environment = {"CUDA_VISIBLE_DEVICES": gpus[number]} if gpus else {}
    if worker is None:
        return Worker(environment, lambda: False)
    # Dask cannot stop a running task: it only marks it, once no client wants its result
    state = worker.state.tasks[worker.get_current_task()]
    return Worker(environment, lambda: state.state == "cancelled")


def _dask_worker() -> Any:
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].get_worker()
    except ValueError:
        return None
