import torch
from hypothesis import given
from hypothesis import strategies as st

from induda.method.masks import mask_bank


@given(st.integers(2, 5), st.integers(2, 40), st.floats(0.01, 1), st.integers(0, 99))
def test_a_linear_head_keeps_exactly_its_largest_weights(classes, channels, tau_frac, seed):
    torch.manual_seed(seed)
    head = torch.nn.Linear(channels, classes)
    bank = mask_bank(head, torch.randn(20, channels), torch.arange(20) % classes, tau_frac)
    kept = max(1, round(tau_frac * channels))
    assert (bank.sum(1) == kept).all()
    assert bank.equal(head.weight >= head.weight.topk(kept).values[:, -1:])


def test_a_channel_must_pass_the_threshold_for_every_image_of_the_class():
    torch.manual_seed(0)
    head = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 3))
    features, labels = torch.randn(12, 8), torch.arange(12) % 3
    bank = mask_bank(head, features, labels, 0.5)
    for label in range(3):
        own = features[labels == label]
        gradients = torch.stack([torch.autograd.functional.jacobian(head, f)[label] for f in own])
        passing = ((gradients >= threshold).all(0) for threshold in gradients.flatten())
        assert bank[label].equal(next(kept for kept in passing if kept.sum() == 4))
