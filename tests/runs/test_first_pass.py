"""The one long pass: its precisions, and the embeddings that it remembers."""

import copy

import pytest
import timm
import torch
from pretend_gpu import GPU, pretend_gpu
from support import QUICK, draw_domain

import induda
from induda.models.classifier import Classifier, ModelConfig, Preprocessing
from induda.models.int8 import Int8Linear, has_int8
from induda.storage.remembered import embeddings_folder

CPU = torch.device("cpu")


def classifier(name, side, **options):
    torch.manual_seed(0)
    backbone = timm.create_model(name, num_classes=0, **options).eval()
    channels = backbone(torch.zeros(1, 3, side, side)).shape[1]
    steps = Preprocessing(side, side, (0.5,) * 3, (0.5,) * 3)
    return Classifier(ModelConfig(name, channels, ["a", "b"], steps), backbone).place(CPU)


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("pooling", ["token", "map", "avg"])
@torch.no_grad()
def test_a_transformer_in_pieces_gives_timms_features(pooling, int8):
    model = classifier(
        "test_vit", 64, img_size=64, global_pool=pooling, class_token=pooling != "map"
    )
    pixels, fast = torch.rand(4, 3, 64, 64), model.for_inference(int8)
    expected, blocks = model.exact_features(pixels), len(model.backbone.blocks)
    features, _, trunk = fast.with_frozen_view(pixels, blocks)
    for found in (features, model.after_trunk(trunk, blocks), model.features(pixels)):
        assert (found - expected).norm() < 0.05 * expected.norm()
    assert (trunk.shape[1] == 1) == (pooling != "avg")
    is_quantised = any(isinstance(layer, Int8Linear) for layer in fast.modules())
    assert is_quantised == (int8 and has_int8(CPU) and pooling != "avg")


@pytest.mark.skipif(not has_int8(CPU), reason="needs an x86 CPU")
@torch.no_grad()
def test_int8_is_close_for_tokens_of_any_size_and_for_the_largest_sums():
    torch.manual_seed(0)
    layer = torch.nn.Linear(256, 64, bias=False)
    layer.weight[0] = 1
    tokens = torch.cat(
        [torch.randn(7, 256) * torch.logspace(-3, 3, 7)[:, None], torch.ones(1, 256)]
    )
    errors = (Int8Linear(layer)(tokens) - layer(tokens)).norm(dim=1) / layer(tokens).norm(dim=1)
    assert errors.max() < 0.03
    assert not Int8Linear(layer)(torch.zeros(1, 256)).any()


@pytest.mark.parametrize("side", [8, 16, 64])
def test_gradients_are_right_where_maps_shrink_to_a_point(side):
    model, pixels = (
        classifier("resnet10t", side, zero_init_last=False),
        torch.rand(18, 3, side, side),
    )
    weight = model.backbone.layer4[0].conv1.weight
    (expected,) = torch.autograd.grad(model.exact_features(pixels).sum(), weight)
    for _ in range(5):
        for power in range(10, 23):  # so that memory which is left unwritten shows
            torch.full((2**power,), torch.nan, dtype=torch.bfloat16)
        (found,) = torch.autograd.grad(model.features(pixels).sum(), weight)
        assert (found - expected).norm() < 0.3 * expected.norm()


def test_a_gpu_without_bfloat16_infers_in_float16_and_trains_in_float32(monkeypatch):
    with pretend_gpu(monkeypatch, 0):
        model = classifier("resnet10t", 32).place(GPU)
        assert model.precision == torch.float32
        with torch.no_grad():
            assert model.precision == torch.float16


@pytest.fixture
def run(shapes, tmp_path, monkeypatch):
    """Returns the predictions, and how many of the user's images went through the backbone."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    torch.manual_seed(0)
    usual, sizes = timm.create_model("test_vit", img_size=64).state_dict(), []
    whole_pass = Classifier.with_frozen_view
    monkeypatch.setattr(
        Classifier, "with_frozen_view", lambda m, x, n: sizes.append(len(x)) or whole_pass(m, x, n)
    )

    def run(target=shapes[1], edit=lambda state: None, **values):
        sizes.clear()
        edit(state := copy.deepcopy(usual))
        torch.save(state, file := tmp_path / "w.pth")
        values |= QUICK | {"backbone": "test_vit", "weights": file, "image_size": 64}
        predictions = induda.adapt(shapes[0], target, ["light"], values).predictions
        return predictions, sum(sizes) - 2  # one probe a domain

    return run


def test_only_new_images_are_embedded(run, tmp_path):
    first, computed = run()
    assert computed == 60
    assert run() == (first, 0)
    draw_domain(tmp_path / "more", seed=1, tint=(0.6, 1, 0.8))
    draw_domain(tmp_path / "more", seed=5, classes=["new"], sizes=3)
    assert run(sorted((tmp_path / "more").glob("*/*")))[1] == 3


def test_other_weights_or_preprocessing_are_not_taken_for_the_same(run):
    run()
    assert run(edit=lambda state: state["blocks.2.mlp.fc1.weight"].mul_(1.1))[1] == 60
    assert run(**{"model.mean": [0.4, 0.5, 0.5]})[1] == 60


def test_a_damaged_cache_only_costs_time(run):
    first = run()
    for file in embeddings_folder().iterdir():
        file.write_bytes(b"no database" * 1000)
    assert run() == first
