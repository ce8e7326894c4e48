"""Writing the file that a user names, without losing one that is theirs."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from induda.data.cache import cached
from induda.errors import InputError
from induda.storage.files import file_hash, write_text, written_aside


def require_replaceable(output: Path, force: bool) -> None:
    """Only its content's hash tells our table from a user's with the same headers, or an edit."""
    if output.is_dir():
        raise InputError(f"{output} is a folder. Name a file to write.")
    if force or not output.exists() or not output.stat().st_size:
        return
    with suppress(OSError):
        if cached("outputs", output).read_text() == file_hash(output):
            return
    raise InputError(
        f"{output} exists, and IndUDA has no record of writing it as it is now. Choose another "
        "file, or add --force to replace it."
    )


@contextmanager
def own_output(output: Path, force: bool) -> Iterator[Path]:
    """As `written_aside`, and remembers the result as ours."""
    with written_aside(output) as partial:
        yield partial
        require_replaceable(output, force)  # it may have been edited meanwhile
        digest = file_hash(partial)
    with suppress(OSError):
        write_text(cached("outputs", output), digest)
