"""No command looks for a network, or sends telemetry, when weights and images are on disk."""

import os

import pytest
from support import CHECKOUT, QUICK_OPTIONS, command

from induda.models.weights import weights_file

BACKBONE = "resnet18.a1_in1k"
# In every Python process that a command starts: refuse all but loopback, and note who asked
NO_NETWORK = """
import os, sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host not in ("127.0.0.1", "::1", "localhost", None):
        with open(os.environ["ATTEMPTS"], "a") as log:
            print(host, sys.orig_argv, file=log)
        raise OSError("no network")

sys.addaudithook(refuse)
"""


@pytest.fixture
def offline(tmp_path):
    """A user's environment, without the switches that the tests or a CI service have set."""
    (tmp_path / "hook").mkdir()
    (tmp_path / "hook/sitecustomize.py").write_text(NO_NETWORK)
    (tmp_path / "attempts").write_text("")
    kept = ("PATH", "HF_HOME", "PREFECT_HOME", "DVC_SITE_CACHE_DIR", "CUDA_VISIBLE_DEVICES")
    kept += ("HF_HUB_CACHE", "LD_LIBRARY_PATH", "USER")
    return {name: os.environ[name] for name in kept if name in os.environ} | {
        "OMP_NUM_THREADS": "1",
        "HOME": str(tmp_path / "home"),
        "PYTHONPATH": str(tmp_path / "hook"),
        "ATTEMPTS": str(tmp_path / "attempts"),
    }


def test_every_command_works_without_a_network_and_asks_for_none(offline, shapes, tmp_path):
    weights_file(BACKBONE)
    project = tmp_path / "project"
    options = ["--set", f"backbone={BACKBONE}", "--set", "image_size=32", *QUICK_OPTIONS]
    command("induda", "adapt", *shapes, "--dir", project, *options, env=offline)
    for words in (
        ["dvc", "exp", "run", "-S", "evaluate.refit_head=false"],
        ["induda", "predict", "out/model", shapes[1]],
        ["induda", "export", "out/model", "-o", "model.onnx"],
    ):
        command(*words, cwd=project, env=offline)
    assert (tmp_path / "attempts").read_text() == ""
    # onnxruntime's telemetry is not Python, but it first makes itself a device id
    assert not list((tmp_path / "home").rglob("deviceid"))


def test_prefects_own_commands_send_nothing_while_no_server_runs(offline, tmp_path):
    command("induda", "init", tmp_path / "project")
    for folder in (CHECKOUT, tmp_path / "project"):
        settings = command("prefect", "config", "view", cwd=folder, env=offline)
        assert "PREFECT_SERVER_ANALYTICS_ENABLED='False'" in settings
