"""Child processes that cannot outlive their parent, even when it is killed.

The child leads a process group of its own and holds a pipe from the parent. The pipe closes when
the parent ends, however it ends, and the child then ends its whole group.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any


@contextmanager
def tethered(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen]:
    """Start `command`, which must call `end_with_parent`. Its group ends with the block."""
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, start_new_session=True, **options
    ) as child:
        try:
            yield child
        finally:
            end_group(child)


def end_group(child: subprocess.Popen) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)


def end_with_parent() -> None:
    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def end_with(process_id: int) -> None:
    """For a process that someone else started, and that therefore holds no pipe of ours."""
    import psutil

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            watched = psutil.Process(process_id)
            while watched.is_running() and watched.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


if __name__ == "__main__":  # tethers a command that knows nothing of this
    end_with_parent()
    sys.exit(subprocess.call(sys.argv[1:], stdin=subprocess.DEVNULL))
