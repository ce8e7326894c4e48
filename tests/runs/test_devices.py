"""Whole runs under a GPU's rules, for machines that have none."""

import pytest
import timm
import torch
from pretend_gpu import GPU, pretend_gpu
from safetensors.torch import save_file
from support import predictions_of, run_stages

import induda

ROOMY, FULL = 80 * 2**30, 0
CAPTURED = {"flow__steps": 20, "align__steps": 20, "batch__per_class": 2}


@pytest.mark.parametrize(
    "slip",
    [
        lambda here, there: here + there,
        lambda here, there: here[there.long()],
        lambda here, there: there.numpy(),
    ],
)
def test_the_pretence_notices_a_slip(monkeypatch, slip):
    with pretend_gpu(monkeypatch, ROOMY), pytest.raises(AssertionError):
        slip(torch.zeros(2), torch.zeros(2, device=GPU))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backbone", "presets", "free_bytes"),
    [
        ("digits-cnn", [], ROOMY),
        ("resnet10t", [], FULL),
        ("resnet10t", ["light"], ROOMY),
        ("resnet10t", ["paper"], ROOMY),
        ("vit_tiny_patch16_224", [], ROOMY),
    ],
    ids=str,
)
def test_every_stage_keeps_its_tensors_on_one_device(
    monkeypatch, shapes, tmp_path, backbone, presets, free_bytes
):
    values = {"backbone": backbone, "rounds": 2, **CAPTURED}
    if backbone != "digits-cnn":
        torch.manual_seed(0)  # some random networks see one class, which leaves nothing to train
        save_file(timm.create_model(backbone).state_dict(), tmp_path / "w.safetensors")
        values |= {"weights": str(tmp_path / "w.safetensors"), "image_size": 32}
    with pretend_gpu(monkeypatch, free_bytes) as gpu:
        run = run_stages(tmp_path, *shapes, presets, report=True, **values)
        predictor, rows = induda.load(run / "out/model"), predictions_of(run)
        assert predictor.model.device == GPU
        found = predictor.predict(shapes[1] / row["path"] for row in rows)
    assert gpu.captures >= 4  # `flow` and `align`, in each round
    assert [prediction.label for prediction in found] == [row["label"] for row in rows]
