"""Terminal output: rich on a terminal, plain lines when piped. Text is never read as markup."""

import errno
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console

from induda.errors import IndudaError, InputError

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def _console(stderr: bool) -> Console:
    terminal = False if os.getenv("TTY_COMPATIBLE") == "0" else None  # rich 13 does not read it
    return Console(
        stderr=stderr,
        force_terminal=terminal,
        markup=False,
        emoji=False,
        highlight=False,
        soft_wrap=True,
    )


def say(text: str, style: str | None = None, stderr: bool = False) -> None:
    """Print a line. What a terminal would obey or cannot show is spelled out."""
    printable = _CONTROL_CHARACTERS.sub(lambda found: ascii(found[0])[1:-1], text)
    console = _console(stderr)
    encodable = printable.encode(console.encoding, "backslashreplace").decode(console.encoding)
    console.print(encodable, style=style)


def warn(text: str) -> None:
    say(f"warning: {text}", "yellow", stderr=True)


@contextmanager
def progress(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Show a bar with the time left, on standard error. Yields `advance(amount)`."""
    console = _console(stderr=True)
    if not console.is_terminal:
        yield lambda amount: None
        return
    from rich import progress as bars

    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    ) as bar:
        task = bar.add_task(description, total=total)
        yield lambda amount: bar.advance(task, amount)


def explain(fault: Exception) -> IndudaError | None:
    """The message for a fault that users can mend, or None for a bug."""
    if isinstance(fault, IndudaError):
        return fault
    # safetensors and torch report these two in their own exception types
    text = str(fault).lower()
    if getattr(fault, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "no space left" in text:
        return IndudaError(
            "the disk is full. Free some space or lower `image_size`, and run the same command "
            "again. `induda clean` drops what earlier runs left."
        )
    if isinstance(fault, MemoryError) or re.search("out of memory|t allocate memory", text):
        return IndudaError(
            "memory ran out. Lower `batch.classes` or `image_size`, or add the `light` preset, "
            "and run the same command again."
        )
    if isinstance(fault, OSError) and fault.filename:
        return IndudaError(f"cannot use {fault.filename}: {str(fault.strerror).lower()}.")
    if "could not determine home directory" in text:
        return InputError("a path starts with `~` and names no user. Put `./` before it.")
    return None


@contextmanager
def faults_as_messages(afterword: Callable[[], str | None] = lambda: None) -> Iterator[None]:
    """End the program with one message, and the fault's exit code, where `explain` has one."""
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as fault:
        if error := explain(fault):
            say(f"error: {error}", "red", stderr=True)
        if advice := afterword():
            say(advice, stderr=True)
        if error is None:
            raise
        sys.exit(error.exit_code)
