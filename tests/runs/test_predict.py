import csv
import io
import json
import pickle
import shutil
import sys
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from support import command, draw_domain, predictions_of, run_stages

import induda
from induda import InputError
from induda.cli.export import export
from induda.cli.outputs import require_replaceable
from induda.cli.predict import predict
from induda.models.familiarity import Familiarity
from induda.predictor import is_clearly_more

FORMAT_1 = Path(__file__).parent / "format-1"


@pytest.fixture(scope="module")
def model(finished):
    return finished / "out/model"


@pytest.fixture(scope="module")
def wary(shapes, tmp_path_factory):
    """The model of format 1, with a score to which only bars are familiar."""
    predictor = induda.load(FORMAT_1)
    bars, others = (
        torch.nn.functional.normalize(torch.from_numpy(predictor.features(files))).mean(0)
        for files in (shapes[1].glob("bar/*"), shapes[1].glob("[dr]*/*"))
    )
    score = Familiarity(len(bars), 3)
    score.weight[:] = (bars - others) / (bars - others).square().sum()
    score.bias[:] = -score.weight @ others
    predictor.model.keep_familiarity(score, 0.05)
    predictor.model.save(folder := tmp_path_factory.mktemp("wary"))
    return folder


def test_paths_pil_images_and_arrays_give_the_runs_predictions(finished, model, shapes):
    rows = predictions_of(finished)
    paths = [shapes[1] / row["path"] for row in rows]
    arrays = np.stack([Image.open(path) for path in paths])
    predictor = induda.load(model)
    for images in (paths, map(str, paths), map(Image.open, paths), arrays, list(arrays / 255)):
        found = predictor.predict(images)
        assert [p.label for p in found] == [row["label"] for row in rows]
        for score in ("confidence", "unfamiliar"):
            expected = pytest.approx([row[score] for row in rows], abs=0.03)
            assert [getattr(p, score) for p in found] == expected
    for one in (paths[0], str(paths[0]), Image.open(paths[0]), arrays[0]):
        assert [p.label for p in predictor.predict(one)] == [rows[0]["label"]]
    assert predictor.predict([]) == []


@pytest.mark.parametrize("view", [np.asarray, torch.from_numpy])
def test_a_reused_buffer_is_read_as_it_was(model, shapes, view):
    paths = sorted(shapes[1].glob("*/*"))

    def frames():
        buffer = np.empty((32, 32, 3), np.uint8)
        for path in paths:
            buffer[:] = Image.open(path)
            yield view(buffer)

    assert induda.load(model).predict(frames()) == induda.load(model).predict(paths)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((3, 32, 32), np.uint8), "channels first"),
        (np.full((32, 32, 3), 200.0), "between 0 and 1"),
        (np.full((32, 32, 3), np.nan), "between 0 and 1"),
        ([np.zeros((5, 32, 32))], "must have shape"),
        ("nowhere.png", "no such file"),
        (".", "is a folder"),
    ],
)
def test_an_ambiguous_image_is_refused(model, image, message):
    with pytest.raises(InputError, match=message):
        induda.load(model).predict(image)


def test_an_image_whose_file_is_closed_is_refused(model, shapes):
    with Image.open(shapes[1] / "bar/0-0.png") as image:
        pass
    with pytest.raises(InputError, match=r"cannot read .*0-0\.png: \w"):
        induda.load(model).predict(image)


def test_memory_does_not_grow_with_the_number_of_images(model):
    predictor = induda.load(model)

    def peak(count):
        tracemalloc.start()
        images = (np.zeros((64, 64, 3), np.uint8) for _ in range(count))
        assert sum(1 for _ in predictor.stream(images)) == count
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(4500) < 1.5 * peak(1500)


def test_the_command_writes_csv_and_parquet(finished, model, shapes, tmp_path, capsys):
    expected = [(row["path"], row["label"]) for row in predictions_of(finished)]
    predict(model, [str(shapes[1])], None)
    printed = capsys.readouterr().out
    assert [(r["path"], r["label"]) for r in csv.DictReader(io.StringIO(printed))] == expected
    predict(model, [str(shapes[1])], tmp_path / "p.csv")
    assert (tmp_path / "p.csv").read_text() == printed
    predict(
        model, [str(shapes[1] / "bar"), str(shapes[1] / "ring/2-0.png")], tmp_path / "p.parquet"
    )
    paths = pq.read_table(tmp_path / "p.parquet")["path"].to_pylist()
    assert len(paths) == 11 and all(Path(path).is_file() for path in paths)


def test_the_command_names_what_it_skips_and_overwrites_no_input(model, shapes, tmp_path, capsys):
    images = shutil.copytree(shapes[1], tmp_path / "images")
    (images / "bar/broken.png").write_bytes(b"x")
    predict(model, [str(images)], None)
    printed = capsys.readouterr()
    assert "skipped bar/broken.png" in printed.err and len(printed.out.splitlines()) == 31
    (tmp_path / "t.csv").write_text("path\nimages/bar/0-0.png\n")
    with pytest.raises(InputError, match="also an input"):
        predict(model, [str(tmp_path / "t.csv")], tmp_path / "t.csv")
    with pytest.raises(InputError, match="none of the 1 images"):
        predict(model, [str(images / "bar/broken.png")], tmp_path / "t.csv", force=True)
    assert (tmp_path / "t.csv").read_text() == "path\nimages/bar/0-0.png\n"


@pytest.mark.parametrize("name", ["labels.csv", "labels.parquet"])
def test_the_command_replaces_only_its_own_unedited_output(model, shapes, tmp_path, name):
    output = tmp_path / name
    for images in shapes:
        predict(model, [str(images)], output)
    ours = output.read_bytes()
    for theirs in (b"path,label,confidence\na.png,bar,1.0000\n", ours.replace(b"bar", b"rod")):
        output.write_bytes(theirs)
        with pytest.raises(InputError, match="--force"):
            predict(model, [str(shapes[1])], output)
        assert output.read_bytes() == theirs
    predict(model, [str(shapes[1])], output, force=True)
    assert output.read_bytes() == ours


def test_names_stay_text_in_csv(tmp_path, capsys):
    images = draw_domain(tmp_path / "images", 0, ("=1+1", "-1", 'a,"b'))
    predict(run_stages(tmp_path / "run", images, images) / "out/model", [str(images)], None)
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert {row["label"] for row in rows} == {"'=1+1", "-1", 'a,"b'}
    assert not any(row["path"].startswith(("=", "-")) for row in rows)


@pytest.mark.slow
def test_the_model_stands_alone_and_leaves_pillow_as_it_was(model, shapes, tmp_path):
    shutil.copytree(model, tmp_path / "model")
    script = (
        "from PIL import Image; Image.MAX_IMAGE_PIXELS = None\n"
        "import induda, sys; print(induda.load('model').predict(sys.argv[1]))\n"
        "assert Image.MAX_IMAGE_PIXELS is None\n"
        "assert not {'dvc', 'prefect', 'induda.stages', 'induda.project'} & set(sys.modules)"
    )
    assert "label='bar'" in command(
        sys.executable, "-c", script, shapes[1] / "bar/0-0.png", cwd=tmp_path
    )


@pytest.mark.slow
def test_onnx_is_one_file_with_the_class_names_and_no_local_path(model, tmp_path, tmp_path_factory):
    model = shutil.copytree(model, tmp_path_factory.mktemp("deep") / "model")
    config = json.loads((model / "model.json").read_text())
    config["preprocessing"]["ranges"] = {"uint16": [0, 4095]}
    (model / "model.json").write_text(json.dumps(config))
    (tmp_path / "m.onnx").write_bytes(b"the user's own")
    with pytest.raises(InputError, match="--force"):
        export(model, tmp_path / "m.onnx")
    export(model, tmp_path / "m.onnx", force=True)
    require_replaceable(tmp_path / "m.onnx", force=False)
    assert [file.name for file in tmp_path.iterdir()] == ["m.onnx"]
    exported = onnx.load(tmp_path / "m.onnx")
    metadata = {entry.key: entry.value for entry in exported.metadata_props}
    assert json.loads(metadata["classes"]) == ["bar", "disc", "ring"]
    assert json.loads(metadata["ranges"]) == {"uint16": [0, 4095]}
    assert exported.graph.input[0].type.tensor_type.shape.dim[0].dim_param
    assert b".py" not in (tmp_path / "m.onnx").read_bytes()[:20_000]


def test_a_model_of_format_1_still_loads(shapes):
    """Every later version must pass this with the fixture unchanged."""
    paths = sorted(shapes[1].glob("*/*"))
    found = induda.load(FORMAT_1).predict(paths)
    assert [prediction.label for prediction in found] == [path.parent.name for path in paths]


def test_a_model_of_format_1_has_no_unfamiliar_score_and_keeps_its_format(shapes, tmp_path):
    predictor, image = induda.load(FORMAT_1), shapes[1] / "bar/0-0.png"
    assert predictor.predict(image)[0].unfamiliar is None
    with pytest.raises(InputError, match="Adapt again"):
        predictor.unfamiliar(image)
    predictor.model.save(tmp_path)
    assert config_of(tmp_path) == config_of(FORMAT_1)


def test_format_2_adds_the_score_to_format_1(wary, tmp_path):
    assert config_of(wary) == config_of(FORMAT_1) | {"format": 2, "unfamiliar_share": 0.05}
    old, new = (load_file(folder / "model.safetensors") for folder in (FORMAT_1, wary))
    channels = config_of(wary)["channels"]
    assert {name: new[name].shape for name in new.keys() - old.keys()} == {
        "familiarity.weight": (3, channels),
        "familiarity.bias": (3,),
        "familiarity.centre": (channels,),
        "familiarity.spread": (),
    }
    induda.load(wary).model.save(tmp_path)
    assert all(file.read_bytes() == (tmp_path / file.name).read_bytes() for file in wary.iterdir())


def config_of(folder):
    return json.loads((folder / "model.json").read_text())


def test_predictions_stay_pairs_and_say_what_is_unfamiliar(wary, shapes):
    paths = sorted(shapes[1].glob("*/*"))
    predictor = induda.load(wary)
    with pytest.warns(UserWarning, match=r"20 of 30 \(67%\) are unfamiliar, against 5%"):
        found = predictor.predict(paths)
    assert found == [(label, p) for label, p in induda.load(FORMAT_1).predict(paths)]
    scores = predictor.unfamiliar(paths)
    assert [p.unfamiliar for p in pickle.loads(pickle.dumps(found))] == scores.tolist()
    assert (scores > 0.5).tolist() == [path.parent.name != "bar" for path in paths]
    assert predictor.unfamiliar([]).shape == (0,)
    with warnings.catch_warnings(action="error"):
        predictor.predict(paths[:12])


def test_the_command_adds_unfamiliar_last_and_sorts_such_images_apart(
    wary, shapes, tmp_path, capsys
):
    old, new = (printed_by(folder, shapes[1], capsys) for folder in (FORMAT_1, wary))
    before, _, added = zip(*(line.rpartition(",") for line in new.out.splitlines()), strict=True)
    assert list(before) == old.out.splitlines() and added[0] == "unfamiliar"
    assert "are unlike" in new.err and not old.err
    assert not printed_by(wary, shapes[1] / "bar", capsys).err
    scores = pytest.approx([float(score) for score in added[1:]], abs=1e-4)
    predict(wary, [str(shapes[1])], tmp_path / "p.parquet")
    assert pq.read_table(tmp_path / "p.parquet")["unfamiliar"].to_pylist() == scores
    predict(wary, [str(shapes[1])], tmp_path / "p.json")
    tasks = json.loads((tmp_path / "p.json").read_text())
    assert [task["data"]["unfamiliar"] for task in tasks] == scores
    for folder, sure in ((FORMAT_1, {"bar", "disc", "ring"}), (wary, {"bar"})):
        predict(folder, [str(shapes[1])], tmp_path / folder.name, as_folder=True)
        assert {file.parent.name for file in (tmp_path / folder.name).glob("*/*.png")} == sure


@pytest.mark.parametrize(
    ("count", "total", "usual", "speaks"),
    [
        (0, 0, 0.0, False),
        (2, 2, 0.0, False),
        (5, 5, 0.0, True),
        (10, 30, 0.15, False),
        (20, 30, 0.15, True),
        (80_000, 1_000_000, 0.02, False),
        (130_000, 1_000_000, 0.02, True),
        (100, 100, 0.95, False),
    ],
)
def test_a_batch_is_unlike_the_target_only_beyond_chance(count, total, usual, speaks):
    assert is_clearly_more(count, total, usual) == speaks


@pytest.mark.slow
def test_onnx_gives_the_unfamiliar_score_second(wary, shapes, tmp_path):
    images = np.stack([Image.open(path).resize((16, 16)) for path in shapes[1].glob("*/*")])
    predictor = induda.load(wary)
    expected = {
        "probabilities": predictor.probabilities(images),
        "unfamiliar": predictor.unfamiliar(images),
    }
    for folder, names in ((wary, list(expected)), (FORMAT_1, ["probabilities"])):
        export(folder, tmp_path / "m.onnx")
        session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
        assert [output.name for output in session.get_outputs()] == names
        found = session.run(None, {"images": images.transpose(0, 3, 1, 2) / np.float32(255)})
        for name, values in zip(names, found, strict=True):
            assert values == pytest.approx(expected[name], abs=0.03)


def deep_copies(origin, root, white, dtype=np.uint16):
    """Grey copies that run up to `white`."""
    for file in origin.glob("*/*"):
        values = np.asarray(Image.open(file).convert("L")) * (white / 255)
        copy = root / file.parent.name / f"{file.stem}.tif"
        copy.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((values if dtype == np.float32 else values.round()).astype(dtype)).save(
            copy
        )
    return root


def printed_by(model, images, capsys):
    predict(model, [str(images)], None)
    return capsys.readouterr()


@pytest.mark.parametrize("white", [255, 4095, 65535])
def test_a_model_with_no_range_measures_one_and_says_so(shapes, tmp_path, capsys, white):
    clean = printed_by(FORMAT_1, deep_copies(shapes[1], tmp_path / "8", 255, np.uint8), capsys)
    deep = printed_by(FORMAT_1, deep_copies(shapes[1], tmp_path / "16", white), capsys)
    assert deep.out == clean.out
    assert (f"to {white} (white)" in deep.err) == (white < 65535)


def test_a_model_keeps_its_targets_range(shapes, tmp_path, capsys):
    source = deep_copies(shapes[0], tmp_path / "source", 1023)
    target = deep_copies(shapes[1], tmp_path / "target", 4095)
    model = run_stages(tmp_path / "run", source, target) / "out/model"
    assert induda.load(model).model.config.preprocessing.ranges == {"uint16": (0, 4095)}
    # Alone, these would be taken for 10 bits
    dark = printed_by(model, deep_copies(shapes[1], tmp_path / "dark", 255 * 4), capsys)
    for file in (tmp_path / "dark").glob("*/*"):
        values = np.asarray(Image.open(file)) * (255 / 4095)
        Image.fromarray(values.round().astype(np.uint8)).save(file)
    assert dark == printed_by(model, tmp_path / "dark", capsys)
    black = printed_by(model, deep_copies(shapes[1], tmp_path / "black", 255), capsys)
    assert "30 images are nearly one colour" in black.err
    with pytest.raises(InputError, match="none of the 30"):
        predict(model, [str(deep_copies(shapes[1], tmp_path / "white", 65535))], None)
    assert "far outside the range of 0 to 4095" in capsys.readouterr().err


def edit_spec(**changes):
    def edit(folder):
        (folder / "model.json").write_text(json.dumps(config_of(folder) | changes))

    return edit


def cut(name):
    return lambda folder: (folder / name).write_bytes((folder / name).read_bytes()[:-40])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (cut("model.safetensors"), "cut short"),
        (cut("model.json"), "cut short"),
        (lambda f: (f / "model.json").unlink(), "not a model folder"),
        (lambda f: (f / "model.safetensors").unlink(), "is missing"),
        (lambda f: (f / "model.json").write_text('{"architectures": []}'), "not written by IndUDA"),
        (
            lambda f: save_file(load_file(FORMAT_1 / "model.safetensors"), f / "model.safetensors"),
            "not written by",
        ),
        (lambda f: torch.save({}, f / "model.safetensors"), "damaged"),
        (edit_spec(format=3), "Upgrade IndUDA"),
        (edit_spec(format=2), "is not the model that"),
        (edit_spec(classes=["one"]), "is not the model that"),
        (edit_spec(preprocessing=None), "damaged"),
    ],
)
def test_a_damaged_foreign_or_newer_model_is_refused(tmp_path, damage, message):
    folder = shutil.copytree(FORMAT_1, tmp_path / "model")
    damage(folder)
    with pytest.raises(InputError, match=message):
        induda.load(folder)
