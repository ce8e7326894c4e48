"""Running DVC, so that no process or lock outlives the caller and a kill costs no training.

All that leans on DVC's insides is here, and pyproject.toml caps DVC's version for its sake. DVC is
imported late, because every stage imports this module.
"""

import fcntl
import getpass
import json
import logging
import multiprocessing
import os
import re
import runpy
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import psutil

from induda.console import explain, say, warn
from induda.errors import IndudaError, InputError
from induda.processes import OWNER, end_group, end_with, owned_python

SCRATCH = Path(".dvc/tmp")
_CHILD = "induda.project"  # its `__main__`, which forks do not import again
_STAGE_COMMAND = re.compile(r"python3 -P -m (induda\.stages\.(\w+))((?: \w+)*)")
_UNTIL_EXIT = ExitStack()
Result = TypeVar("Result")


def run_dvc(
    folder: Path,
    arguments: Sequence[str],
    on_line: Callable[[str], None] | None = None,
    environment: Mapping[str, str] | None = None,
    abandoned: Callable[[], bool] = lambda: False,
) -> int:
    """`dvc repro` in a child, with `arguments` of the form `[STAGE [--share]]`.

    Returns the failed stage's own exit code, which tells bad input from a passing fault. The output
    goes to `on_line`, or else straight to ours. The child is ended once `abandoned()`.
    """
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    # DVC runs stages in $SHELL, which for a service's account may be no shell at all
    ours = {"PATH": path, "SHELL": "/bin/sh", "DO_NOT_TRACK": "1"}
    if on_line:
        ours["TTY_COMPATIBLE"] = "0"  # plain lines, even under FORCE_COLOR
    pipe = subprocess.PIPE if on_line else None
    with owned_python(
        [_CHILD, *arguments],
        {**ours, **(environment or {})},
        cwd=folder,
        stdout=pipe,
        stderr=pipe and subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        finished = threading.Event()

        def watch() -> None:
            while not finished.wait(0.5) and process.poll() is None and not abandoned():
                pass
            end_group(process.pid)  # a stage that outlived DVC would keep the output open

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            if on_line and process.stdout:
                for line in process.stdout:
                    on_line(line.rstrip())
            return process.wait()
        finally:
            finished.set()
            watcher.join()


def stage_order(folder: Path, last: str | None = None) -> list[str]:
    """The stages as `dvc repro` would take them: all, or `last` and those that it needs."""
    from dvc.repo.reproduce import plan_repro

    def order(repo: Any) -> list[str]:
        wanted = [stage for stage in repo.index.stages if last in (None, stage.name)]
        return [stage.name for stage in plan_repro(repo.index.graph, wanted)]

    return _in_repository(folder, order)


def read_config(project: Path, level: str | None = None) -> dict[str, Any]:
    """DVC's settings: those in force, or those of one level, `repo` or `local`."""
    from dvc.config import Config

    config = Config(str(project / ".dvc"))
    return config.load_one(level) if level else config


# Locks


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Refuse if another run, ours or plain DVC's, is at work in `folder`; then keep ours out."""
    scratch = folder / SCRATCH
    scratch.mkdir(parents=True, exist_ok=True)
    with (scratch / "induda.lock").open("a") as lock:
        if not try_lock(lock) or _dvc_is_at_work(folder):
            raise IndudaError(
                f"another run is at work in {folder}. Wait for it to end; nothing changed."
            )
        (scratch / "rwlock").unlink(missing_ok=True)  # what a killed run left, whole or not
        yield


def try_lock(file: Any, kind: int = fcntl.LOCK_EX) -> bool:
    """Hold an open file's lock until it is closed, unless another process does."""
    with suppress(BlockingIOError):
        fcntl.flock(file, kind | fcntl.LOCK_NB)
        return True
    return False


def bind_to_dvc() -> None:
    """Make this stage the only writer of its outputs, which DVC will cache as its result."""
    _take_dvcs_lock(_UNTIL_EXIT)
    _follow_dvc()


def _take_dvcs_lock(held: ExitStack) -> None:
    # DVC frees its lock while a stage runs. A second `dvc exp run` would then edit params.yaml and
    # check out old outputs, before it noticed this run
    with suppress(OSError):  # `core.hardlink_lock` keeps no such file
        fcntl.flock(held.enter_context((SCRATCH / "lock").open("rb+")), fcntl.LOCK_EX)


def _follow_dvc() -> None:
    # A killed DVC leaves its stage running, beside the next run's. DVC need not be the parent:
    # dash and fish stay in between
    if runners := _stage_runners(Path()):
        ancestor: psutil.Process | None = psutil.Process()
        while ancestor and ancestor.pid not in runners:
            ancestor = ancestor.parent()
        if ancestor is None:
            raise SystemExit(1)  # it has been killed already
        end_with(ancestor.pid)
        logging.getLogger("induda").setLevel(logging.INFO)
        logging.getLogger("induda").addHandler(_OncePerRun(os.getenv(OWNER, str(ancestor.pid))))


class _OncePerRun(logging.Handler):
    """Each stage is a process, so each would repeat what the library logs, such as the device."""

    def __init__(self, run: str) -> None:
        super().__init__()
        self.run = run

    def emit(self, record: logging.LogRecord) -> None:
        memory, text = SCRATCH / f"said-by-{record.name}", record.getMessage()
        said = f"{self.run} {text}".encode()
        if not (memory.exists() and memory.read_bytes() == said):
            memory.write_bytes(said)
            (warn if record.levelno >= logging.WARNING else say)(text)


def _dvc_is_at_work(project: Path) -> bool:
    """The lock itself also shows a run in another container, whose numbers mean nothing here."""
    with suppress(OSError), (project / SCRATCH / "lock").open("rb") as lock:
        if not try_lock(lock, fcntl.LOCK_SH):
            return True
    for pid in _stage_runners(project):
        with suppress(psutil.Error):  # a killed run's number may since have gone to another program
            if {"dvc", _CHILD} & {Path(w).name for w in psutil.Process(pid).cmdline()[:3]}:
                return True
    return False


def _stage_runners(project: Path) -> set[int]:
    """The DVC processes that are running a stage, or were when they were killed."""
    try:
        held = json.loads((project / SCRATCH / "rwlock").read_bytes())
    except (OSError, ValueError):
        return set()
    return {holder["pid"] for holder in held.get("write", {}).values()}


# The run cache, `runs/<xx>/<key>/<entry>`


def drop_empty_keys(runs: Path) -> None:
    """A kill or a full disk can leave a key without entries, and DVC then fails on that stage."""
    for key in runs.glob("*/*"):
        with suppress(OSError):
            if key.stat().st_mtime < time.time() - 2:  # another job may be about to fill it
                key.rmdir()


def _copy_missing_entries(origin: Any, destination: Any) -> list[tuple[str, str]]:
    """DVC's own transfer copies a whole grid's entries for every stage, and has no option."""
    from dvc.fs import generic

    def entries(store: Any) -> set[tuple[str, ...]]:
        runs = store.fs.join(store.path, "runs")
        files = store.fs.find(runs) if store.fs.exists(runs) else ()
        return {store.fs.parts(file)[-3:] for file in files if not file.endswith(".tmp")}

    missing = sorted(entries(origin) - entries(destination))
    for parts in missing:
        old, new = (side.fs.join(side.path, "runs", *parts) for side in (origin, destination))
        generic.copy(origin.fs, old, destination.fs, new)
    return [(key, entry) for _, key, entry in missing]


# DVC in this process


def _in_repository(folder: Path, action: Callable[[Any], Result]) -> Result:
    """DVC writes dvc.lock in place, so a kill can cut it. The run cache restores all it held."""
    from dvc.repo import Repo
    from dvc.stage.exceptions import StageCmdFailedError

    try:
        getpass.getuser()
    except (KeyError, OSError):  # DVC needs a name, and `docker run --user 1234` gives none
        os.environ["USER"] = str(os.getuid())

    def loads() -> bool:
        with suppress(Exception), Repo(str(folder)) as repo:
            return bool(repo.index.stages)
        return False

    lock = folder / "dvc.lock"
    try:
        with Repo(str(folder)) as repo:
            return action(repo)
    except Exception as fault:  # a cut lock fails in as many ways as it has places to be cut
        if isinstance(fault.__cause__, StageCmdFailedError) or not lock.exists() or loads():
            raise
        aside = lock.replace(folder / SCRATCH / "cut.lock")
        if not loads():
            aside.replace(lock)
            raise
    return _in_repository(folder, action)


def drop_unused(project: Path, workspaces: Sequence[Path]) -> None:
    """From the cache, all that no workspace, commit or experiment names."""

    def collect(repo: Any) -> None:
        is_shared = not Path(repo.cache.local.path).resolve().is_relative_to(project.resolve())
        if is_shared or any(Path(out.def_path).parts[0] != "out" for out in repo.index.outs):
            raise InputError(
                f"the DVC cache of {project} holds other data too, so nothing was removed. "
                "`dvc gc --help` explains how to clean such a cache."
            )
        others = [str(workspace) for workspace in workspaces]
        logging.getLogger("dvc").setLevel(logging.ERROR)  # it warns of each commit with no run
        repo.gc(workspace=True, all_commits=True, all_experiments=True, repos=others, force=True)

    _in_repository(project, collect)


def _fork_stages() -> None:
    """Have DVC start our stages as forks of one process, which imports torch for them all."""
    from multiprocessing import forkserver

    from dvc.stage import run as running
    from dvc.stage.exceptions import StageCmdFailedError

    from induda.models.traits import traits_of
    from induda.validation import read_params

    in_shell, forks = running._run, multiprocessing.get_context("forkserver")

    def is_warm() -> bool:
        needs_timm = traits_of(read_params().backbone).pretrained
        forks.set_forkserver_preload(["induda.stages", "induda.adapt", *["timm"] * needs_timm])
        with suppress(OSError):  # its socket needs a short $TMPDIR
            forkserver.ensure_running()
            return True
        return False

    def run(executable: str, command: str, **options: Any) -> None:
        ours = _STAGE_COMMAND.fullmatch(command)
        # The first three need no torch, but `split` is followed by stages that do
        if not ours or ours[2] in ("download", "plan") or not is_warm() or ours[2] == "split":
            return in_shell(executable, command, **options)
        arguments = [ours[1], *ours[3].split()], options["cwd"], options["env"]
        with ExitStack() as held:
            _take_dvcs_lock(held)  # from now, as the fork may have to wait for the imports
            (stage := forks.Process(target=_run_forked, args=arguments)).start()
            stage.join()
        if stage.exitcode:
            raise StageCmdFailedError(command, stage.exitcode)

    running._run = run


def _run_forked(words: list[str], folder: str, environment: dict[str, str]) -> None:
    os.chdir(folder)
    os.environ.update(environment)
    sys.argv = words
    _follow_dvc()
    runpy.run_module(words[0], run_name="__main__")


def reproduce_here(stage: str | None = None, share: str | None = None) -> None:
    """The child of `run_dvc`. With `share`, it pulls before the stage and pushes after it."""
    from dvc.exceptions import DvcException
    from dvc.stage.exceptions import StageCmdFailedError

    def reproduce(repo: Any) -> None:
        drop_empty_keys(Path(repo.stage_cache.cache_dir))
        repo.stage_cache.transfer = _copy_missing_entries
        if not stage:
            _fork_stages()
        repo.reproduce(stage, single_item=bool(stage), pull=bool(share))
        if share:
            repo.push(stage, run_cache=True)

    logging.getLogger("dvc").setLevel(logging.INFO if stage else logging.ERROR)
    try:
        _in_repository(Path.cwd(), reproduce)
    except DvcException as fault:
        cause = fault.__cause__ or fault
        if not isinstance(cause, StageCmdFailedError):
            known = explain(cause) if isinstance(cause, Exception) else None
            text = f"{fault}" if cause is fault else f"{fault}: {cause}"
            raise known or IndudaError(text) from None
        code = int(str(cause).split()[-1])  # DVC keeps it nowhere but at the end of this text
        if code in (-signal.SIGKILL, 128 + signal.SIGKILL):
            advice = f"If that was not you, {explain(MemoryError())}"
            raise IndudaError(f"{fault}: it was killed. {advice}") from None
        sys.exit(code if code > 0 else 1)  # the stage has said why
