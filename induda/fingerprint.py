"""A hash of the code that a stage runs.

A project made by `init` has no source files for DVC to depend on, so `plan` writes these hashes
and the stages depend on them. Imports are found in the text, since importing would load torch.
"""

import hashlib
import re
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parent
_IMPORT = re.compile(r"^ *from induda((?:\.\w+)*) import (\([^)]*\)|.*)", re.MULTILINE)
# Named data reaches a stage as image hashes, and the terminal's wording changes no result
_IGNORED = {"console.py", "data/named.py"}


def fingerprint(stage: str) -> str:
    digest = hashlib.sha256()
    for file in sorted(files_used(stage)):
        digest.update(f"{file}\0{_text(file)}\0".encode())
    return digest.hexdigest()


def files_used(stage: str) -> set[str]:
    """The stage's module, and all that it imports of this package, with their templates."""
    used: set[str] = set()
    pending = [f"stages/{stage}.py"]
    while pending:
        file = pending.pop()
        if file not in used and file not in _IGNORED:
            used.add(file)
            pending += _named_in(file)
    return used


@cache
def _named_in(file: str) -> list[str]:
    candidates = [str(Path(file).with_suffix(".html").as_posix())]
    for module, names in _IMPORT.findall(_text(file)):
        base = module.replace(".", "/")
        candidates.append(f"{base}.py"[1:])
        candidates += [f"{base}/{name}.py"[1:] for name in re.findall(r"\w+", names)]
    # Compared with a listing, because some file systems take `Flow.py` for `flow.py`
    return [candidate for candidate in candidates if candidate in _all_files()]


@cache
def _all_files() -> set[str]:
    files = (*_PACKAGE.glob("*.py"), *_PACKAGE.glob("*/*.py"), *_PACKAGE.glob("*/*.html"))
    return {file.relative_to(_PACKAGE).as_posix() for file in files}


@cache
def _text(file: str) -> str:
    return (_PACKAGE / file).read_text(encoding="utf-8")
