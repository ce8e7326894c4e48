"""`induda serve`: the deployments, and a Prefect server on loopback unless one is configured.

Prefect is imported late, because on import it reads the environment and prefect.toml.
"""

import asyncio
import json
import os
import secrets
import signal
import socket
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from induda.console import say, warn
from induda.errors import IndudaError, InputError
from induda.processes import OWNER, owned_python, safe_import_path
from induda.project.dvc import SCRATCH, try_lock
from induda.project.scaffold import require_project
from induda.storage.files import write_private

DEFAULT_PORT = 4200
# Our server's database. In a shared one, projects would overwrite one another's deployments
_HOME = SCRATCH / "prefect"
# Prefect reads this file in the working directory, so the bare command finds our server and its
# secret. It exists only while we serve, because it would override a server configured later
_CLIENT_FILE = Path("prefect.toml")
_HEADER = "# Written by `induda serve`, which removes it when it ends.\n"
_SETTINGS = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_RUNNER_POLL_FREQUENCY": "2",
}


def serve(port: int | None) -> None:
    require_project(Path())
    # Flow runs inherit all of this, and end with this process
    os.environ.update({**_SETTINGS, **os.environ, **safe_import_path(), OWNER: str(os.getpid())})
    SCRATCH.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        if not try_lock(stack.enter_context((SCRATCH / "serve.lock").open("a"))):
            raise IndudaError("`induda serve` is already running in this project.")
        _remove_client_file()  # left by a killed one

        from prefect.settings import get_current_settings

        if not (url := get_current_settings().api.url):
            url = stack.enter_context(_own_server(port))
        elif not _server_answers():
            raise IndudaError(
                f"the configured Prefect server, {url}, does not answer. Start it, or unset "
                "PREFECT_API_URL to have one started here."
            )
        _serve_deployments(url)


def _serve_deployments(url: str) -> None:
    from prefect.runner import Runner
    from prefect.types.entrypoint import EntrypointType

    from induda.pipeline.flow import induda
    from induda.pipeline.jobs import DEPLOYMENTS

    # One run at a time: each uses every GPU, and runs of one deployment share their workspaces
    runner = Runner(limit=1, pause_on_shutdown=False)
    for name, parameters in DEPLOYMENTS.items():
        # `prefect.serve` would import the flow for each run, with this folder on the import path
        runner.add_flow(
            induda, name, parameters=parameters, entrypoint_type=EntrypointType.MODULE_PATH
        )
    address = url.removesuffix("/api")
    say(f"Serving at {address}. In this folder, in another terminal, run one of:", "green")
    for name in DEPLOYMENTS:
        say(f"  prefect deployment run induda/{name} --watch")
    signal.signal(signal.SIGINT, runner.handle_sigterm)  # or Ctrl-C would wait for the run to end
    asyncio.run(runner.start())


@contextmanager
def _own_server(port: int | None) -> Iterator[str]:
    """Yields its address. Whoever has its secret can run commands as this account."""
    from prefect import settings

    _keep_loopback_from_the_proxy()
    port = _free_port(port)
    url = f"http://127.0.0.1:{port}/api"
    # One that is configured would override ours in the second terminal
    configured = settings.get_current_settings().api.auth_string
    secret = configured.get_secret_value() if configured else f"induda:{secrets.token_hex(16)}"
    os.environ.update(PREFECT_API_URL=url, PREFECT_API_AUTH_STRING=secret)
    environment = {
        "PREFECT_HOME": str(_HOME.absolute()),
        "PREFECT_CLI_PROMPT": "false",
        "PREFECT_SERVER_API_AUTH_STRING": secret,
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": f"http://127.0.0.1:{port},http://localhost:{port}",
        # Without these two, `--watch` shows no log, and so no reason for a failure
        "PREFECT_SERVER_LOGS_STREAM_OUT_ENABLED": "true",
        "PREFECT_SERVER_LOGS_STREAM_PUBLISHING_ENABLED": "true",
    }
    command = ["induda.processes", sys.executable, "-m", "prefect", "server", "start"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    _HOME.mkdir(exist_ok=True)
    _HOME.chmod(0o700)
    log = _HOME / "server.log"
    say("Starting a Prefect server on loopback...")
    with (
        log.open("wb") as file,
        # Not in the project: its database migrations put their folder on the import path
        owned_python(command, environment, cwd=_HOME, stdout=file, stderr=file) as server,
        settings.temporary_settings(
            {settings.PREFECT_API_URL: url, settings.PREFECT_API_AUTH_STRING: secret}
        ),
    ):
        while not (_listens(server.pid, port) and _server_answers()):
            if server.poll() is not None:
                raise IndudaError(f"the Prefect server did not start. {log} says why.")
            time.sleep(0.3)
        ours = _CLIENT_FILE
        if _CLIENT_FILE.exists():
            ours = _HOME / "client.toml"
            warn(
                f"{_CLIENT_FILE} is yours and names no server, so set PREFECT_API_URL and "
                f"PREFECT_API_AUTH_STRING to the values in {ours}."
            )
        write_private(ours, f'{_HEADER}[api]\nurl = "{url}"\nauth_string = {json.dumps(secret)}\n')
        say(f"Its web page asks for the `auth_string` in {ours}.")
        try:
            yield url
        finally:
            _remove_client_file()


def _server_answers() -> bool:
    from prefect import get_client

    with suppress(Exception), get_client(sync_client=True) as client:
        return client.api_healthcheck() is None
    return False


def _keep_loopback_from_the_proxy() -> None:
    proxies = urllib.request.getproxies()
    if proxies.keys() & {"http", "all"} and not urllib.request.proxy_bypass("127.0.0.1"):
        os.environ["no_proxy"] = f"{proxies.get('no', '')},127.0.0.1".lstrip(",")
        warn("a proxy is set. Add 127.0.0.1 to `no_proxy` in the terminal where you run `prefect`.")


def _listens(parent: int, port: int) -> bool:
    """Another project's server may have taken the port while ours was starting."""
    # psutil 6 renamed it
    sockets_of = getattr(psutil.Process, "net_connections", None) or psutil.Process.connections
    with suppress(psutil.Error):
        return any(
            connection.status == psutil.CONN_LISTEN and connection.laddr[1:] == (port,)
            for child in psutil.Process(parent).children(recursive=True)
            for connection in sockets_of(child)
        )
    return False


def _free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else [DEFAULT_PORT, 0]:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)) as probe:
            return probe.getsockname()[1]
    raise InputError(f"port {wanted} is in use. Choose another with --port.")


def _remove_client_file() -> None:
    if _CLIENT_FILE.exists() and _CLIENT_FILE.read_bytes().startswith(_HEADER.encode()):
        _CLIENT_FILE.unlink()
