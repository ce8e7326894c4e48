"""What every artifact shares: atomic writing and the format stamp."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from induda.errors import InputError

FORMAT = 1
STAMP_KEY = "induda"


@contextmanager
def written_aside(path: Path, writer: int = 0) -> Iterator[Path]:
    """Yield a neighbour of `path` to write to, which takes its place only once it is whole.

    Processes that may write one path at the same time each give their own `writer` number.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{writer}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with written_aside(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_private(path: Path, text: str) -> None:
    """For secrets: no other account can open the file, at any moment."""
    with written_aside(path) as partial:
        partial.unlink(missing_ok=True)
        partial.touch(0o600, exist_ok=False)
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    with refusing_damage(path, ValueError):
        return json.loads(path.read_bytes())


def file_hash(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def stamp(info: dict[str, Any] | None = None) -> dict[str, str]:
    """File metadata under one key: safetensors orders several at random, which changes hashes."""
    return {STAMP_KEY: json.dumps({"format": FORMAT, **(info or {})})}


def read_stamp(path: Path, text: str | bytes | None) -> dict[str, Any]:
    """What `stamp` stored."""
    with refusing_damage(path, ValueError):
        return require_format(path, json.loads(text or "null"))


def require_format(path: Path, info: Any, newest: int = FORMAT) -> dict[str, Any]:
    """Refuse a foreign file, and one from a newer format."""
    if not isinstance(info, dict) or not isinstance(info.get("format"), int):
        raise InputError(f"{path} was not written by IndUDA.")
    if info["format"] > newest:
        raise InputError(
            f"{path} has format {info['format']}, and this IndUDA reads up to {newest}. "
            "Upgrade IndUDA to open it."
        )
    return info


@contextmanager
def refusing_damage(path: Path, *faults: type[Exception]) -> Iterator[None]:
    """Turn a parser's `faults`, and a missing file, into a message that names the file."""
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path} is missing.") from None
    except faults as fault:
        if getattr(fault, "errno", None):  # the system's, such as a full disk; a parser's has none
            raise
        raise InputError(f"{path} is cut short or damaged ({fault}).") from None
