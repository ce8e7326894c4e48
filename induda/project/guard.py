"""`dvc repro` as a child that ends with its parent, and mends what an earlier kill has left.

It exits with the failed stage's own code, so that callers can tell bad input from a passing fault.
"""

import argparse
import getpass
import logging
import os
import re
import signal
import sys
from pathlib import Path

from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc.stage.exceptions import StageCmdFailedError

from induda.console import explain, faults_as_messages
from induda.errors import IndudaError
from induda.processes import end_with_owner
from induda.project.run_cache import copy_missing_entries, drop_empty_keys
from induda.startup import tune_process

_LOCK = Path("dvc.lock")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("stage", nargs="?", help="run it alone, in place of the whole pipeline")
    parser.add_argument("--share", action="store_true", help="pull before, and push after")
    options = parser.parse_args()
    end_with_owner()
    tune_process()
    try:
        getpass.getuser()
    except (KeyError, OSError):  # DVC needs a name, and `docker run --user 1234` gives none
        os.environ["USER"] = str(os.getuid())
    logging.getLogger("dvc").setLevel(logging.INFO if options.stage else logging.ERROR)
    try:
        try:
            _reproduce(options.stage, options.share)
        except Exception as fault:  # a cut lock fails in as many ways as it has places to be cut
            if isinstance(fault.__cause__, StageCmdFailedError) or not _removed_a_cut_lock():
                raise
            _reproduce(options.stage, options.share)
    except DvcException as fault:
        _exit_for(fault)


def _reproduce(stage: str | None, share: bool) -> None:
    with Repo() as repo:
        drop_empty_keys(Path(repo.stage_cache.cache_dir))
        repo.stage_cache.transfer = copy_missing_entries
        targets = [stage] if stage else None
        repo.reproduce(targets, single_item=bool(stage), pull=share)
        if share:
            repo.push(targets, run_cache=True)


def _removed_a_cut_lock() -> bool:
    """DVC writes its lock in place, so a kill can cut it. The run cache restores all it held."""
    if not _LOCK.exists() or _pipeline_loads():
        return False
    aside = _LOCK.replace(".dvc/tmp/cut.lock")
    if not (was_cut := _pipeline_loads()):
        aside.replace(_LOCK)
    return was_cut


def _pipeline_loads() -> bool:
    try:
        with Repo() as repo:
            return bool(repo.index.stages)
    except Exception:
        return False


def _exit_for(fault: BaseException) -> None:
    cause = fault.__cause__ or fault
    if not isinstance(cause, StageCmdFailedError):
        known = explain(cause) if isinstance(cause, Exception) else None
        raise known or IndudaError(f"{fault}" if cause is fault else f"{fault}: {cause}")
    code = int(re.findall(r"-?\d+", str(cause))[-1])
    if code in (-signal.SIGKILL, 128 + signal.SIGKILL):
        raise IndudaError(f"{fault}: it was killed. If that was not you, {explain(MemoryError())}")
    sys.exit(code if code > 0 else 1)  # the stage has said why


if __name__ == "__main__":
    with faults_as_messages():
        main()
