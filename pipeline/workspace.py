"""A job's own DVC workspace under runs/. It shares the project's cache, or else its remote."""

from pathlib import Path
from typing import Any, NamedTuple

from configobj import ConfigObj

from induda import layout
from induda.errors import InputError
from induda.pipeline.jobs import Job
from induda.project.dvc import read_config
from induda.project.scaffold import require_project
from induda.storage.files import write_private, write_text

Config = dict[str, dict[str, Any]]


class WorkspaceConfig(NamedTuple):
    """What a workspace takes from the project, in a form that can travel to another machine."""

    project: str | None  # None on a cluster, where each worker keeps runs/ in its own folder
    stages: str  # dvc.yaml
    public: Config  # .dvc/config, which is safe to hand on
    private: Config  # .dvc/config.local: credentials, and this machine's paths

    @property
    def shares_by_remote(self) -> bool:
        return self.project is None

    def root(self) -> Path:
        return Path(self.project or Path.cwd())


def workspace_config(
    project: Path, remote: str | None, for_cluster: bool = False
) -> WorkspaceConfig:
    require_project(project)
    settings = read_config(project)
    remote = remote or settings["core"].get("remote")
    if (remote or for_cluster) and remote not in settings["remote"]:
        raise InputError(
            f"the project has no DVC remote{f' named {remote!r}' if remote else ''}, and workers "
            "pass artifacts through one. Add it with `dvc remote add -d NAME URL`."
        )
    committed, local = (_remotes(read_config(project, level)) for level in ("repo", "local"))
    cache = settings["cache"].get("dir") or str(project / ".dvc" / "cache")
    if for_cluster:  # credentials stay here: workers have their own
        local = {f'remote "{remote}"': {"url": settings["remote"][remote]["url"]}}
        cache = "../../../../../.dvc/cache"  # the worker's folder, from runs/*/*/*/.dvc
    public: Config = {
        "core": {"no_scm": True, "analytics": False, "check_update": False}
        | ({"remote": remote} if remote else {}),
        "cache": {"type": "hardlink,reflink,copy"},
        **committed,
    }
    stages = (project / "dvc.yaml").read_text(encoding="utf-8")
    return WorkspaceConfig(
        None if for_cluster else str(project), stages, public, {"cache": {"dir": cache}, **local}
    )


def write_workspace(config: WorkspaceConfig, job: Job) -> None:
    folder = config.root() / job.folder
    write_text(folder / ".dvc" / "config", _text(config.public))
    write_private(folder / ".dvc" / "config.local", _text(config.private))
    write_text(folder / "dvc.yaml", config.stages)
    write_text(folder / layout.PARAMS, job.params_text)
    for stale in list(folder.rglob("*.py")):
        stale.unlink()
    for name, content in job.own_code.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _remotes(level: Config) -> Config:
    return {f'remote "{name}"': dict(options) for name, options in level["remote"].items()}


def _text(config: Config) -> str:
    return "\n".join(ConfigObj(config).write()) + "\n"
