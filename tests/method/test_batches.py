import pytest
import torch

from induda.method.batches import draw_batches


def test_batches_hold_distinct_confident_images_of_distinct_classes():
    torch.manual_seed(0)
    source, target = torch.arange(60) % 6, torch.arange(48) % 6
    confident = (torch.arange(48) < 30) & ((target != 5) | (torch.arange(48) < 12))
    classes, from_source, from_target = draw_batches(source, target, confident, 200, 4, 3)
    assert set(classes.flatten().tolist()) == {0, 1, 2, 3, 4}  # class 5 has two confident images
    assert (source[from_source] == classes[..., None]).all()
    assert (target[from_target] == classes[..., None]).all()
    assert confident[from_target].all()
    for drawn in (classes, from_source, from_target):
        assert (drawn.sort().values.diff() > 0).all()
    assert len(from_source.unique()) == 50


def test_a_tiny_target_still_gives_batches():
    labels = torch.tensor([0, 1, 2])
    batches = draw_batches(labels, labels[:2], torch.ones(2, dtype=torch.bool), 5, 10, 3)
    assert batches.target.shape == (5, 2, 3)
    assert (batches.source == batches.classes[..., None]).all()


@pytest.mark.parametrize("confident_classes", [0, 1])
def test_fewer_than_two_confident_classes_give_no_batch(confident_classes):
    labels = torch.arange(30) % 3
    assert len(draw_batches(labels, labels, labels < confident_classes, 5, 10, 3).classes) == 0
