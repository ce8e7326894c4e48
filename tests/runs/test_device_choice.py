"""GPUs that torch cannot use. torch's answers stand in for the cards."""

import logging
import warnings

import pytest
import torch

from induda.device import pick_device

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.mark.parametrize(
    ("capability", "built", "usable"),
    [
        ((6, 1), CUDA_13, False),
        ((7, 0), CUDA_13, False),
        ((8, 9), CUDA_13, True),
        ((13, 0), CUDA_13, True),
        ((6, 1), ["sm_50", "sm_60", "sm_90a"], True),
        ((12, 0), ["sm_50", "sm_60", "sm_90a"], False),
    ],
)
def test_a_card_is_used_if_torch_has_kernels_for_it(monkeypatch, caplog, capability, built, usable):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Card")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built)
    caplog.set_level(logging.INFO, "induda")
    assert pick_device.__wrapped__().type == ("cuda" if usable else "cpu")
    (said,) = caplog.messages
    assert said == "Device: Card" if usable else "no kernels for the Card" in said


def test_an_old_driver_is_named(monkeypatch, caplog):
    def is_available():
        warnings.warn("CUDA initialization: the driver is too old", stacklevel=1)
        return False

    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    assert pick_device.__wrapped__().type == "cpu"
    assert "driver is too old" in caplog.text and "Update the NVIDIA driver" in caplog.text
