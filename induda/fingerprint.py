"""A hash of the code that a stage runs.

A project made by `init` has no source files for DVC to depend on, so `plan` writes these hashes
and the stages depend on them. Imports are found in the text, since importing would load torch.
"""

import ast
import hashlib
import os
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

_PACKAGE = Path(__file__).parent
# Named data reaches a stage as image hashes, and the terminal's wording changes no result
_IGNORED = {"induda.console", "induda.data.named"}


def fingerprint(stage: str) -> str:
    digest = hashlib.sha256()
    for file, text in sorted(code_used(stage).items()):
        digest.update(f"{file}\0{text}\0".encode())
    return digest.hexdigest()


def code_used(stage: str, package: Path = _PACKAGE) -> dict[str, str]:
    """The text of the stage's module, and of all that it imports of this package, by file."""
    modules = _modules(package)
    used: set[Path] = set()
    pending = [f"induda.stages.{stage}"]
    while pending:
        module = pending.pop()
        if module in modules and module not in _IGNORED and modules[module] not in used:
            used.add(modules[module])
            pending += _imported_by(module, package)
    # A module's template is part of it. Its packages run before it, but import only on demand
    used |= {file.with_suffix(".html") for file in used}
    used |= {folder / "__init__.py" for file in used for folder in file.parents}
    files = (file for file in used if file.is_relative_to(package) and file.exists())
    code = {file.relative_to(package).as_posix(): file.read_text("utf-8") for file in files}
    if "params.py" in code:
        code["params.py"] = _logic_of(code["params.py"])
    return code


@cache
def _imported_by(module: str, package: Path) -> list[str]:
    file = _modules(package)[module]
    home = module if file.name == "__init__.py" else module.rpartition(".")[0]
    found = []
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            found += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), home)
            inner = (f"{origin}.{alias.name}" for alias in node.names)
            found += [name if name in _modules(package) else origin for name in inner]
    return found


def _logic_of(params: str) -> str:
    """Functions and CONSTANTS. DVC gives each stage the values of its own fields, and no others."""
    lines, kept = params.splitlines(), []
    for node in ast.walk(ast.parse(params)):
        if isinstance(node, ast.FunctionDef):
            kept += lines[node.lineno - 1 - len(node.decorator_list) : node.end_lineno]
        elif (
            isinstance(node, ast.Assign | ast.AnnAssign) and ast.unparse(node).split()[0].isupper()
        ):
            kept += lines[node.lineno - 1 : node.end_lineno]
    return "\n".join(kept)


@cache
def _modules(package: Path) -> dict[str, Path]:
    """From a listing, because some file systems take `Flow.py` for `flow.py`."""
    walk = os.walk(package, followlinks=True)
    files = (Path(folder, name) for folder, _, names in walk for name in names)
    return {
        ".".join(file.relative_to(package.parent).parts)[:-3].removesuffix(".__init__"): file
        for file in files
        if file.suffix == ".py"
    }
