"""Processes that cannot outlive the one that wanted them, even when it is killed."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from induda.layout import PROJECT_MARK

OWNER = "INDUDA_OWNER"  # in the environment: the process to end with


def safe_import_path() -> dict[str, str]:
    """Variables under which Python imports nothing from a project, where a `copy.py` may lie."""
    # An empty entry means the working directory, and a work pool's worker adds the project
    entries = filter(os.path.isabs, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    checkout = Path(__file__).parent.parent
    kept = (e for e in entries if Path(e) == checkout or not Path(e, PROJECT_MARK).exists())
    return {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(kept)}


@contextmanager
def owned_python(
    words: Sequence[str], environment: Mapping[str, str], **options: Any
) -> Iterator[subprocess.Popen]:
    """Start `python -m` on a module that calls `end_with_owner`. Its group ends with the block."""
    with subprocess.Popen(
        [sys.executable, "-m", *words],
        env={**os.environ, **environment, **safe_import_path(), OWNER: str(os.getpid())},
        stdin=subprocess.DEVNULL,
        start_new_session=True,
        **options,
    ) as child:
        try:
            yield child
        finally:
            end_group(child.pid)


def end_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def end_with_owner() -> None:
    if OWNER in os.environ:
        end_with(int(os.environ[OWNER]))


def end_with(process_id: int) -> None:
    """Once that process has ended, end this one, and the group that it leads."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            watched = psutil.Process(process_id)
            while watched.is_running() and watched.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.1)
        end_group(os.getpid())
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


if __name__ == "__main__":  # runs a command that knows nothing of owners
    end_with_owner()
    sys.exit(subprocess.call(sys.argv[1:]))
