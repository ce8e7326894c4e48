"""A project's own Prefect server, on loopback.

Prefect is imported late here, because on import it reads the pointer, which may be a stale one.
"""

import os
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from induda.console import say, warn
from induda.errors import IndudaError, InputError
from induda.processes import tethered
from induda.storage.files import write_text

DEFAULT_PORT = 4200
# Its database. In a shared one, projects would overwrite one another's deployments
_HOME = Path(".dvc/tmp/prefect")
# Prefect reads this file in the working directory, so the bare command finds our server. It
# exists only while we serve, because it would override a server that users configure later
_POINTER = Path("prefect.toml")
_POINTER_HEADER = "# Written by `induda serve`, which removes it when it ends.\n"


@contextmanager
def own_server(port: int | None) -> Iterator[str]:
    """Yields its address, which is Prefect's setting meanwhile."""
    from prefect.settings import PREFECT_API_URL, temporary_settings

    _keep_loopback_from_the_proxy()
    port = _free_port(port)
    url = f"http://127.0.0.1:{port}/api"
    command = [sys.executable, "-m", "induda.processes", sys.executable, "-m", "prefect"]
    command += ["server", "start", "--host", "127.0.0.1", "--port", str(port)]
    environment = {
        "PREFECT_API_URL": url,
        "PREFECT_HOME": str(_HOME.absolute()),
        "PREFECT_CLI_PROMPT": "false",
        # By default any web page could call it, and so run commands here
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": f"http://127.0.0.1:{port},http://localhost:{port}",
    }
    _HOME.mkdir(parents=True, exist_ok=True)
    log = _HOME / "server.log"
    say("Starting a Prefect server on loopback...")
    with (
        log.open("wb") as file,
        tethered(command, environment, stdout=file, stderr=subprocess.STDOUT) as server,
        temporary_settings({PREFECT_API_URL: url}),
    ):
        while not (_listens(server.pid, port) and server_answers()):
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
            remove_pointer()


def server_answers() -> bool:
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
    with suppress(psutil.Error):
        return any(
            connection.status == psutil.CONN_LISTEN and connection.laddr[1:] == (port,)
            for child in psutil.Process(parent).children(recursive=True)
            for connection in child.net_connections()
        )
    return False


def _free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else [DEFAULT_PORT, 0]:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)) as probe:
            return probe.getsockname()[1]
    raise InputError(f"port {wanted} is in use. Choose another with --port.")


def remove_pointer() -> None:
    if _POINTER.exists() and _POINTER.read_bytes().startswith(_POINTER_HEADER.encode()):
        _POINTER.unlink()
