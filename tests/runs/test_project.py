"""Parameters, presets and `induda init`."""

import fcntl
import os
import sys
import tomllib

import pytest
import torch
from msgspec.structs import replace
from ruamel.yaml import YAML
from support import CHECKOUT, command

from induda.errors import IndudaError, InputError
from induda.project.create import initialised
from induda.project.dvc import read_config
from induda.project.settings import TEMPLATE, parse_assignments
from induda.validation import flattened, read_params

SHIPPED = (TEMPLATE / "params.yaml").read_text()


def init(folder, *presets, **values):
    with initialised(folder, presets, values):
        return read_params(folder / "params.yaml")


def test_the_checkout_has_the_shipped_keys_and_a_new_project_the_shipped_file(tmp_path):
    checkout, shipped = (
        YAML().load(text) for text in ((CHECKOUT / "params.yaml").read_text(), SHIPPED)
    )
    assert list(flattened(checkout)) == list(flattened(shipped))
    init(tmp_path)
    assert (tmp_path / "params.yaml").read_text() == SHIPPED
    assert command("git", "status", "--short", cwd=tmp_path) == ""


def test_presets_combine_and_keep_comments_and_edits(tmp_path):
    init(tmp_path, tau_frac=0.25)
    with (tmp_path / "params.yaml").open("a") as file:
        file.write("# my note\n")
    params = init(tmp_path, "paper", "light", seed=3)
    assert (params.label.method, params.model.light, params.rounds, params.seed) == (
        "kmeans",
        True,
        1,
        3,
    )
    params = init(tmp_path, "resnet50")
    assert (params.label.method, params.model.light, params.rounds, params.tau_frac) == (
        "refined",
        False,
        4,
        0.25,
    )
    assert init(tmp_path, "light").backbone.startswith("resnet50")
    assert (tmp_path / "params.yaml").read_text().count("#") == SHIPPED.count("#") + 1


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_own_images_get_siglip2_and_without_a_gpu_light(
    tmp_path, shapes, monkeypatch, capsys, device
):
    monkeypatch.setattr("ctypes.CDLL", lambda name: "a driver")
    monkeypatch.setattr("induda.device.pick_device", lambda: torch.device(device))
    monkeypatch.chdir(shapes[0].parent)
    params = init(tmp_path, source="source", target="target/")
    assert "siglip" in params.backbone and (params.model.light, params.rounds) == (True, 1)
    assert ("`light`" in capsys.readouterr().out) == (device == "cpu")
    assert (params.source, params.target) == tuple(map(str, shapes))
    named = init(tmp_path / "named", source="source", target="target", backbone="resnet18")
    assert (named.model.light, named.rounds) == ((True, 1) if device == "cpu" else (False, 4))


def test_light_alone_is_on_top_of_siglip2_for_own_images(tmp_path, shapes):
    params = init(tmp_path, "light", source=str(shapes[0]), target=str(shapes[1]))
    assert "siglip" in params.backbone and params.model.light


@pytest.mark.parametrize("preset", ["demo", "dinov2", "paper"])
def test_a_project_keeps_what_is_not_named(tmp_path, shapes, preset):
    source, target = map(str, shapes)
    first = init(tmp_path, preset, source=source, target=target, rounds=2)
    again = init(tmp_path, source=target, target=source, seed=5)
    assert again == replace(first, source=target, target=source, seed=5)


def test_the_demos_project_keeps_its_edits_when_it_gets_own_images(tmp_path, shapes):
    init(tmp_path, rounds=1, **{"align.gamma": 3})
    params = init(tmp_path, source=str(shapes[0]), target=str(shapes[1]))
    assert "siglip" in params.backbone and (params.rounds, params.align.gamma) == (1, 3)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("tau_frac=1.5", "`tau_frac` cannot be 1.5"),
        ("tau_frac=0,5", "`tau_frac` cannot be '0,5'"),
        ("tau_frac=.nan", "`tau_frac` cannot be nan"),
        ("taufrac=0.5", "Did you mean `tau_frac`"),
        ("gamma=1", "Did you mean `align.gamma`"),
        ("flow.kind=glow", "expected coupling or doublemap or two-flows"),
        ("label.confident=[0.5, 2]", "`label.confident` cannot be"),
        ("rounds=-1", "`rounds` cannot be -1"),
        ("flow=3", "`flow` cannot be 3"),
        ("backbone=resnet5O", "Did you mean resnet50"),
        ("seed", "KEY=VALUE"),
    ],
)
def test_a_bad_value_is_named_and_nothing_is_written(tmp_path, assignment, message):
    with pytest.raises(InputError, match=message):
        init(tmp_path / "new", **parse_assignments([assignment]))
    assert not (tmp_path / "new").exists()


def test_an_unknown_preset_and_a_missing_path_are_refused(tmp_path):
    with pytest.raises(InputError, match="unknown preset 'lite'"):
        init(tmp_path, "lite")
    with pytest.raises(InputError, match="nowhere does not exist"):
        init(tmp_path, "demo", source="nowhere", target="digits/fonts")


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: (
            text.replace("3.0e-4", "3e-4").replace("light: false", "light: False").encode()
        ),
    ],
    ids=["Notepad", "typed"],
)
def test_params_as_people_save_them(tmp_path, saved):
    expected = init(tmp_path)
    (tmp_path / "params.yaml").write_bytes(saved(SHIPPED))
    assert read_params(tmp_path / "params.yaml") == expected == init(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SHIPPED.replace("rounds: 4  ", "rounds: 9  ", 1), r"Run `induda init \. --set rounds=9`"),
        (SHIPPED + "seed: 1\n", "duplicate key"),
        (SHIPPED.replace("  blocks", "\tblocks"), "not valid YAML"),
        ("", "holds no parameters"),
    ],
    ids=["too many rounds", "twice", "tab", "empty"],
)
def test_a_broken_params_file_gets_its_cause_and_remedy(tmp_path, text, message):
    init(tmp_path)
    (tmp_path / "params.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_params(tmp_path / "params.yaml")
    if "YAML" not in message and "duplicate" not in message:
        assert init(tmp_path).seed == 0


@pytest.mark.parametrize("name", ["params.yaml", "dvc.yaml", "out"])
def test_init_refuses_a_folder_with_someone_elses_files(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="IndUDA did not write it"):
        init(tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == [name]


def test_init_adds_to_a_repository_without_touching_its_history_or_edits(tmp_path):
    command("git", "init", cwd=tmp_path)
    (tmp_path / ".gitignore").write_text("secret")
    command("git", "add", ".", cwd=tmp_path)
    command(
        "git",
        "-c",
        "user.name=x",
        "-c",
        "user.email=x@localhost",
        "commit",
        "-m",
        "mine",
        cwd=tmp_path,
    )
    init(tmp_path)
    (tmp_path / "dvc.yaml").write_text("edited")
    init(tmp_path)
    assert (tmp_path / "dvc.yaml").read_text() == "edited"
    assert (tmp_path / ".gitignore").read_text().startswith("secret\n/out/\n")
    assert command("git", "log", "--format=%s", cwd=tmp_path) == "mine\n"


def test_a_second_run_in_one_project_changes_nothing(tmp_path):
    with initialised(tmp_path, [], {}), pytest.raises(IndudaError, match="another run is at work"):
        init(tmp_path, seed=1)
    assert (tmp_path / "params.yaml").read_text() == SHIPPED


def test_a_run_in_another_container_is_seen_by_its_lock(tmp_path):
    init(tmp_path)
    claims = '{"write": {"out/pretrain": {"pid": 999999999, "cmd": "dvc repro"}}}'
    (tmp_path / ".dvc/tmp/rwlock").write_text(claims)
    with (tmp_path / ".dvc/tmp/lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(IndudaError, match="another run is at work"):
            init(tmp_path, seed=1)
    assert (tmp_path / ".dvc/tmp/rwlock").read_text() == claims
    assert init(tmp_path, seed=1).seed == 1


def test_a_folder_of_another_owner_gets_gits_own_advice(tmp_path, monkeypatch):
    init(tmp_path)
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", os.devnull)
    with pytest.raises(IndudaError, match=r"safe\.directory"):
        init(tmp_path)


def test_analytics_are_off_in_a_dvc_repository_that_was_there(tmp_path):
    (tmp_path / ".dvc").mkdir()
    mine = "[core]\n    autostage = true\n"
    (tmp_path / ".dvc/config").write_text(mine)
    (tmp_path / ".dvc/config.local").write_text("# mine\n[core]\n    check_update = true\n")
    init(tmp_path)
    core = read_config(tmp_path)["core"]
    assert (core["analytics"], core["check_update"], core["autostage"]) == (False, True, True)
    assert (tmp_path / ".dvc/config").read_text() == mine
    assert "# mine" in (tmp_path / ".dvc/config.local").read_text()


def test_the_version_is_the_packages():
    version = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]
    assert command("induda", "--version") == f"induda {version}\n"


@pytest.mark.parametrize(
    "module", ["cli", "stages.plan", "stages.split", "stages.align", "cli.run"]
)
def test_quick_entry_points_do_not_import_torch(module):
    loaded = command(sys.executable, "-c", f"import sys, induda.{module}; print(*sys.modules)")
    assert not {"torch", "prefect", "dvc"} & set(loaded.split())
