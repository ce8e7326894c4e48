"""What every stage does around its own work."""

import sys
import time
from collections.abc import Callable
from pathlib import Path

from induda import layout
from induda.console import faults_as_messages, say
from induda.errors import IndudaError
from induda.params import RunConfig
from induda.storage.files import write_text
from induda.validation import read_params


def run(name: str, stage: Callable[[RunConfig], str]) -> None:
    """Run `stage` on the validated parameters, and print the one-line result that it returns."""
    start = time.perf_counter()
    with faults_as_messages(afterword=_earlier_model):
        config = read_params()
        result = stage(config)
        # DVC records the parameters as they are now, and would cache this result under them
        if read_params() != config:
            raise IndudaError("params.yaml changed during the run. Run the same command again.")
    say(f"{name}: {result} ({time.perf_counter() - start:.1f} s)", "green")


def run_round(
    name: str, stage: Callable[[RunConfig, int], str], folder: Callable[[int], Path]
) -> None:
    """Run the round that the command line names. One beyond `rounds` does nothing."""
    round_ = int(sys.argv[1])
    if (layout.PLAN_ROUNDS / str(round_)).read_text().strip() == "on":
        run(f"{name} {round_}", lambda config: stage(config, round_))
    else:
        leave_blank(folder(round_))


def leave_blank(folder: Path) -> None:
    """DVC wants every output, and warns of a folder with nothing in it."""
    write_text(folder / "unused", "")


def _earlier_model() -> str | None:
    """DVC removes a stage's outputs before it runs, but its lock still names the earlier ones."""
    # Not the model's folder, which a failed `finish` leaves behind half written
    if layout.FINDINGS.exists() and layout.METRICS.exists():
        return f"The earlier run's model is still in {layout.MODEL.absolute()}."
    lock = Path("dvc.lock")
    if lock.exists() and f"path: {layout.METRICS}\n" in lock.read_text(encoding="utf-8"):
        return f"In {Path.cwd()}, `dvc checkout --force` brings back the last results."
    return None
