"""The pipeline under real DVC."""

import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from PIL import Image
from planted import plant_modules
from support import (
    QUICK_OPTIONS,
    command,
    fill_in,
    metrics_of,
    predictions_of,
    processes_in,
    rearranged,
    stages_run,
    wait_for,
)

from induda.project.dvc import run_dvc

ROUND_1 = ["pseudo-label 1", "flow 1", "align 1"]
END = ["finish", "evaluate", "report", "review"]
KILLS = int(os.environ.get("INDUDA_TEST_KILLS", "4"))


def test_the_demo_gains_ten_points_and_dvc_shows_it(tmp_path):
    command("induda", "init", tmp_path)
    assert "WARNING" not in command("dvc", "repro", cwd=tmp_path)
    metrics = metrics_of(tmp_path)
    assert metrics["accuracy"] >= max(0.9, metrics["source_only_accuracy"] + 0.1)
    assert "source_only_accuracy" in command("dvc", "metrics", "show", cwd=tmp_path)
    plots = json.loads(command("dvc", "plots", "show", "--json", cwd=tmp_path))
    assert len(plots["data"]) == 3 and "errors" not in plots


@pytest.fixture(scope="module")
def first_run(tmp_path_factory, shapes):
    """A finished project, whose images lie under names that a shell or DVC would expand."""
    root = tmp_path_factory.mktemp("dvc")
    images = root / "a b; touch injected ${x} $(touch injected)"
    domains = [shutil.copytree(domain, images / domain.name) for domain in shapes]
    adapt = [
        "induda",
        "adapt",
        *domains,
        "--dir",
        root / "project",
        "--preset",
        "demo",
        *QUICK_OPTIONS,
    ]
    return root / "project", domains, adapt, command(*adapt)


@pytest.fixture
def project(first_run, tmp_path):
    return shutil.copytree(first_run[0], tmp_path / "project", symlinks=True)


def test_adapt_does_the_whole_job_in_plain_lines_and_then_nothing(first_run):
    folder, _, adapt, output = first_run
    ran = stages_run(output)
    assert ran[:2] == ["download", "plan"] and ran[4:] == ["pretrain", *ran[5:7], *ROUND_1, *END]
    assert set(ran[2:4]) == {"split source", "split target"}  # bad images stop it before training
    assert output.count("Device: the CPU") == 1
    assert "\x1b" not in output and "\r" not in output
    assert f"Model:       {folder}/out/model" in output and "The run looks healthy." in output
    assert not list(folder.parent.rglob("injected"))
    assert (folder / "out/model/model.safetensors").stat().st_nlink > 1  # on disk once
    assert stages_run(command(*adapt)) == ["plan"]


def test_only_what_changed_runs_again(project):
    assert stages_run(command("dvc", "repro", cwd=project)) == ["plan"]
    output = command("dvc", "exp", "run", "-S", "tau_frac=0.25", cwd=project)
    assert stages_run(output) == ["plan", "masks", "flow 1", "align 1", *END]
    output = command("dvc", "exp", "run", "-S", "rounds=2", cwd=project)
    assert stages_run(output) == ["plan", "pseudo-label 2", "flow 2", "align 2", *END]
    assert "accuracy" in command("dvc", "exp", "show", "--csv", cwd=project)


def test_an_edited_added_or_removed_image_reruns_what_uses_it(first_run, project):
    file = first_run[1][1] / "bar/0-0.png"
    original, times = file.read_bytes(), file.stat()
    try:
        Image.open(file).rotate(3).save(file)
        os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
        ran = stages_run(command("dvc", "repro", cwd=project))
        assert ran == ["plan", "split target", "embed", *ROUND_1, *END]
        file.rename(file.parent.parent / "ring/moved.png")  # the same pixels, under another label
        assert stages_run(command("dvc", "repro", cwd=project)) == [
            "plan",
            "split target",
            *END[1:],
        ]
    finally:
        (file.parent.parent / "ring/moved.png").unlink(missing_ok=True)
        file.write_bytes(original)


def test_a_review_that_is_filled_in_where_it_lies_is_used_and_never_lost(project):
    review = project / "out/review.csv"
    assert review.stat().st_nlink == 1 and review.stat().st_mode & 0o200
    filled = fill_in(review, most=20).read_bytes()
    output = command("dvc", "exp", "run", cwd=project)
    assert "has not used it" in output and review.read_bytes() == filled
    command("dvc", "checkout", "--force", cwd=project)
    assert not command("git", "ls-files", "out", cwd=project)

    output = command("induda", "run", "--labels", "out/review.csv", cwd=project)
    ran = stages_run(output)
    assert ran[:2] == ["plan", "pseudo-label 1"] and ran[-4:] == END
    assert "Accuracy on 15 labelled" in output and "95% interval" in output
    assert (project / "labels/review-1.csv").read_bytes() == filled

    header, *rows = fill_in(review).read_text().splitlines()
    assert len(rows) == 30  # the next ten, and the earlier twenty
    more = [row.replace(",teach,", ",audit,") for row in rows[:10]]
    (project / "more.csv").write_text("\n".join([header, *more, *rows[10:]]))
    output = command("dvc", "exp", "run", "-S", "labels=more.csv", cwd=project)
    assert stages_run(output) == ["plan", "evaluate", "review"]  # the scores are the folders' own
    assert metrics_of(project)["taught_images"] == 15


def test_a_bad_parameter_or_path_gets_one_message_before_any_work(project):
    for assignment, message in [
        ("tau_frac=2", "`tau_frac` cannot be 2"),
        ("target=nowhere", "nowhere does not exist"),
    ]:
        command("git", "checkout", "params.yaml", cwd=project)
        output = command("dvc", "exp", "run", "-S", assignment, cwd=project, code=255)
        assert output.count(message) == 1 and "Traceback" not in output
        assert stages_run(output) == []


def test_a_refused_adapt_changes_nothing(first_run, project, tmp_path):
    source, target = first_run[1]
    flat = rearranged(target, tmp_path / "flat", lambda c, f: f)
    params = (project / "params.yaml").read_text()
    for folder in (project, tmp_path / "new"):
        output = command(
            "induda", "adapt", flat, source, "--dir", folder, "--preset", "demo", code=2
        )
        assert "Give the labelled images first" in output
    assert (project / "params.yaml").read_text() == params and not (tmp_path / "new").exists()


def test_another_target_is_announced_and_the_earlier_result_comes_back(first_run, project):
    source, target = first_run[1]
    project = project.rename(project.with_name("induda-project"))
    adapt = ["induda", "adapt", "--preset", "demo", *QUICK_OPTIONS, source]
    assert "this project's target was" in command(*adapt, source, cwd=project)
    assert stages_run(command(*adapt, target, cwd=project)) == ["plan", "review"]
    assert predictions_of(project) == predictions_of(first_run[0])
    assert not (project / "induda-project").exists()


def test_a_bad_value_left_in_the_file_is_traced_to_it(project):
    params = project / "params.yaml"
    params.write_text(params.read_text().replace("tau_frac: 0.5", "tau_frac: 2"))
    assert f"in {params}, parameter `tau_frac`" in command("induda", "init", project, code=2)


def test_a_nan_loss_fails_its_stage_and_the_earlier_model_stays(first_run, project):
    before = (project / "out/model/model.safetensors").read_bytes()
    adapt = [*first_run[2], "--dir", project, "--set", "flow.lr=1e6", "--set", "flow.steps=20"]
    for _ in range(2):  # so it was not cached as done
        output = command(*adapt, code=1)
        assert "error: round 1, flow: the loss term `" in output and "Traceback" not in output
    assert f"still in {project}/out/model" in output
    assert (project / "out/model/model.safetensors").read_bytes() == before


def with_fault(tmp_path, stage, code):
    """An environment in which `code` runs at the start of `stage`'s process."""
    (tmp_path / "fault").mkdir()
    script = f"import os, resource\nif os.environ.get('DVC_STAGE') == {stage!r}:\n    {code}\n"
    (tmp_path / "fault/sitecustomize.py").write_text(script)
    return os.environ | {"PYTHONPATH": f"{tmp_path}/fault:{os.getenv('PYTHONPATH', '')}"}


def test_no_file_in_the_project_is_imported(project):
    plant_modules(project)
    command("induda", "init", project, "--set", "evaluate.refit_head=false")
    assert "report" in stages_run(command("dvc", "repro", cwd=project))
    stages = project / "dvc.yaml"  # as a user's edit of an earlier one would keep it
    stages.write_text(stages.read_text().replace("python3 -P", "python3", 2))
    assert stages_run(command("induda", "run", cwd=project)) == ["download", "plan"]


def test_a_user_without_a_name_can_run(project, tmp_path):
    nameless = with_fault(tmp_path, None, "import pwd; pwd.getpwuid = {}.__getitem__")
    for name in ("LOGNAME", "USER", "LNAME", "USERNAME"):
        nameless.pop(name, None)
    assert stages_run(command("induda", "run", project, env=nameless)) == ["plan"]


def test_a_full_disk_is_named_and_the_earlier_model_can_be_had_back(project, tmp_path):
    before = (project / "out/model/model.safetensors").read_bytes()
    command("induda", "init", project, "--set", "evaluate.refit_head=false")
    partial = "out/model/.model.json.0.partial"
    fill = f"os.makedirs('out/model'); os.symlink('/dev/full', {partial!r})"
    output = command(
        "dvc", "repro", cwd=project, code=255, env=with_fault(tmp_path, "finish", fill)
    )
    assert "the disk is full" in output and "Traceback" not in output
    advice = output.split("` brings back")[0].rpartition("`")[2]
    command(*advice.split(), cwd=project)
    assert (project / "out/model/model.safetensors").read_bytes() == before
    assert stages_run(command("dvc", "repro", cwd=project)) == ["plan", *END]


def test_running_out_of_memory_names_the_setting(project, tmp_path):
    command(
        "induda",
        "init",
        project,
        "--set",
        "batch.per_class=100",
        "--set",
        "flow.steps=0",
        "--set",
        "align.steps=1000000",
    )
    limit = "resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))"
    output = command(
        "dvc", "repro", cwd=project, code=255, env=with_fault(tmp_path, "align@1", limit)
    )
    assert "memory ran out. Lower `batch.classes`" in output and "Traceback" not in output


def test_clean_frees_old_settings_and_keeps_the_present_results(project):
    def cached():
        return {file for file in (project / ".dvc/cache/files").rglob("*") if file.is_file()}

    command("induda", "init", project, "--set", "evaluate.refit_head=false")
    command("induda", "run", project)
    before, predictions = cached(), predictions_of(project)
    assert command("induda", "clean", project).startswith("Freed")
    assert cached() < before
    shutil.rmtree(project / "out")
    command("dvc", "checkout", cwd=project)
    assert predictions_of(project) == predictions
    command("induda", "init", project, "--set", "evaluate.refit_head=true")
    assert "finish" in stages_run(command("induda", "run", project))

    (project / "mine.txt").write_text("not IndUDA's")
    command("dvc", "add", "mine.txt", cwd=project)
    before = cached()
    assert "holds other data too" in command("induda", "clean", project, code=2)
    assert cached() == before


def running_stage(project):
    """A forked stage has no command line of its own, but DVC notes what it is writing."""
    with contextlib.suppress(OSError, ValueError):
        written = json.loads((project / ".dvc/tmp/rwlock").read_text()).get("write", ())
        return next((Path(output).name for output in written), None)


def test_a_second_run_says_so_and_a_kill_leaves_no_process(first_run, project):
    adapt = [*first_run[2], "--dir", project]
    with subprocess.Popen(
        [*adapt, "--set", "flow.steps=100000"], stdout=subprocess.DEVNULL
    ) as first:
        try:
            wait_for(lambda: running_stage(project) == "flow")
            params = (project / "params.yaml").read_text()
            assert "another run is at work" in command(*adapt, code=1)
            assert "another run is at work" in command("induda", "run", project, code=1)
            for second in (["repro"], ["exp", "run", "-S", "tau_frac=0.25"]):
                assert "another DVC process" in command("dvc", *second, cwd=project, code=255)
            assert (project / "params.yaml").read_text() == params
            assert not (project / "out/round-1/flow").exists()  # no old output was checked out
        finally:
            first.kill()
    wait_for(lambda: not processes_in(project), 10)
    command(*adapt)
    assert predictions_of(project) == predictions_of(first_run[0])


@pytest.mark.parametrize("threads", [1, 2], ids=["as it starts", "at work"])
@pytest.mark.parametrize("shell", ["/bin/sh", "/bin/bash"])  # bash becomes the stage; dash stays
def test_a_stage_does_not_outlive_a_killed_dvc(project, shell, threads):
    command("induda", "init", project, "--set", "flow.steps=100000")
    env = os.environ | {"SHELL": shell}
    with subprocess.Popen(["dvc", "repro"], cwd=project, env=env, stdout=subprocess.DEVNULL) as dvc:
        wait_for(
            lambda: any(p.num_threads() >= threads for p in processes_in(project, "stages.flow"))
        )
        dvc.kill()
    wait_for(lambda: not processes_in(project), 10)


def test_kills_at_random_moments_change_no_prediction(first_run, tmp_path):
    """INDUDA_TEST_KILLS=20 is the long form."""
    adapt = [*first_run[2], "--dir", tmp_path]
    moments = random.Random(0)
    for _ in range(KILLS):
        with subprocess.Popen(adapt, stdout=subprocess.PIPE, text=True) as process:
            process.stdout.readline()  # then the moment is within a stage that has work to do
            time.sleep(moments.uniform(0, 2 + 16 / KILLS))
            process.send_signal(signal.SIGKILL)
        wait_for(lambda: not processes_in(tmp_path), 10)
    command(*adapt)
    assert predictions_of(tmp_path) == predictions_of(first_run[0])


@pytest.mark.parametrize(
    "cut",
    [
        lambda lock: "",
        lambda lock: lock.partition("align@1")[0] + "align@1:\n    cm",
        lambda lock: lock[: lock.rindex("md5: ")] + "md5: 12",
    ],
    ids=["empty", "in a key", "in a hash"],
)
def test_dvcs_files_cut_by_a_kill_cost_no_training(project, cut):
    (project / "dvc.lock").write_text(cut((project / "dvc.lock").read_text()))
    (project / ".dvc/tmp/rwlock").write_text("")
    assert stages_run(command("induda", "run", cwd=project)) == ["plan", "review"]


def test_a_whole_lock_stays_when_the_fault_lies_elsewhere(project):
    lock = (project / "dvc.lock").read_text()
    (project / "dvc.yaml").write_text("stages: [")
    assert "dvc.yaml" in command("induda", "run", project, code=1)
    assert (project / "dvc.lock").read_text() == lock


def test_a_run_cache_key_that_a_kill_left_empty_is_no_obstacle(project):
    (entry,) = (f for f in project.glob(".dvc/cache/runs/*/*/*") if ".report" in f.read_text())
    entry.unlink()
    os.utime(entry.parent, (0, 0))
    lock = project / "dvc.lock"
    lock.write_text(lock.read_text().partition("  report:")[0])
    assert stages_run(command("dvc", "repro", cwd=project)) == ["plan", *END[2:]]


def test_an_account_without_a_shell_can_run(project):
    environment = os.environ | {"SHELL": shutil.which("false")}
    assert stages_run(command("induda", "run", project, env=environment)) == ["plan"]


def test_sharing_copies_only_the_run_cache_entries_that_are_missing(project, tmp_path):
    def entries():
        return {file: file.stat().st_ctime_ns for file in tmp_path.glob("remote/runs/*/*/*")}

    command("dvc", "remote", "add", "-d", "shared", tmp_path / "remote", cwd=project)
    assert run_dvc(project, ["masks", "--share"]) == 0
    first = entries()
    assert run_dvc(project, ["embed", "--share"]) == 0
    assert entries() == first != {}
