"""Running DVC in a project, so that no process or lock outlives the caller."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from induda.errors import IndudaError
from induda.processes import end_group, tethered
from induda.project.locks import SCRATCH, dvc_is_at_work


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Refuse if another run, ours or plain DVC's, is at work in `folder`; then keep ours out."""
    scratch = folder / SCRATCH
    scratch.mkdir(parents=True, exist_ok=True)
    busy = IndudaError(f"another run is at work in {folder}. Wait for it to end; nothing changed.")
    lock = FileLock(scratch / "induda.lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise busy from None
    try:
        if dvc_is_at_work(folder):
            raise busy
        (scratch / "rwlock").unlink(missing_ok=True)  # what a killed run left, whole or not
        yield
    finally:
        lock.release()


def run_dvc(
    folder: Path,
    arguments: Sequence[str],
    on_line: Callable[[str], None] | None = None,
    environment: Mapping[str, str] | None = None,
    abandoned: Callable[[], bool] = lambda: False,
) -> int:
    """Run `guard` with `arguments`, and return its exit code.

    Its output goes to `on_line`, or else straight to ours. It is ended once `abandoned()`.
    """
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    # DVC runs stages in $SHELL, which for a service's account may be no shell at all
    ours = {"PATH": path, "SHELL": "/bin/sh", "DO_NOT_TRACK": "1"}
    if on_line:
        ours["TTY_COMPATIBLE"] = "0"  # plain lines, even under FORCE_COLOR
    pipe = subprocess.PIPE if on_line else None
    with tethered(
        [sys.executable, "-m", "induda.project.guard", *arguments],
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
