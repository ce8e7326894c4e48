"""`induda serve`: the deployments, and a Prefect server on loopback unless one is configured."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from induda.console import say
from induda.errors import IndudaError
from induda.pipeline.server import own_server, remove_pointer, server_answers
from induda.processes import OWNER
from induda.project.scaffold import require_project

_SETTINGS = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_RUNNER_POLL_FREQUENCY": "2",
}


def serve(port: int | None) -> None:
    require_project(Path())
    for name, value in _SETTINGS.items():
        os.environ.setdefault(name, value)
    os.environ[OWNER] = str(os.getpid())  # flow runs end with this process
    Path(".dvc/tmp").mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(".dvc/tmp/serve.lock", timeout=0))
        except Timeout:
            raise IndudaError("`induda serve` is already running in this project.") from None
        remove_pointer()  # left by a killed one

        from prefect.settings import get_current_settings  # it reads all of the above on import

        if not get_current_settings().api.url:
            os.environ["PREFECT_API_URL"] = stack.enter_context(own_server(port))
        _serve_deployments()


def _serve_deployments() -> None:
    import prefect
    from prefect.settings import get_current_settings
    from prefect.types.entrypoint import EntrypointType

    from induda.pipeline.flow import induda
    from induda.pipeline.jobs import DEPLOYMENTS

    url = str(get_current_settings().api.url)
    if not server_answers():
        raise IndudaError(
            f"the configured Prefect server, {url}, does not answer. Start it, or unset "
            "PREFECT_API_URL to have one started here."
        )
    deployments: list[Any] = [
        induda.to_deployment(
            name,
            parameters={"deployment": name, "project": str(Path.cwd())},
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        for name in DEPLOYMENTS
    ]
    for deployment in deployments:
        deployment.apply()  # now, so that the line below is true when it is read
    say(
        f"Serving at {url.removesuffix('/api')}. In this folder, in another terminal, run one of:",
        "green",
    )
    for name in DEPLOYMENTS:
        say(f"  prefect deployment run induda/{name} --watch")
    # One run at a time: each uses every GPU, and runs of one deployment share their workspaces
    prefect.serve(*deployments, limit=1, print_starting_message=False, pause_on_shutdown=False)
