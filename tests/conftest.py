import os
import shutil
import sys
from pathlib import Path
from urllib.request import getproxies

import pytest
from hypothesis import settings
from support import draw_domain, run_stages

if "INDUDA_TEST_GPU" not in os.environ:  # runs repeat bit for bit only on a CPU
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # some tests import onnxruntime themselves

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if "system" in item.path.parts[-2:]:
            item.add_marker(pytest.mark.slow)
    # The longest files first, so that parallel workers end together
    items.sort(key=lambda item: item.path.name not in ("test_dvc.py", "test_prefect.py"))


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """Caches and servers of the tests' own. Pretrained weights stay in the user's cache."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        user_cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(user_cache / "huggingface")))
        patch.setenv("XDG_CACHE_HOME", str(home / "cache"))
        patch.setenv("PREFECT_HOME", str(home / "prefect"))
        patch.setenv("DVC_SITE_CACHE_DIR", str(home / "dvc"))
        patch.setenv("DO_NOT_TRACK", "1")
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        for name in ("INDUDA_DATA", "PREFECT_API_URL", "PREFECT_PROFILE", "FORCE_COLOR"):
            patch.delenv(name, raising=False)
        patch.setenv("no_proxy", "127.0.0.1,localhost," + getproxies().get("no", ""))
        yield


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium or Chrome on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """Two small domains in class folders. Tests that change them work on a copy."""
    root = tmp_path_factory.mktemp("shapes")
    return draw_domain(root / "source", seed=0), draw_domain(
        root / "target", seed=1, tint=(0.6, 1, 0.8)
    )


@pytest.fixture(scope="session")
def finished(tmp_path_factory, shapes):
    """The folder of a whole run on `shapes`."""
    return run_stages(tmp_path_factory.mktemp("finished"), *shapes, report=True)
