"""A project as the first release left it, without its git history, cache and checkpoints."""

import csv
import io
import shutil

import pytest
from ruamel.yaml import YAML
from support import CHECKOUT, command, metrics_of, predictions_of, stages_run

from induda.validation import TEMPLATE, flattened, read_params


@pytest.fixture
def project(tmp_path):
    shutil.unpack_archive(CHECKOUT / "tests/system/format-1-project.zip", tmp_path)
    command("git", "init", cwd=tmp_path)
    return tmp_path


def test_its_model_predicts_as_it_did_and_exports(project):
    printed = command("induda", "predict", "out/model", "target", cwd=project)
    found = {row["path"][-7:]: row for row in csv.DictReader(io.StringIO(printed))}
    for row in predictions_of(project):
        now = found.pop(row["path"][-7:])
        assert now["label"] == row["label"]
        assert float(now["confidence"]) == pytest.approx(row["confidence"], abs=0.02)
    assert not found
    assert "onnxruntime" in command("induda", "export", "out/model", "-o", "m.onnx", cwd=project)


def test_a_bare_dvc_repro_runs_it_as_it_is(project):
    assert "align 1" in stages_run(command("dvc", "repro", cwd=project))
    assert metrics_of(project)["accuracy"] > 0.9
    with (project / "params.yaml").open("a") as params:
        params.write("labels: labels.csv\n")  # no stage of this dvc.yaml would notice them
    assert "too old for `labels`" in command("dvc", "repro", cwd=project, code=255)


def test_induda_run_brings_it_up_to_date_and_keeps_its_values(project):
    (project / "prefect.yaml").write_text("# edited")
    assert "align 1" in stages_run(command("induda", "run", project))
    assert metrics_of(project)["accuracy"] > 0.9
    assert (project / "dvc.yaml").read_text() == (CHECKOUT / "dvc.yaml").read_text()
    assert (project / "prefect.yaml").read_text() == "# edited"
    now, shipped = (YAML().load(folder / "params.yaml") for folder in (project, TEMPLATE))
    assert set(flattened(now)) == set(flattened(shipped))
    params = read_params(project / "params.yaml")
    assert (params.backbone, params.source, params.rounds) == ("digits-cnn", "source", 1)
    assert (params.tau_frac, params.flow.steps) == (0.25, 4)
    assert stages_run(command("dvc", "repro", cwd=project)) == ["plan"]
