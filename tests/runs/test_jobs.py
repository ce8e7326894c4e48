"""The grid of a deployment, and its table."""

from pathlib import Path

import pytest
from support import command

from induda.errors import InputError
from induda.pipeline.jobs import plan_jobs
from induda.pipeline.table import markdown
from induda.pipeline.workers import choose_gpus
from induda.pipeline.workspace import workspace_config, write_workspace
from induda.project.create import initialised
from induda.storage.files import write_text


def jobs(deployment, tasks=None, presets=None, overrides=None, seeds=None):
    return plan_jobs(Path(), deployment, tasks, presets, overrides, seeds)


@pytest.mark.parametrize(
    ("deployment", "count"), [("office-home", 12), ("office-31", 6), ("visda-2017", 1)]
)
def test_each_task_and_seed_has_its_own_workspace(deployment, count):
    assert len({job.folder for job in jobs(deployment, seeds=[0, 1, 1])}) == 2 * count


def test_benchmarks_start_from_the_papers_backbones():
    assert jobs("office-31", ["A>W"], ["light"])[0].params.backbone == "resnet50.tv_in1k"
    visda = jobs("visda-2017", overrides={"flow": {"blocks": 2}})[0].params
    assert (visda.backbone, visda.batch.per_class, visda.flow.blocks) == (
        "resnet101.tv_in1k",
        10,
        2,
    )
    assert "dinov2" in jobs("visda-2017", presets=["dinov2"])[0].params.backbone


@pytest.mark.parametrize(
    "arguments", [{"tasks": ["Art"]}, {"presets": ["x"]}, {"overrides": {"rounds": -1}}]
)
def test_bad_parameters_are_refused_before_any_job(arguments):
    with pytest.raises(InputError):
        jobs("office-home", **arguments)


@pytest.mark.parametrize("overrides", [{"align.loss": "a:b"}, {"label": {"method": "a.b"}}])
def test_no_parameter_of_a_deployment_names_code(overrides):
    with pytest.raises(InputError, match="cannot name code"):
        jobs("office-31", overrides=overrides)


def test_a_workspace_gets_the_code_that_the_project_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("ours/__init__.py", "ours/inner/loss.py", "far.py", "other.py"):
        write_text(tmp_path / name, f"# {name}")
    values = {"align.loss": "ours.inner.loss:f", "flow.distance": "far:f", "flow.kind": "json:f"}
    with initialised(tmp_path, [], values):
        (job,) = plan_jobs(tmp_path, "project", None, None, None, None)
    write_text(tmp_path / job.folder / "ours/removed.py", "")
    write_workspace(workspace_config(tmp_path, None), job)
    copied = {file.read_text() for file in (tmp_path / job.folder).rglob("*.py")}
    assert copied == {"# ours/__init__.py", "# ours/inner/loss.py", "# far.py"}


def test_gpus_are_chosen_among_those_that_the_job_was_given(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3,5")
    assert choose_gpus(None) == ["2", "3", "5"] and choose_gpus([0, 2]) == ["2", "5"]
    with pytest.raises(InputError, match="names GPU 3"):
        choose_gpus([3])


def row(task, seed, accuracy):
    scores = {"accuracy": accuracy, "source_only_accuracy": 0.5}
    by_class = {"mean_class_accuracy": 0.4, "source_only_mean_class_accuracy": 0.3}
    return {"task": task, "seed": seed, "seconds": 10.0, **scores, **by_class}


def test_the_table_has_means_spreads_and_the_papers_figures():
    rows = [
        row(job.task, job.params.seed, 0.9 + 0.02 * job.params.seed)
        for job in jobs("office-31", seeds=[0, 1])
    ]
    table = markdown("office-31", rows, {})
    assert "| amazon>webcam | 50.0 ± 0.0 | 91.0 ± 1.4 | 95.8 | 2 | 10 |" in table
    assert "| **Mean** | 50.0 ± 0.0 | 91.0 ± 1.4 | 91.4 | 2 |" in table
    partial = markdown("office-31", rows[:4], {"a>b": "<b>x</b> | `y`"})
    assert "91.4" not in partial and r"\<b\>x\</b\> \| \`y\`" in partial


def test_visda_is_scored_by_class():
    assert "| train>validation | 30.0 | 40.0 |" in markdown(
        "visda-2017", [row("train>validation", 0, 0.9)], {}
    )


@pytest.mark.slow
def test_credentials_stay_out_of_what_is_handed_on(tmp_path):
    command("induda", "init", tmp_path)
    command("dvc", "remote", "add", "-d", "shared", "s3://bucket/induda", cwd=tmp_path)
    secret = ["secret_access_key", "hunter2"]
    command("dvc", "remote", "modify", "--local", "shared", *secret, cwd=tmp_path)
    assert "hunter2" not in repr(workspace_config(tmp_path, None, for_cluster=True))

    (job,) = jobs("visda-2017")
    write_workspace(workspace_config(tmp_path, None), job)
    workspace = tmp_path / job.folder
    public = (workspace / ".dvc/config").read_text()
    assert (
        "s3://bucket/induda" in public and "hunter2" not in public and str(tmp_path) not in public
    )
    assert (workspace / ".dvc/config.local").stat().st_mode & 0o777 == 0o600
    assert "hunter2" in command("dvc", "config", "--list", cwd=workspace)


def test_a_folder_of_domains_gives_every_pair(tmp_path):
    def tasks(*chosen):
        return plan_jobs(tmp_path, "domains", chosen, None, None, None, "sites")

    for name in ("day", "day 2", "<b>|{x}", ".hidden"):
        (tmp_path / "sites" / name).mkdir(parents=True)
    (tmp_path / "sites/notes.txt").write_text("")
    assert len(tasks()) == 6
    (job,) = tasks("day>day_2")
    assert (job.params.source, job.params.target) == (
        str(tmp_path / "sites/day"),
        str(tmp_path / "sites/day 2"),
    )
    assert "siglip" in job.params.backbone
    assert r"| \<b>\|{x}>day | 50.0 |" in markdown("domains", [row(tasks()[0].task, 0, 1)], {})
    (tmp_path / "sites/day-2").mkdir()
    with pytest.raises(InputError, match="too alike"):
        tasks()
    with pytest.raises(InputError, match="two or more domains"):
        plan_jobs(tmp_path, "domains", None, None, None, None, "nowhere")
