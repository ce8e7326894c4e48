"""The git repository that `dvc exp run` needs: one commit, and an identity."""

import shutil
import subprocess
from pathlib import Path

from induda.console import say
from induda.errors import IndudaError

_IDENTITY = {"user.name": "IndUDA", "user.email": "induda@localhost"}


def require_git() -> None:
    if not shutil.which("git"):
        raise IndudaError("git is not installed, and DVC's experiments need it. Install git.")


def prepare_repository(folder: Path, files: list[str]) -> None:
    """Inside someone's repository the project gets one of its own. No history is ever added to."""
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
        _git(folder, "add", "--force", "--", *files)
        message = "Start an IndUDA project"
        _git(folder, "commit", "--no-verify", "--no-gpg-sign", "-m", message, "--", *files)


def _git(folder: Path, *arguments: str, check: bool = True) -> str:
    done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, text=True)
    if check and done.returncode:
        raise IndudaError(f"git {arguments[0]} failed in {folder}: {done.stderr.strip()}")
    return done.stdout.strip()
