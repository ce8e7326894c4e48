"""`induda serve`: the deployments, and a Prefect server on loopback unless one is configured."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from induda.console import say, warn
from induda.errors import IndudaError, InputError
from induda.lifeline import tethered
from induda.storage.files import PROJECT_MARK, write_text

DEFAULT_PORT = 4200
SERVING_PROCESS = "INDUDA_SERVING_PROCESS"  # tells flow runs whom not to outlive
# Prefect reads this file in the working directory, so the bare command finds our server. It
# exists only while we serve, because it would override a server that users configure later
_POINTER = Path("prefect.toml")
_POINTER_HEADER = "# Written by `induda serve`, which removes it when it ends.\n"
_SETTINGS = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_RUNNER_POLL_FREQUENCY": "2",
}


def serve(port: int | None) -> None:
    if not Path(PROJECT_MARK).exists():
        raise InputError("this folder is not an IndUDA project. `induda init DIR` makes one.")
    for name, value in _SETTINGS.items():
        os.environ.setdefault(name, value)
    os.environ[SERVING_PROCESS] = str(os.getpid())
    Path(".dvc/tmp").mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(".dvc/tmp/serve.lock", timeout=0))
        except Timeout:
            raise IndudaError("`induda serve` is already running in this project.") from None
        _remove_pointer()  # left by a killed one

        from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

        if not get_current_settings().api.url:
            url = stack.enter_context(_own_server(port))
            os.environ["PREFECT_API_URL"] = url
            stack.enter_context(temporary_settings({PREFECT_API_URL: url}))
        _serve_deployments()


def _serve_deployments() -> None:
    import prefect
    from prefect.settings import get_current_settings
    from prefect.types.entrypoint import EntrypointType

    from induda.pipeline.flow import induda
    from induda.pipeline.jobs import DEPLOYMENTS

    url = str(get_current_settings().api.url)
    if not _answers():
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


@contextmanager
def _own_server(port: int | None) -> Iterator[str]:
    from prefect.settings import PREFECT_API_URL, temporary_settings

    port = _free_port(port)
    url = f"http://127.0.0.1:{port}/api"
    log = Path(".dvc/tmp/prefect-server.log")
    command = [
        sys.executable,
        "-m",
        "induda.lifeline",
        sys.executable,
        "-m",
        "prefect",
        "server",
        "start",
    ]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    environment = os.environ | {"PREFECT_API_URL": url, "PREFECT_CLI_PROMPT": "false"}
    say("Starting a Prefect server on loopback...")
    with (
        log.open("wb") as file,
        tethered(command, env=environment, stdout=file, stderr=subprocess.STDOUT) as server,
    ):
        with temporary_settings({PREFECT_API_URL: url}):
            while not _answers():
                if server.poll() is not None:
                    raise IndudaError(f"the Prefect server did not start. {log} says why.")
                time.sleep(0.3)
        if _POINTER.exists():
            warn(f"{_POINTER} is yours and names no server, so set PREFECT_API_URL={url}.")
        else:
            write_text(_POINTER, f'{_POINTER_HEADER}[api]\nurl = "{url}"\n')
        try:
            yield url
        finally:
            _remove_pointer()


def _answers() -> bool:
    from prefect import get_client

    with suppress(Exception), get_client(sync_client=True) as client:
        return client.api_healthcheck() is None
    return False


def _free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else [DEFAULT_PORT, 0]:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)) as probe:
            return probe.getsockname()[1]
    raise InputError(f"port {wanted} is in use. Choose another with --port.")


def _remove_pointer() -> None:
    if _POINTER.exists() and _POINTER.read_bytes().startswith(_POINTER_HEADER.encode()):
        _POINTER.unlink()
