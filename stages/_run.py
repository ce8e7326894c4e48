"""What every stage does around its own work."""

import sys
import time
from collections.abc import Callable
from pathlib import Path

from induda import layout
from induda.console import faults_as_messages, say
from induda.params import Params, read_params


def run(name: str, stage: Callable[[Params], str]) -> None:
    """Run `stage` on the validated parameters, and print the one-line result that it returns."""
    start = time.perf_counter()
    with faults_as_messages():
        result = stage(read_params())
    say(f"{name}: {result} ({time.perf_counter() - start:.1f} s)", "green")


def run_round(
    name: str, stage: Callable[[Params, int], str], folder: Callable[[int], Path]
) -> None:
    """Run the round that the command line names. One beyond `rounds` leaves its folder empty."""
    round_ = int(sys.argv[1])
    if (layout.PLAN_ROUNDS / str(round_)).read_text().strip() == "on":
        run(f"{name} {round_}", lambda params: stage(params, round_))
    else:
        folder(round_).mkdir(parents=True, exist_ok=True)
