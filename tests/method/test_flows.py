import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from induda.method.decomposition import Noise, fit_noise, flow_losses, ideal_features
from induda.method.distances import cdd
from induda.method.flows import FLOWS, CouplingFlow
from induda.training.probes import probe_halves


def scrambled(flow, seed=0):
    torch.manual_seed(seed)
    for parameter in flow.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    return flow.double()


@given(
    st.sampled_from(["coupling", "two-flows"]),
    st.integers(2, 9),
    st.integers(1, 5),
    st.integers(0, 99),
)
def test_the_flow_inverts(kind, channels, blocks, seed):
    flow = scrambled(FLOWS[kind](channels, blocks), seed)
    features = torch.randn(3, channels).double(), torch.randn(5, channels).double()
    latents = flow.encode(*features)
    assert not torch.allclose(latents[0], features[0])
    torch.testing.assert_close(tuple(flow.decode(*latents)), features)


@pytest.mark.parametrize("kind", FLOWS)
def test_a_new_flow_is_the_identity(kind):
    flow, features = FLOWS[kind](8, 2), (torch.randn(3, 8), torch.randn(2, 8))
    torch.testing.assert_close(tuple(flow.encode(*features)), features)
    torch.testing.assert_close(tuple(flow.decode(*features)), features)


@pytest.mark.parametrize("kind", FLOWS)
def test_the_losses_follow_the_paper_and_reach_every_parameter(kind):
    flow = scrambled(FLOWS[kind](8, 2))
    fs, ft = torch.randn(2, 4, 3, 8).double()
    masks = torch.rand(4, 1, 8) < 0.5
    losses = flow_losses(flow, fs, ft, masks, cdd)

    m = masks.double()
    zs, zt = flow.encode(fs, ft)
    swapped_s, swapped_t = flow.decode(m * zt + (1 - m) * zs, m * zs + (1 - m) * zt)
    torch.testing.assert_close(losses["swap"], cdd(swapped_s, fs) + cdd(swapped_t, ft))
    torch.testing.assert_close(losses["con"], cdd(m * zs, m * zt))
    sum(losses.values()).backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in flow.parameters())


def test_the_noise_has_the_class_means_and_the_pooled_deviation():
    points, labels = torch.randn(9000, 4) * 2 + 5, torch.arange(9000) % 3
    noise = fit_noise(
        CouplingFlow(4, 1), points[:5000], labels[:5000], points[5000:], labels[5000:]
    )
    means = torch.stack([points[labels == c].mean(0) for c in range(3)])
    torch.testing.assert_close(noise.mean, means)
    torch.testing.assert_close(noise.deviation, (points - means[labels]).square().mean(0).sqrt())


def test_ideal_features_keep_the_invariant_channels_and_replace_the_rest():
    flow = scrambled(CouplingFlow(6, 2))
    fs, ft = torch.randn(2, 2, 3, 6).double()
    masks = torch.rand(2, 1, 6) < 0.5
    noise = Noise(torch.randn(4, 6).double(), torch.zeros(6).double())
    classes = torch.tensor([3, 1])
    ideal, _ = ideal_features(flow, fs, ft, masks, noise, classes)
    assert not ideal.requires_grad
    torch.testing.assert_close(flow(ideal), torch.where(masks, flow(fs), noise.mean[classes, None]))


def test_probes_find_the_class_and_the_domain_where_they_are():
    torch.manual_seed(0)
    labels, in_target = torch.randint(3, (1200,)), torch.arange(1200) >= 800
    latents = 0.1 * torch.randn(1200, 8)
    latents[:, :3] += torch.eye(3)[labels]
    latents[:, 7] += in_target
    scores = probe_halves(latents, labels, in_target, (torch.arange(8) < 4).expand(3, 8))
    assert scores["class_from_invariant"] == scores["domain_from_specific"] == 1
    assert scores["class_from_specific"] < 0.45
    assert scores["domain_from_invariant"] < 0.6
