"""Keeping other processes from writing a stage's outputs, which DVC would cache as its result."""

import fcntl
import os
from contextlib import suppress

from induda.lifeline import end_with


def bind_to_dvc() -> None:
    # A killed DVC leaves its stage running, beside the next run's
    end_with(os.getppid())
    # DVC frees its lock while a stage runs. A second `dvc exp run` would then edit params.yaml and
    # check out old outputs, before it noticed this run
    with suppress(OSError):  # `core.hardlink_lock` keeps no such file
        fcntl.flock(os.open(".dvc/tmp/lock", os.O_RDWR), fcntl.LOCK_EX)
