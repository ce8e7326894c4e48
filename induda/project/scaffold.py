"""The files and the git repository of a project. What users own or have edited stays as it is."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from configobj import ConfigObj

from induda import layout
from induda.console import say, warn
from induda.errors import IndudaError, InputError
from induda.project.settings import TEMPLATE
from induda.storage.files import FORMAT, read_json, require_format, write_json, write_text

_COPIED = {
    "dvc.yaml": "stages.yaml",
    "prefect.yaml": "prefect.yaml",
    ".dvc/config": "dvc-config",
    "pyproject.toml": "prefect-settings.toml",
}
_IGNORED = {
    ".gitignore": ["/out/", "/runs/", "/dvc_plots/", "/prefect.toml", "/.links/"],
    ".dvc/.gitignore": ["/config.local", "/tmp", "/cache"],
    ".dvcignore": ["/runs/"],
}
_COMMITTED = [layout.PROJECT_MARK, str(layout.PARAMS), *_COPIED, *_IGNORED]
_IDENTITY = {"user.name": "IndUDA", "user.email": "induda@localhost"}


def is_project(folder: Path) -> bool:
    return (folder / layout.PROJECT_MARK).exists()


def require_project(folder: Path) -> None:
    if not is_project(folder):
        above = next(filter(is_project, folder.absolute().parents), None)
        remedy = f"{above} is one." if above else "`induda init DIR` makes one."
        raise InputError(f"{folder.absolute()} is not an IndUDA project. {remedy}")


def refuse_foreign_files(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Choose a folder for the project.")
    for name in (layout.PARAMS, "dvc.yaml", layout.OUT, "runs"):
        if os.path.lexists(folder / name):
            raise InputError(
                f"{folder / name} exists, and IndUDA did not write it. Choose another folder, "
                f"such as {folder / 'induda-project'}."
            )


def write_files(folder: Path) -> None:
    """The mark remembers each file as it was written, so that only unedited ones are updated."""
    written = _written(folder)
    updates = {}
    for name, template in _COPIED.items():
        wanted = (TEMPLATE / template).read_bytes()
        found = (folder / name).read_bytes() if (folder / name).exists() else None
        if found is None or (found != wanted and _digest(found) == written.get(name)):
            updates[name] = wanted
            written[name] = _digest(wanted)
        elif name == "dvc.yaml" and found != wanted and written.get(name) != _digest(wanted):
            warn("dvc.yaml was edited, so it is not updated. Remove it to get the current one.")
    write_json(folder / layout.PROJECT_MARK, {"format": FORMAT, "written": written})
    for name, content in updates.items():
        write_text(folder / name, content.decode())
    for name, lines in _IGNORED.items():
        with (folder / name).open("ab+") as file:
            file.seek(0)
            present = file.read()
            missing = [line.encode() for line in lines if line.encode() not in present.splitlines()]
            if missing:
                start = b"\n" if present and not present.endswith(b"\n") else b""
                file.write(start + b"\n".join(missing) + b"\n")
    _switch_off_analytics(folder)


def has_older_files(folder: Path) -> bool:
    return any(
        digest != _digest((TEMPLATE / _COPIED[name]).read_bytes())
        for name, digest in _written(folder).items()
        if name in _COPIED
    )


def _written(folder: Path) -> dict[str, str]:
    mark = folder / layout.PROJECT_MARK
    return require_format(mark, read_json(mark))["written"] if mark.exists() else {}


def _switch_off_analytics(folder: Path) -> None:
    """Where .dvc/config was the user's already and says nothing of them. It stays as it is."""
    public, local = (
        ConfigObj(str(folder / ".dvc" / name), encoding="utf-8")
        for name in ("config", "config.local")
    )
    named = {*public.get("core", ()), *local.get("core", ())}
    if missing := [key for key in ("analytics", "check_update") if key not in named]:
        local.merge({"core": dict.fromkeys(missing, "false")})
        local.write()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def require_git() -> None:
    if not shutil.which("git"):
        raise IndudaError("git is not installed, and DVC's experiments need it. Install git.")


def prepare_repository(folder: Path) -> None:
    """`dvc exp run` needs one commit, and an identity. No history is ever added to.

    Inside someone's repository the project gets one of its own.
    """
    if not (folder / ".git").exists():
        _git(folder, "init")
    _git(folder, "rev-parse")  # `config` would not say why git refuses a folder
    missing = [key for key in _IDENTITY if not _git(folder, "config", key, check=False)]
    for key in missing:
        _git(folder, "config", "--local", key, _IDENTITY[key])
    if missing:
        say(
            "git has no identity, and experiments need one, so this repository now has a stand-in. "
            "`git config --remove-section user` drops it."
        )
    if not _git(folder, "rev-parse", "--verify", "--quiet", "HEAD", check=False):
        _git(folder, "add", "--force", "--", *_COMMITTED)
        message = "Start an IndUDA project"
        _git(folder, "commit", "--no-verify", "--no-gpg-sign", "-m", message, "--", *_COMMITTED)


def _git(folder: Path, *arguments: str, check: bool = True) -> str:
    done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, text=True)
    if check and done.returncode:
        raise IndudaError(f"git {arguments[0]} failed in {folder}: {done.stderr.strip()}")
    return done.stdout.strip()
