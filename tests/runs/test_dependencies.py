"""What a stage depends on: its code, no target label, and no library's version."""

import hashlib
import shutil
from pathlib import PurePath

import pyarrow as pa
import pytest
from dvc.repo import Repo
from support import CHECKOUT

from induda.fingerprint import code_used
from induda.project.create import initialised
from induda.storage.tables import read_table, write_table

SCORING = {"evaluate", "report", "review"}
# All that `plan` and the target's `split` write without the target's paths and scored labels
BLIND = [
    "out/plan/code",
    "out/plan/rounds",
    "out/plan/size.json",
    "out/plan/taught.json",
    "out/plan/weights.json",
    "out/plan/source.parquet",
    "out/target/hashes.json",
    "out/target/images.safetensors",
    "out/target/second.safetensors",
]


def stages_that_could_see_labels(folder):
    """Whatever is not known to be blind counts as holding labels, and so does what reads it."""
    with Repo(str(folder)) as repo:
        stages = {stage.name: stage for stage in repo.index.stages}
    paths = {
        name: [[PurePath(file.def_path) for file in files] for files in (stage.deps, stage.outs)]
        for name, stage in stages.items()
    }
    seeing = {"plan", "split@target"}
    for _ in stages:
        tainted = [out for name in seeing for out in paths[name][1]]
        seeing |= {
            name
            for name, (deps, _) in paths.items()
            for dep in deps
            if not any(map(dep.is_relative_to, BLIND))
            and any(dep.is_relative_to(out) or out.is_relative_to(dep) for out in tainted)
        }
    return seeing - {"plan", "split@target"}


@pytest.fixture
def project(tmp_path):
    with initialised(tmp_path, [], {}):
        return tmp_path


def test_only_scoring_stages_depend_on_the_targets_paths_and_labels(project):
    assert stages_that_could_see_labels(project) == SCORING
    with Repo(str(project)) as repo:
        (fitter,) = (out.stage.name for out in repo.index.outs if out.def_path == "out/model")
    assert fitter not in SCORING


@pytest.mark.parametrize("stage", ["align", "finish"])
@pytest.mark.parametrize(
    "leak",
    ["out/plan/target.parquet", "out/plan/labels.parquet", "out/plan", "out/target/index.parquet"],
)
def test_a_leak_would_be_noticed(project, stage, leak):
    pipeline = project / "dvc.yaml"
    pipeline.write_text(pipeline.read_text().replace(f"out/plan/code/{stage}", leak))
    assert stage in {name.partition("@")[0] for name in stages_that_could_see_labels(project)}


def test_a_tables_bytes_are_the_same_with_every_pyarrow(tmp_path):
    """If this fails with a new pyarrow, users who upgrade to it would train again."""
    rows = range(25_000)
    table = pa.table(
        {
            "path": [f"é/{row}.png" for row in rows],
            "problem": pa.nulls(len(rows), pa.string()),
            "distance": pa.array(rows, pa.float32()),
            "row": rows,
            "confident": [row % 2 == 0 for row in rows],
        }
    )
    write_table(tmp_path / "t", table, {"classes": ["a"]})
    assert (
        hashlib.md5((tmp_path / "t").read_bytes()).hexdigest() == "52d8b9ebcfb3e44c19095b3b2a8b99db"
    )
    assert read_table(tmp_path / "t") == (table, {"format": 1, "classes": ["a"]})


def test_each_stage_depends_on_the_code_that_it_uses():
    def users(file):
        stages = (path.stem for path in CHECKOUT.glob("stages/[a-z]*.py"))
        return {stage for stage in stages if file in code_used(stage)}

    assert users("method/alignment.py") == {"align"}
    assert users("report/page.html") == {"report"}
    assert not users("labelling/labellers.py") & {"split", "pretrain", "masks"}


def package_of(folder, files):
    for name, text in files.items():
        (folder / "induda" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "induda" / name).write_text(text)
    return folder / "induda"


@pytest.mark.parametrize(
    "line",
    [
        "import induda.a.b.used",
        "import os, induda.a.b.used as u",
        "from induda.a.b import (\n    used,  # (why)\n)",
        "from induda.a.b.used import *",
        "from ..a.b import used",
        "from ..a.b.used import x",
        "from induda.a import handed_on",
        "def late():\n\tif True: from induda.a.b import used",
    ],
)
def test_every_form_of_import_is_followed(tmp_path, line):
    files = {
        "stages/s.py": line,
        "a/__init__.py": "from .b.used import x as handed_on",
        "a/b/used.py": "from . import further",
        "a/b/further.py": "",
        "a/b/unused.py": "",
    }
    found = set(code_used("s", package_of(tmp_path, files)))
    assert {"a/__init__.py", "a/b/used.py", "a/b/further.py"} <= found
    assert "a/b/unused.py" not in found


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        ("lr: Rate", "lr: Rate\n    decay: Rate", False),
        ("Rate = float", "Rate = int", False),
        ("SIDE = 16", "SIDE = 17", True),
        ("return SIDE", "return 2 * SIDE", True),
        ("@property", "@cache", True),
    ],
)
def test_only_the_logic_of_params_counts(tmp_path, old, new, matters):
    params = "SIDE = 16\nRate = float\nclass Config:\n    lr: Rate\n"
    params += "    @property\n    def side(self):\n        return SIDE\n"
    files = {"stages/s.py": "from induda.params import Config", "params.py": params}
    before = package_of(tmp_path / "before", files)
    after = shutil.copytree(before, tmp_path / "after/induda")
    (after / "params.py").write_text(params.replace(old, new))
    assert (code_used("s", before) != code_used("s", after)) == matters
