"""`dvc repro` as a child that ends with its parent.

It exits with the failed stage's own code, so that callers can tell bad input from a passing fault.
"""

import argparse
import logging
import re
import signal
import sys
from pathlib import Path

from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc.stage.exceptions import StageCmdFailedError
from dvc.utils.serialize import ParseError
from dvc.utils.strictyaml import YAMLSyntaxError, YAMLValidationError

from induda.console import explain, faults_as_messages
from induda.errors import IndudaError
from induda.lifeline import end_with_parent
from induda.startup import spare_the_collector


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("stage", nargs="?", help="run it alone, in place of the whole pipeline")
    parser.add_argument("--share", action="store_true", help="pull before, and push after")
    options = parser.parse_args()
    end_with_parent()
    spare_the_collector()
    logging.getLogger("dvc").setLevel(logging.INFO if options.stage else logging.ERROR)
    try:
        try:
            _reproduce(options.stage, options.share)
        except (ParseError, YAMLSyntaxError, YAMLValidationError) as fault:
            if "dvc.lock" not in str(fault):
                raise
            # DVC writes this file in place, so a kill can cut it. The run cache restores it all
            Path("dvc.lock").unlink()
            _reproduce(options.stage, options.share)
    except DvcException as fault:
        _exit_for(fault)


def _reproduce(stage: str | None, share: bool) -> None:
    with Repo() as repo:
        targets = [stage] if stage else None
        repo.reproduce(targets, single_item=bool(stage), pull=share)
        if share:
            repo.push(targets, run_cache=True)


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
