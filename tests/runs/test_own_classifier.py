"""Adapting a classifier that the user has trained, and handing it back to timm."""

import argparse
import json
import re

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors import safe_open
from support import CLASSES, QUICK, predictions_of, run_stages
from torch import nn

import induda
from induda.cli.export import export
from induda.errors import InputError
from induda.in_process import configure
from induda.models.backbones import build_backbone
from induda.models.checkpoints import head_layers, read_checkpoint

pytestmark = pytest.mark.slow

NAME, SIDE, MEAN, STD = "resnet10t", 40, [0.2, 0.3, 0.4], [0.5, 0.4, 0.3]
THEIR_ORDER = ["ring", "bar", "disc"]
AS_TRAINED = {
    "backbone": NAME,
    "image_size": SIDE,
    "model.resize": SIDE,
    "model.mean": MEAN,
    "model.std": STD,
}


def inputs(files, side=SIDE, mean=MEAN, std=STD):
    images = [Image.open(file).resize((side, side), Image.Resampling.BILINEAR) for file in files]
    pixels = (np.stack(images) / 255 - mean) / std
    return torch.from_numpy(pixels).permute(0, 3, 1, 2).float()


@pytest.fixture(scope="module")
def theirs(shapes):
    files = sorted(shapes[0].glob("*/*"))
    labels = torch.tensor([THEIR_ORDER.index(file.parent.name) for file in files])
    torch.manual_seed(0)
    network = timm.create_model(NAME, num_classes=3)
    optimiser = torch.optim.SGD(network.parameters(), 0.02)
    for _ in range(25):
        optimiser.zero_grad()
        F.cross_entropy(network(inputs(files)), labels).backward()
        optimiser.step()
    return network.eval().requires_grad_(False)


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def renamed_head(name, state):
    return {re.sub(r"(^|backbone\.)fc\.", f"{name}.", key): t for key, t in state.items()}


@pytest.mark.parametrize("presets", [[], ["light"]])
def test_source_only_is_their_model(theirs, shapes, tmp_path, presets):
    torch.save(theirs.state_dict(), file := tmp_path / "own.pth")
    run = run_stages(tmp_path, *shapes, presets, weights=str(file), **AS_TRAINED)
    rows = predictions_of(run)
    images = inputs(shapes[1] / row["path"] for row in rows)
    expected = theirs(images).softmax(1)[:, [THEIR_ORDER.index(name) for name in CLASSES]]
    baseline = induda.load(run / "out/pretrain/source-only").model
    pixels = images * baseline.std + baseline.mean
    torch.testing.assert_close(baseline(pixels).softmax(1), expected, atol=1e-4, rtol=0)
    assert (baseline.config.preprocessing.resize, baseline.mean.flatten().tolist()) == (
        SIDE,
        pytest.approx(MEAN),
    )
    assert [row["source_only_label"] for row in rows] == [CLASSES[i] for i in expected.argmax(1)]


@pytest.mark.parametrize(
    "form",
    [
        lambda state: state,
        lambda state: {"epoch": 3, "model_state_dict": state, "best": np.float64(0.9)},
        lambda state: {"model": prefixed("module.", state), "args": argparse.Namespace(lr=1)},
        lambda state: {"state_dict": prefixed("model._orig_mod.", state), "loops": {"fit": {}}},
        lambda state: renamed_head("fc.1", state),  # after a dropout
        lambda state: {"state_dict": renamed_head("classifier", prefixed("backbone.", state))},
        lambda state: (
            renamed_head("head", prefixed("backbone.", state))
            | {"head.weight": state["fc.weight"] / 4, "scale": torch.tensor(4.0)}
        ),
    ],
)
def test_the_usual_checkpoints_give_the_same_backbone_and_head(theirs, tmp_path, form):
    torch.save(form(theirs.state_dict()), file := tmp_path / "own.ckpt")
    backbone = build_backbone(NAME, SIDE, file)
    assert all(t.equal(theirs.state_dict()[name]) for name, t in backbone.state_dict().items())
    ((weight, bias),) = head_layers(read_checkpoint(file), backbone)
    assert weight.equal(theirs.fc.weight) and bias.equal(theirs.fc.bias)


@pytest.mark.parametrize(
    ("outputs", "presets", "values", "is_helped"),
    [
        (3, [], {}, True),
        (3, [], {"model.second_backbone": None}, False),
        (3, ["light"], {}, False),
        (1000, [], {}, False),  # ImageNet's weights, brought to a machine with no network
        (0, [], {}, False),
    ],
)
def test_siglip_labels_for_a_users_classifier(tmp_path, outputs, presets, values, is_helped):
    torch.save(timm.create_model(NAME, num_classes=outputs).state_dict(), file := tmp_path / "w")
    config = configure(presets, {"source": "mine", "backbone": NAME, "weights": file} | values)
    assert ("siglip" in str(config.model.second_backbone)) == is_helped
    assert (config.backbone, config.weights, config.input_size) == (NAME, str(file), 224)


def test_a_pickled_model_is_refused_with_a_line_that_converts_it(theirs, tmp_path, monkeypatch):
    torch.save(theirs, file := tmp_path / "it's whole.pt")
    with pytest.raises(InputError, match="a whole model") as refusal:
        read_checkpoint(file)
    monkeypatch.chdir(tmp_path)
    exec(str(refusal.value).splitlines()[-1].strip(), {"torch": torch})
    assert read_checkpoint(tmp_path / "weights.pth").keys() == theirs.state_dict().keys()


@pytest.mark.parametrize(
    ("head", "cause"),
    [
        (nn.Linear(512, 7), "it has 7 outputs, and the source has 3 classes"),
        (nn.Sequential(nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 3)), "not one linear layer"),
    ],
)
def test_a_dropped_head_is_announced(theirs, shapes, tmp_path, caplog, head, cause):
    body = {name: t for name, t in theirs.state_dict().items() if not name.startswith("fc.")}
    torch.save(body | prefixed("fc.", head.state_dict()), file := tmp_path / "own.pth")
    result = induda.adapt(*shapes, ["light"], QUICK | AS_TRAINED | {"weights": file})
    assert "is dropped" in caplog.text and cause in caplog.text
    assert result.metrics["first_source_accuracy"] > 0.9


def test_one_logit_serves_two_classes(theirs, shapes, tmp_path):
    state = dict(theirs.state_dict())
    for name in ("fc.weight", "fc.bias"):  # above 0 for a bar, below for a disc
        state[name] = state[name][1:2] - state[name][2:]
    torch.save(state, file := tmp_path / "own.pth")
    files = sorted(shapes[0].glob("[bd]*/*"))
    source = files, [file.parent.name for file in files]
    result = induda.adapt(source, files, ["light"], AS_TRAINED | {"weights": file, "rounds": 0})
    expected = theirs(inputs(files))[:, 1:].softmax(1)
    np.testing.assert_allclose(result.model.probabilities(files), expected, atol=0.02)


def test_a_head_that_fails_on_the_source_names_the_likely_cause(theirs, shapes, tmp_path, caplog):
    torch.save(theirs.state_dict(), file := tmp_path / "own.pth")
    wrong = {"weights": file, "rounds": 0, "model.mean": [1, 1, 1], "model.std": [0.01] * 3}
    induda.adapt(*shapes, ["light"], AS_TRAINED | wrong)
    assert "is kept" in caplog.text and "`model.mean`" in caplog.text


@pytest.mark.parametrize(
    "name", ["resnet10t", "test_vit", "convnext_atto", "mobilenetv4_conv_small"]
)
def test_plain_timm_loads_the_export_and_predicts_the_same(name, shapes, tmp_path, capsys):
    torch.manual_seed(0)
    torch.save(timm.create_model(name).state_dict(), file := tmp_path / "w.pth")
    values = {"backbone": name, "weights": str(file), "image_size": 64, "model.resize": 64}
    run = run_stages(tmp_path, *shapes, **values)
    export(run / "out/model", output := tmp_path / "adapted.safetensors")

    (line,) = (line for line in capsys.readouterr().out.splitlines() if "create_model" in line)
    network, rows = eval(line, {"timm": timm}), predictions_of(run)
    with safe_open(output, "pt") as saved:
        classes, steps = (json.loads(saved.metadata()[k]) for k in ("classes", "preprocessing"))
    images = inputs((shapes[1] / row["path"] for row in rows), 64, steps["mean"], steps["std"])
    assert [classes[i] for i in network(images).argmax(1)] == [row["label"] for row in rows]


def test_the_demos_network_has_no_state_dict_for_timm(finished, tmp_path):
    with pytest.raises(InputError, match="no timm model"):
        export(finished / "out/model", tmp_path / "m.safetensors")
