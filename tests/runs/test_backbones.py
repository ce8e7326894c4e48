import numpy as np
import onnxruntime
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from support import QUICK, metrics_of, predictions_of, run_stages
from torch.utils.data import DataLoader

import induda
from induda.cli.export import export
from induda.errors import IndudaError, InputError
from induda.models import weights as weights_module
from induda.models.backbones import build_backbone
from induda.models.classifier import Classifier, ModelConfig, Preprocessing
from induda.models.layers import pooled_mlp, train_only_last
from induda.models.weights import weights_file
from induda.report.pictures import grad_cam
from induda.storage.rows import Rows

pytestmark = pytest.mark.slow

# The last is of a family that has no chain, and so no stored trunk
FAMILIES = ["resnet10t", "vit_tiny_patch16_224", "convnext_atto", "mobilenetv3_small_050"]


def saved(name, folder):
    torch.manual_seed(0)
    model = timm.create_model(name)
    with torch.no_grad():  # batch norm that has never seen an image lets a deep net's signal die
        for _ in range(20 * name.startswith("mobilenet")):
            model(torch.randn(4, 3, 64, 64))
    save_file(model.state_dict(), folder / "weights.safetensors")
    return str(folder / "weights.safetensors")


@pytest.mark.parametrize("presets", [(), ("light",)], ids=["full", "light"])
@pytest.mark.parametrize("name", FAMILIES)
def test_any_family_trains_and_predicts_as_timm_would(name, presets, shapes, tmp_path):
    values = {"backbone": name, "weights": saved(name, tmp_path), "image_size": 64}
    run = run_stages(tmp_path, *shapes, presets, report=True, **values)
    predictor, rows = induda.load(run / "out/model"), predictions_of(run)
    found = predictor.predict(shapes[1] / row["path"] for row in rows)
    assert [p.label for p in found] == [row["label"] for row in rows]

    model = predictor.model.cpu()
    assert model.config.preprocessing.mean == timm.get_pretrained_cfg(name).mean
    pixels = model.centre(torch.tensor(Rows(run / "out/target/images.safetensors").take([0, 1])))
    expected = model.backbone((pixels - model.mean) / model.std) * model.scale
    # bfloat16 alone moves a deep random network by a tenth
    assert (model.for_inference().features(pixels) - expected).norm() < 0.2 * expected.norm()

    checkpoint = load_file(run / "out/round-1/align/checkpoint.safetensors")
    first_layer = next(model.backbone.named_parameters())[0]
    assert "source.head.weight" in checkpoint
    assert f"source.backbone.{first_layer}" not in checkpoint  # only what was trained
    assert (run / "out/embed/trunk.safetensors").exists() == (
        bool(presets) and name != FAMILIES[-1]
    )


@pytest.mark.parametrize("name", FAMILIES[:2])
def test_one_process_trains_a_stored_trunk_as_the_stages_do(name, shapes, tmp_path):
    values = {"backbone": name, "weights": saved(name, tmp_path), "image_size": 64, "rounds": 2}
    run = run_stages(tmp_path, *shapes, ["dinov2", "light"], **values)
    result = induda.adapt(*shapes, ["dinov2", "light"], QUICK | values)
    assert result.predictions.to_pylist() == predictions_of(run)


def test_a_trunk_too_large_to_store_is_computed_again(shapes, tmp_path, monkeypatch):
    values = {"backbone": "resnet10t", "weights": saved("resnet10t", tmp_path), "image_size": 64}
    stored = run_stages(tmp_path / "stored", *shapes, ["light"], **values)
    monkeypatch.setattr("induda.training.embedding.MAX_TRUNK_BYTES", 0)
    again = run_stages(tmp_path / "again", *shapes, ["light"], **values)
    assert not (again / "out/embed/trunk.safetensors").exists()
    first, second = (
        load_file(r / "out/round-1/align/features.safetensors")["target"].float()
        for r in (stored, again)
    )
    assert (first - second).norm() < 0.05 * first.norm()


def test_pretrained_weights_by_name_then_offline_with_a_second_backbone(
    shapes, tmp_path, monkeypatch
):
    name = "resnet18.a1_in1k"
    file = weights_file(name)
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("it used the network"))
    run = run_stages(
        tmp_path, *shapes, ["light"], backbone=name, image_size=64, model__second_backbone=name
    )
    assert load_file(run / "out/model/model.safetensors")["backbone.conv1.weight"].equal(
        load_file(file)["conv1.weight"]
    )
    assert set(load_file(run / "out/embed/views.safetensors")) == {"pretrained", "second"}
    assert metrics_of(run)["accuracy"] >= 0.9


def test_small_ships_its_network_alone_with_the_second_backbones_labels(shapes, tmp_path):
    """The student is random, so only its teacher can have found the classes."""
    values = {
        "backbone": "test_resnet",
        "weights": saved("test_resnet", tmp_path),
        "image_size": 32,
    }
    values |= {"model.second_backbone": "resnet18.a1_in1k"}
    run = run_stages(tmp_path, *shapes, ["small"], report=True, **values)
    rows = predictions_of(run)
    assert [row["pseudo_label"] for row in rows] == [row["true_label"] for row in rows]
    assert Rows(run / "out/target/second.safetensors").shape == (30, 256, 256, 3)
    assert induda.load(run / "out/model").model.config.preprocessing.resize == 32
    assert (run / "out/model/model.safetensors").stat().st_size < 3e6
    assert metrics_of(run)["second_changed"] <= 0.1
    assert induda.adapt(*shapes, ["small"], QUICK | values).predictions.to_pylist() == rows

    # In memory, in an order that changes with each reading, and with one label taught wrongly
    files = sorted(shapes[1].glob("*/*"))
    loader = DataLoader([np.array(Image.open(file)) for file in files], 4, shuffle=True)
    found = induda.adapt(shapes[0], loader, ["small"], QUICK | values).predictions.to_pydict()
    assert sorted(found["pseudo_label"]) == [file.parent.name for file in files]
    taught = {"bar/0-0.png": "ring"}
    found = induda.adapt(*shapes, ["small"], QUICK | values, taught).predictions.to_pylist()
    assert {row["path"]: row["pseudo_label"] for row in found if row["taught"]} == taught


@pytest.mark.parametrize("name", FAMILIES[:3])
def test_onnx_gives_the_labels_of_predict(name, shapes, tmp_path):
    values = {"backbone": name, "weights": saved(name, tmp_path), "image_size": 64, "rounds": 0}
    run = run_stages(tmp_path, *shapes, ["light"], **values)
    export(run / "out/model", tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    side, rows = session.get_inputs()[0].shape[-1], predictions_of(run)
    images = [
        Image.open(shapes[1] / r["path"]).resize((side, side), Image.Resampling.BILINEAR)
        for r in rows
    ]
    batch = np.stack(images).transpose(0, 3, 1, 2).astype(np.float32) / 255
    classes = induda.load(run / "out/model").classes
    assert [classes[i] for i in session.run(None, {"images": batch})[0].argmax(1)] == [
        r["label"] for r in rows
    ]


@pytest.mark.parametrize(
    ("origin", "without", "message"),
    [
        ("resnet18", "layer4", "it lacks layer4"),
        ("resnet18", "bn", "it lacks bn1"),
        ("resnet34", "nothing", "it also has layer1.2"),
        ("resnet50", "nothing", "size mismatch"),
    ],
)
def test_another_models_weights_are_refused(tmp_path, origin, without, message):
    whole = load_file(saved(origin, tmp_path))
    save_file({k: v for k, v in whole.items() if without not in k}, tmp_path / "w.safetensors")
    with pytest.raises(InputError, match=message):
        build_backbone("resnet18", 64, tmp_path / "w.safetensors")


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1"])
@pytest.mark.parametrize("name", ["w.pth", "w.safetensors"])
def test_a_file_that_holds_no_weights_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=rf"{name} does not load: \w"):
        build_backbone("resnet10t", 64, tmp_path / name)


@pytest.mark.parametrize(
    "name", ["densenet121", "legacy_xception", "pit_s_224", "rdnet_tiny", "tresnet_l", *FAMILIES]
)
def test_the_last_block_is_a_real_part_of_the_backbone(name):
    with torch.device("meta"):
        backbone = build_backbone(name, 224)
    train_only_last(backbone, 1)
    sizes = [(p.numel(), p.requires_grad) for p in backbone.parameters()]
    assert 0.005 < sum(n for n, trained in sizes if trained) / sum(n for n, _ in sizes) < 0.9


def test_a_transformer_of_other_blocks_has_no_pooled_end():
    with torch.device("meta"):
        assert not pooled_mlp(build_backbone("vit_base_patch16_xp_224", 224))


@pytest.mark.parametrize(
    ("name", "has_map"),
    [("efficientvim_m1", False), ("twins_pcpvt_small", True), ("mambaout_femto", True)],
)
def test_grad_cam_gives_a_picture_or_none_for_any_family(name, has_map):
    backbone = timm.create_model(name, num_classes=0).eval()
    channels = backbone(torch.zeros(1, 3, 128, 128)).shape[1]
    spec = ModelConfig(name, channels, ["a", "b"], Preprocessing(128, 128, (0, 0, 0), (1, 1, 1)))
    images = torch.randint(256, (2, 128, 128, 3), dtype=torch.uint8)
    assert len(grad_cam(Classifier(spec, backbone), images)) == 2 * has_map


def test_a_weights_file_cannot_run_code(shapes, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"conv1.weight": Trap()}, tmp_path / "weights.pth")
    with pytest.raises(InputError, match="does not load"):
        run_stages(tmp_path, *shapes, backbone="resnet10t", weights=str(tmp_path / "weights.pth"))
    assert not (tmp_path / "ran").exists()


def test_weights_that_cannot_be_fetched_say_how_to_supply_them(monkeypatch):
    monkeypatch.setattr(weights_module, "_on_disk", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(IndudaError, match=r"could not fetch .* Set the parameter `weights`"):
        weights_file("resnet10t")


@pytest.mark.parametrize("name", ["resnet5O", "resnet50.nope", "hf-hub:someone/model", "../x"])
def test_an_unknown_backbone_is_refused(name):
    with pytest.raises(InputError, match="unknown `backbone`"):
        weights_file(name)


def test_siglip_comes_from_the_larger_copy_only_where_its_own_repository_fails(monkeypatch):
    name, reachable, asked = "vit_base_patch16_siglip_224.v2_webli", ["timm/ViT-B-16-SigLIP2"], []

    def download(repository, file):
        asked.append(repository)
        return f"{reachable[reachable.index(repository)]}/{file}"

    monkeypatch.setattr(weights_module, "_on_disk", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert weights_file(name).name == "open_clip_model.safetensors"
    reachable.append(f"timm/{name}")
    assert weights_file(name).name == "model.safetensors"
    monkeypatch.setattr(weights_module, "_on_disk", lambda r, f: f if "SigLIP2" in r else None)
    assert weights_file(name) == "open_clip_model.safetensors"
    assert len(asked) == 3
