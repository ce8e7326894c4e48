"""A job's own DVC workspace under runs/. It shares the project's cache, or else its remote."""

from pathlib import Path
from typing import Any, NamedTuple

from configobj import ConfigObj

from induda import layout
from induda.errors import InputError
from induda.storage.files import PROJECT_MARK, write_text


class Site(NamedTuple):
    """What a workspace takes from the project, in a form that can travel to another machine."""

    project: str | None  # None on a cluster, where each worker keeps runs/ in its own folder
    stages: str  # dvc.yaml
    config: dict[str, Any]  # .dvc/config

    @property
    def shares_by_remote(self) -> bool:
        return self.project is None

    def root(self) -> Path:
        return Path(self.project or Path.cwd())


def project_site(project: Path, remote: str | None, for_cluster: bool = False) -> Site:
    from dvc.config import Config

    if not (project / PROJECT_MARK).exists():
        raise InputError(f"{project} is not an IndUDA project. `induda init DIR` makes one.")
    settings = Config(str(project / ".dvc"))
    remote = remote or settings["core"].get("remote")
    remotes = {name: dict(options) for name, options in settings["remote"].items()}
    if (remote or for_cluster) and remote not in remotes:
        raise InputError(
            f"the project has no DVC remote{f' named {remote!r}' if remote else ''}, and workers "
            "pass artifacts through one. Add it with `dvc remote add -d NAME URL`."
        )
    cache = settings["cache"].get("dir") or str(project / ".dvc" / "cache")
    if for_cluster:
        # Credentials live in the project's config.local, and stay there: workers have their own
        committed = settings.load_one("repo")["remote"].get(remote, {})
        remotes = {remote: {**committed, "url": remotes[remote]["url"]}}
        cache = "../../../../../.dvc/cache"  # the worker's folder, from runs/*/*/*/.dvc
    config = {
        "core": {"no_scm": True, "analytics": False, "check_update": False}
        | ({"remote": remote} if remote else {}),
        "cache": {"dir": cache, "type": "reflink,hardlink,copy"},
        **{f'remote "{name}"': options for name, options in remotes.items()},
    }
    stages = (project / "dvc.yaml").read_text(encoding="utf-8")
    return Site(None if for_cluster else str(project), stages, config)


def write_workspace(site: Site, folder: Path, params_text: str) -> None:
    write_text(folder / ".dvc" / "config", "\n".join(ConfigObj(site.config).write()) + "\n")
    write_text(folder / "dvc.yaml", site.stages)
    write_text(folder / layout.PARAMS, params_text)
