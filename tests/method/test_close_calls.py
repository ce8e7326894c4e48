import numpy as np
import pytest
import torch

from induda.models.classifier import Classifier, ModelConfig, Preprocessing
from induda.models.close_calls import FIRST_MARGIN, CloseCalls


@pytest.fixture
def model():
    torch.manual_seed(0)
    spec = ModelConfig("any", 192, ["a", "b", "c"], Preprocessing(8, 8, (0.5,) * 3, (0.25,) * 3))
    return Classifier(spec, torch.nn.Flatten()).requires_grad_(False)


@pytest.mark.parametrize(("rounding", "most_redone"), [(0.0, 0.1), (0.01, 0.25), (0.08, 0.9)])
def test_labels_are_exact_and_the_work_follows_the_rounding(model, rounding, most_redone):
    images = np.random.default_rng(0).integers(0, 256, (6000, 8, 8, 3), dtype=np.uint8)
    exact = model(model.centre(torch.from_numpy(images)))
    rough = exact + rounding * torch.randn_like(exact)
    redone = []
    settled = CloseCalls(model).settle(rough, lambda rows: redone.extend(rows) or images[rows])
    assert settled.argmax(1).equal(exact.argmax(1))
    assert rough.argmax(1).equal(exact.argmax(1)) == (rounding == 0)
    assert len(redone) < most_redone * len(images)


def test_copies_of_one_image_do_not_narrow_the_margin(model):
    images = np.full((100, 8, 8, 3), 128, np.uint8)
    close_calls = CloseCalls(model)
    close_calls.settle(model(model.centre(torch.from_numpy(images))), images.__getitem__)
    assert close_calls.margin == FIRST_MARGIN
