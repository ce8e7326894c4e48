"""A hash of the code that a stage runs.

A project made by `init` has no source files for DVC to depend on, so `plan` writes these hashes
and the stages depend on them. Imports are found in the text, since importing would load torch.
"""

import ast
import hashlib
import os
from collections.abc import Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

_PACKAGE = Path(__file__).parent
_WHOLE = "*"
# Named data reaches a stage as image hashes, and the terminal's wording changes no result
_IGNORED = {"induda.console", "induda.data.named"}
_PARAMS = "induda.params"
# These serve every stage, so only the definitions that a stage uses count
_SHARED = {"induda.adapt", _PARAMS}

Use = tuple[str, str]  # a module, and a name in it


def fingerprint(stage: str) -> str:
    digest = hashlib.sha256()
    for file, text in sorted(code_used(stage)):
        digest.update(f"{file}\0{text}\0".encode())
    return digest.hexdigest()


def code_used(stage: str, package: Path = _PACKAGE) -> set[tuple[str, str]]:
    """Pairs of a file and its text: the stage's module, and all of ours that it imports."""
    code: set[tuple[str, str]] = set()
    seen: set[Use] = set()
    pending = [(f"induda.stages.{stage}", _WHOLE)]
    while pending:
        module, name = pending.pop()
        if f"{module}.{name}" in _modules(package):
            module, name = f"{module}.{name}", _WHOLE
        use = (module, name if module in _SHARED else _WHOLE)
        if use not in seen and module in _modules(package).keys() - _IGNORED:
            seen.add(use)
            texts, further = _read(package, *use)
            code |= texts
            pending += further
    return code


@cache
def _read(package: Path, module: str, name: str) -> tuple[set[tuple[str, str]], list[Use]]:
    """The code that one use takes in, and what that code uses in turn."""
    file = _modules(package)[module]
    # A module's template is part of it, and its packages run before it
    files = [file, file.with_suffix(".html"), *(folder / "__init__.py" for folder in file.parents)]
    texts = {f: f.read_text("utf-8") for f in files if f.is_relative_to(package) and f.exists()}
    parts, uses = _parse(texts[file]), []
    if name != _WHOLE or module == _PARAMS:
        parts = list(_definitions(parts, name, without_fields=module == _PARAMS))
        lines = texts[file].splitlines()
        texts[file] = "\n".join(line for part in parts for line in lines[_span(part)])
        uses = [(module, n.id) for part in parts for n in ast.walk(part) if isinstance(n, ast.Name)]
    home = module if file.name == "__init__.py" else module.rpartition(".")[0]
    for node in (node for part in parts for node in ast.walk(part)):
        if isinstance(node, ast.Import):
            uses += [(alias.name, _WHOLE) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), home)
            uses += [(origin, alias.name) for alias in node.names]
    return {(f.relative_to(package).as_posix(), text) for f, text in texts.items()}, uses


def _definitions(body: list[ast.stmt], name: str, without_fields: bool) -> Iterator[ast.stmt]:
    """The statements that bind `name`, and those that act for every importer."""
    for statement in body:
        if isinstance(statement, ast.ClassDef) and without_fields:  # DVC watches their values
            yield from (part for part in statement.body if isinstance(part, ast.FunctionDef))
        elif isinstance(statement, ast.ClassDef | ast.FunctionDef):
            if name in (statement.name, _WHOLE):
                yield statement
        elif not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)):
            bound = {_bound(node) for node in ast.walk(statement)} - {None}
            if not bound or name == _WHOLE or bound & {name, _WHOLE}:
                yield statement


def _bound(node: ast.AST) -> str | None:
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    return node.id if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) else None


def _span(statement: ast.stmt) -> slice:
    first = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", [])])
    return slice(first - 1, statement.end_lineno)


@cache
def _parse(text: str) -> list[ast.stmt]:
    return ast.parse(text).body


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
