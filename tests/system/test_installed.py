"""The wheel, installed outside the checkout, and the guide's commands run with it."""

import os
import re
import shlex
import shutil
import sys
import zipfile

import pytest
from support import CHECKOUT, QUICK_OPTIONS, command, rearranged, stages_run


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A new environment with the wheel in it. It borrows the dependencies, which take gigabytes."""
    root = tmp_path_factory.mktemp("installed")
    command(sys.executable, "-m", "build", "--no-isolation", "--outdir", root, CHECKOUT)
    (wheel,) = root.glob("*.whl")
    assert {name.split("/")[0].split("-")[0] for name in zipfile.ZipFile(wheel).namelist()} == {
        "induda"
    }
    command(sys.executable, "-m", "venv", "--without-pip", root / "env")
    python = root / "env/bin/python"
    command(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        "--no-index",
        "--no-compile",
        wheel,
    )
    (packages,) = root.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(p for p in sys.path if "-packages" in p))
    no_identity = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull}
    environment = os.environ | no_identity | {"PATH": f"{python.parent}:{os.environ['PATH']}"}
    environment.pop("PYTHONPATH", None)
    return packages / "induda", environment


def test_the_guide_runs_inside_someones_repository_without_a_git_identity(
    installed, shapes, tmp_path
):
    package, environment = installed
    command("git", "init", cwd=tmp_path)
    shutil.copytree(shapes[0], tmp_path / "labelled")
    for name in ("new", "later"):
        rearranged(shapes[1], tmp_path / name, lambda c, f: f)

    guide = (CHECKOUT / "docs/own-images.md").read_text()
    script = "".join(re.findall(r"```sh\n(.*?)```", guide, re.DOTALL))
    # The small network stands in for SigLIP 2, which would take minutes
    quick = shlex.join(["--preset", "demo", *QUICK_OPTIONS])
    script = re.sub(r"^induda adapt .*", rf"\g<0> {quick}", script, flags=re.MULTILINE)
    (tmp_path / "answers.csv").write_text("path,label\n0-0.png,bar\n")
    script = script.replace("~/Downloads/labels.csv", "answers.csv")
    output = command("bash", "-e", "-c", script, cwd=tmp_path, env=environment)
    assert re.search(r"\[baseline\] .* 0\.5 ", output), (
        output
    )  # its scores, beside the experiment's
    assert "Ran experiment" in output and "onnxruntime's results" in output
    assert len((tmp_path / "predicted.csv").read_text().splitlines()) == 31
    for python in re.findall(r"```python\n(.*?)```", guide, re.DOTALL):
        shutil.copy(tmp_path / "later/0-0.png", tmp_path / "photo.jpg")
        assert "bar" in command("python", "-c", python, cwd=tmp_path, env=environment)
    assert command("git", "log", "--all", cwd=tmp_path) == ""

    with (package / "method/alignment.py").open("a") as loss:
        loss.write("# an edit\n")
    output = command("dvc", "repro", cwd=tmp_path / "induda-project", env=environment)
    assert stages_run(output) == ["plan", "align 1"]  # whose result is the same, so no more
