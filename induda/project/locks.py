"""DVC's lock files: who holds them, and keeping other processes from a stage's outputs."""

import fcntl
import json
import os
from contextlib import suppress
from pathlib import Path

import psutil

from induda.processes import end_with

SCRATCH = Path(".dvc/tmp")


def dvc_is_at_work(project: Path) -> bool:
    """The lock itself also shows a run in another container, whose numbers mean nothing here."""
    with suppress(OSError), (project / SCRATCH / "lock").open("rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return any(map(_is_running_dvc, _stage_runners(project)))


def bind_to_dvc() -> None:
    """Make this stage the only writer of its outputs, which DVC will cache as its result."""
    # DVC frees its lock while a stage runs. A second `dvc exp run` would then edit params.yaml and
    # check out old outputs, before it noticed this run
    with suppress(OSError):  # `core.hardlink_lock` keeps no such file
        fcntl.flock(os.open(SCRATCH / "lock", os.O_RDWR), fcntl.LOCK_EX)
    # A killed DVC leaves its stage running, beside the next run's. DVC need not be the parent:
    # dash and fish stay in between
    if runners := _stage_runners(Path()):
        ancestor: psutil.Process | None = psutil.Process()
        while ancestor and ancestor.pid not in runners:
            ancestor = ancestor.parent()
        if ancestor is None:
            raise SystemExit(1)  # it has been killed already
        end_with(ancestor.pid)


def _stage_runners(project: Path) -> set[int]:
    """The DVC processes that are running a stage, or were when they were killed."""
    try:
        held = json.loads((project / SCRATCH / "rwlock").read_bytes())
    except (OSError, ValueError):
        return set()
    return {holder["pid"] for holder in held.get("write", {}).values()}


def _is_running_dvc(pid: int) -> bool:
    """A killed run's number may since have gone to another program."""
    try:
        command = psutil.Process(pid).cmdline()[:3]
    except psutil.Error:
        return False
    return any(Path(word).name in ("dvc", "induda.project.guard") for word in command)
