"""`induda.adapt`, the predictor's other outputs, and pieces of one's own."""

import json
import random
import re
import sys
import warnings

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from support import (
    CHECKOUT,
    CLASSES,
    QUICK,
    command,
    metrics_of,
    predictions_of,
    rearranged,
    run_stages,
)
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

import induda
from induda.errors import InputError
from induda.project.create import initialised
from induda.project.settings import ParamsFile
from induda.validation import validate


def adapt(source, target, *presets, **values):
    values = {key.replace("__", "."): value for key, value in values.items()}
    return induda.adapt(source, target, ["demo", *presets], QUICK | values)


@pytest.fixture(scope="module")
def arrays(shapes):
    """Each domain as (images, labels), sorted by class."""
    return [
        (np.stack([Image.open(file) for file in files]), [file.parent.name for file in files])
        for files in (sorted(domain.glob("*/*")) for domain in shapes)
    ]


@pytest.fixture(scope="module")
def adapted(arrays):
    return adapt(*arrays)


@pytest.mark.parametrize(
    ("presets", "values"), [([], {"rounds": 2}), (["light"], {"rounds": 2}), ([], {"rounds": 0})]
)
def test_one_process_gives_what_the_stages_give(shapes, tmp_path, presets, values):
    run_stages(tmp_path, *shapes, presets, **values)
    result = adapt(*shapes, *presets, **values)
    assert result.predictions.to_pylist() == predictions_of(tmp_path)
    assert result.metrics == metrics_of(tmp_path)
    assert result.metrics["verdict"] in ("good", "doubtful", "bad")


@pytest.mark.slow
def test_one_process_gives_what_dvc_repro_gives(shapes, tmp_path):
    values = QUICK | {"source": shapes[0], "target": shapes[1]}
    command(
        "induda", "init", tmp_path, "--preset=demo", *(f"--set={k}={v}" for k, v in values.items())
    )
    command("dvc", "repro", "evaluate", cwd=tmp_path)
    assert adapt(*shapes).predictions.to_pylist() == predictions_of(tmp_path)


def test_the_default_recipe_is_that_of_the_command(shapes, tmp_path, monkeypatch):
    class Reached(Exception):
        pass

    def stop(*arguments):
        raise Reached(arguments[5])

    monkeypatch.setattr("induda.in_process.weights_file", lambda *_: None)
    monkeypatch.setattr("induda.in_process.adapt_classifier", stop)
    with pytest.raises(Reached) as reached:
        induda.adapt(*shapes)
    with initialised(tmp_path, [], {"source": str(shapes[0]), "target": str(shapes[1])}) as config:
        assert reached.value.args[0] == config
    assert "siglip" in config.backbone and config.stored_size == config.input_size == 224


def numbered(labels):
    return torch.tensor([CLASSES.index(label) for label in labels])


def named(dataset):
    dataset.classes = CLASSES
    return dataset


FORMS = {
    "NCHW floats": lambda x, y: (torch.from_numpy(x).permute(0, 3, 1, 2) / 255, np.array(y)),
    "NCHW array": lambda x, y: (x.transpose(0, 3, 1, 2), y),
    "PIL pairs": lambda x, y: zip(map(Image.fromarray, x), y, strict=True),
    "data set": lambda x, y: Subset(named(TensorDataset(torch.tensor(x), numbered(y))), range(30)),
    "loader": lambda x, y: DataLoader(named(TensorDataset(torch.tensor(x), numbered(y))), 7),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_same_images_gives_one_result(arrays, adapted, form):
    result = adapt(*(FORMS[form](*domain) for domain in arrays))
    assert result.predictions.equals(adapted.predictions)
    assert result.predictions["true_label"].to_pylist() == arrays[1][1]
    assert result.metrics["accuracy"] >= 0.9


def test_neither_the_order_nor_the_targets_labels_change_a_prediction(arrays, adapted):
    (xs, ys), (xt, _) = arrays
    order = np.random.default_rng(0).permutation(30)
    shuffled = adapt((xs[order], np.array(ys)[order]), xt[order])
    columns = ["label", "confidence"]
    assert shuffled.predictions.select(columns).equals(
        adapted.predictions.take(order).select(columns)
    )
    assert "accuracy" not in shuffled.metrics


def test_one_domain_may_be_a_folder_and_the_other_in_memory(shapes, arrays):
    assert adapt(shapes[0], torchvision.datasets.ImageFolder(shapes[1])).metrics["accuracy"] >= 0.9
    assert adapt(arrays[0], shapes[1]).predictions["path"][0].as_py() == "bar/0-0.png"


def test_a_targets_own_class_numbers_are_not_taken_for_the_sources(shapes, tmp_path):
    dump = rearranged(shapes[1], tmp_path, lambda _, file: f"unsorted/{file}")
    with pytest.warns(match="30 target images count as unlabelled"):
        result = adapt(*map(torchvision.datasets.ImageFolder, (shapes[0], dump)))
    assert "accuracy" not in result.metrics


def test_the_model_keeps_the_targets_range(arrays):
    result = adapt(arrays[0], (arrays[1][0].astype(np.uint16) * 16, arrays[1][1]))
    assert result.model.model.config.preprocessing.ranges == {"uint16": (0, 4095)}
    dark = np.full((8, 8, 3), 16, np.uint16)
    assert result.model.probabilities(dark) == pytest.approx(
        result.model.probabilities(np.ones((8, 8, 3), np.uint8))
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda x, y: x, "has no label"),
        (lambda x, y: (x, y[1:]), "30 images and 29 labels"),
        (lambda x, y: (x, np.eye(3)[numbered(y)]), "a name or a whole number"),
        (lambda x, y: (x / 128 - 1, y), "unnormalised"),
        (lambda x, y: (x, ["a"] * 30), "only one class"),
        (lambda x, y: [], "0 images"),
    ],
)
def test_a_bad_source_is_named(arrays, source, message):
    with pytest.raises(InputError, match=message):
        adapt(source(*arrays[0]), arrays[1])


class Viewing(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(3, 8, 4, 4)

    def forward(self, images):
        return self.convolution(images).relu().view(len(images), -1)


def small_resnet():
    """Its class has the name of timm's, and it ends in maps of 1 x 1."""
    network = torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1] * 4)
    network.fc = nn.Unflatten(1, (512, 1, 1))
    return network


@pytest.mark.parametrize(
    ("module", "presets"), [(Viewing, []), (small_resnet, ["light"]), (nn.Flatten, [])]
)
def test_a_module_of_ones_own_trains_saves_and_stays_as_it_was(arrays, tmp_path, module, presets):
    backbone = module()
    before = {name: tensor.clone() for name, tensor in backbone.state_dict().items()}
    result = adapt(*arrays, *presets, backbone=backbone, image_size=16)
    torch.testing.assert_close(backbone.state_dict(), before, atol=0, rtol=0)
    assert backbone.training and all(p.requires_grad for p in backbone.parameters())

    result.save(tmp_path)
    found = induda.load(tmp_path, backbone=module()).predict(arrays[1][0])
    assert [p.label for p in found] == result.predictions["label"].to_pylist()
    with pytest.raises(InputError, match="backbone=module"):
        induda.load(tmp_path)
    with pytest.raises(InputError, match="another module"):
        induda.load(tmp_path, backbone=nn.Linear(2, 2))


def test_a_module_that_gives_maps_is_refused(arrays):
    with pytest.raises(InputError, match=r"gives \(1, 4, 14, 14\)"):
        adapt(*arrays, backbone=nn.Conv2d(3, 4, 3), image_size=16)


def test_saving_replaces_only_an_earlier_result(adapted, arrays, tmp_path):
    for _ in range(2):
        adapted.save(tmp_path / "model")
    assert json.loads((tmp_path / "model/metrics.json").read_text()) == adapted.metrics
    assert induda.load(tmp_path / "model").predict(arrays[1][0]) == adapted.model.predict(
        arrays[1][0]
    )
    (tmp_path / "metrics.json").write_text("mine")
    with pytest.raises(InputError, match="Save elsewhere"):
        adapted.save(tmp_path)
    assert (tmp_path / "metrics.json").read_text() == "mine"


def test_the_callers_state_stays_and_changes_nothing(shapes, finished, tmp_path, monkeypatch):
    def state():
        generators = (
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
            random.getstate(),
        )
        return generators, torch.is_grad_enabled(), Image.MAX_IMAGE_PIXELS, warnings.filters[:]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with torch.inference_mode(), torch.autocast("cpu"):
        before = state()
        result = adapt(*shapes)
        assert state() == before
    assert result.predictions.to_pylist() == predictions_of(finished)
    assert not list(tmp_path.iterdir())


def test_adapt_is_the_function_whatever_was_imported_first():
    light = "import sys, induda; assert 'torch' not in sys.modules; function = induda.adapt"
    then = (
        "import induda.adapt; from induda.adapt import adapt_classifier; from induda import adapt"
    )
    command(sys.executable, "-c", f"{light}; {then}; assert adapt is function is induda.adapt")


def test_the_predictor_gives_probabilities_and_features_of_tensors(adapted, arrays):
    predictor, (images, labels) = adapted.model, arrays[1]
    tensors = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
    expected = predictor.predict(images)
    assert predictor.predict(TensorDataset(tensors, numbered(labels))) == expected
    assert [p.label for p in predictor.predict(tensors[0].requires_grad_())] == [expected[0].label]
    probabilities, features = predictor.probabilities(tensors), predictor.features(tensors)
    assert [predictor.classes[i] for i in probabilities.argmax(1)] == [p.label for p in expected]
    from_features = predictor.model.head(torch.from_numpy(features)).softmax(1).detach()
    assert probabilities == pytest.approx(from_features.numpy(), abs=0.03)
    assert predictor.features([]).shape == (0, 128)


def test_close_calls_leave_the_callers_precision(adapted, arrays, monkeypatch):
    monkeypatch.setattr("induda.models.close_calls.FIRST_MARGIN", 1e9)
    with monkeypatch.context() as patch:
        patch.setattr(torch.backends, "fp32_precision", "tf32")
        found = adapted.model.predict(arrays[1][0])
        assert torch.backends.mkldnn.matmul.fp32_precision == "tf32"
    assert torch.backends.mkldnn.matmul.fp32_precision == "none"
    assert [p.label for p in found] == adapted.predictions["label"].to_pylist()


OWN_PIECES = """
from induda.labelling.labellers import LABELLERS
from induda.method.alignment import between_domains as loss
from induda.method.distances import l2 as distance
from induda.method.flows import TwoFlows as Flow
labeller = LABELLERS["kmeans"]
"""


def test_pieces_of_ones_own_are_used_and_an_edit_reruns_what_uses_them(shapes, tmp_path):
    keys = ["label__method", "flow__kind", "flow__distance", "align__loss", "align__distance"]
    built_in = dict(zip(keys, ["kmeans", "two-flows", "l2", "can", "l2"], strict=True))
    names = ["mine:labeller", "mine.Flow", "mine:distance", "mine:loss", "mine:distance"]
    (tmp_path / "mine.py").write_text(OWN_PIECES)
    path = sys.path[:]
    run_stages(tmp_path, *shapes, **dict(zip(keys, names, strict=True)))
    assert predictions_of(tmp_path) == adapt(*shapes, **built_in).predictions.to_pylist()
    assert sys.path == path

    def code(text):
        (tmp_path / "mine.py").write_text(text)
        del sys.modules["mine"]
        run_stages(tmp_path, *shapes, align__distance="mine:distance")
        return {(file.name, file.read_text()) for file in (tmp_path / "out/plan/code").iterdir()}

    assert [name for name, _ in code(OWN_PIECES) - code(f"{OWN_PIECES}edit = 1")] == ["align"]
    with pytest.raises(InputError, match="cannot import mine:typo"):
        adapt(*shapes, label__method="mine:typo")
    with pytest.raises(InputError, match="absent is not installed"):
        adapt(*shapes, label__method="absent:labeller")


def test_missing_parameters_take_their_default():
    assert validate({"flow": {"blocks": 5}}) == ParamsFile().finish()


@pytest.mark.parametrize(
    "values",
    [
        {"flow": {"kind": "doublemap", "blocks": 2}},
        {"align": {"loss": "can", "noise": False}},
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(values):
    with pytest.raises(InputError, match="does nothing with"):
        validate(values)


@pytest.mark.parametrize("values", [{"align__augment": "digits"}, {"model__flip": True}], ids=str)
def test_light_obeys_what_is_named(arrays, values):
    options = {"backbone": Viewing(), "image_size": 16} if "model__flip" in values else {}
    plain, changed = (adapt(*arrays, "light", **options, **v).predictions for v in ({}, values))
    assert not plain["confidence"].equals(changed["confidence"])


@pytest.mark.slow
def test_the_examples_of_the_manual_run(shapes, tmp_path, monkeypatch):
    """On the demo's network, unless an example brings its own."""
    real = induda.adapt

    def quickly(source, target, presets=(), overrides=(), labels=None):
        return real(source, target, ["demo"], dict(overrides) | QUICK | {"image_size": 32}, labels)

    monkeypatch.setattr(induda, "adapt", quickly)
    monkeypatch.chdir(tmp_path)
    for name, domain in zip(("labelled", "new"), shapes, strict=True):
        (tmp_path / name).symlink_to(domain)
    names, manual = {}, (CHECKOUT / "docs/python.md").read_text()
    for example in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        if file := re.match(r"# (\w+\.py)\n", example):
            (tmp_path / file[1]).write_text(example)
        else:
            exec(example, names)
    assert names["result"].metrics["scored_images"] == 30
