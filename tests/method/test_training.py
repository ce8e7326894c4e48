import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from induda.errors import IndudaError
from induda.method.alignment import alignment_losses, with_ideal
from induda.method.decomposition import Noise, flow_losses, ideal_features
from induda.method.distances import cdd
from induda.method.flows import CouplingFlow
from induda.params import ScheduleParams
from induda.storage.rows import write_rows
from induda.training.augment import RECIPES, Recipe, augment
from induda.training.feed import Feed
from induda.training.loop import decay, train
from induda.training.optimiser import Group, Optimiser

TORCH_OPTIMISERS = {
    "sgd": lambda parameters: torch.optim.SGD(parameters, 0.05, momentum=0.9, weight_decay=5e-4),
    "adamw": lambda parameters: torch.optim.AdamW(parameters, 0.05, weight_decay=0.01),
}


@pytest.mark.parametrize("kind", TORCH_OPTIMISERS)
def test_the_optimiser_equals_torch_also_across_a_restart(kind):
    ours, theirs = (
        torch.nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last) for _ in range(2)
    )
    theirs.load_state_dict(ours.state_dict())
    reference, state = TORCH_OPTIMISERS[kind](theirs.parameters()), {}
    for images in torch.randn(4, 2, 3, 5, 5):
        optimiser = Optimiser(kind, [Group(dict(ours.named_parameters()), 0.1)])
        optimiser.restore(state)
        optimiser.step(ours(images).square().mean(), torch.tensor(0.5))
        state = {name: tensor.contiguous() for name, tensor in optimiser.tensors().items()}
        reference.zero_grad()
        theirs(images).square().mean().backward()
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_the_schedule_runs_on_across_rounds_and_keeps_its_last_value():
    schedule = ScheduleParams(rounds=2, power=0.75)
    factors = torch.cat([decay(schedule, round_, 10, warm_up=4) for round_ in (1, 2, 3)])
    expected = [min(1, (i + 1) / 4) * (1 + 10 * min(1, i / 20)) ** -0.75 for i in range(30)]
    assert factors.tolist() == pytest.approx(expected)


def test_a_loss_that_turns_nan_is_named():
    weight = torch.ones(1, requires_grad=True)
    optimiser = Optimiser("sgd", [Group({"w": weight}, 0.01)])
    batches = [(torch.tensor(value),) for value in (1.0, -1.0, 1.0)]

    def losses(value):
        return {"fine": weight.sum(), "root": (value * weight).sqrt().sum()}

    with pytest.raises(IndudaError, match=r"round 3.*`root` turned nan at step 2"):
        train(losses, {"fine": 1, "root": 1}, optimiser, batches, torch.ones(3), "round 3")


def test_no_step_reads_a_value_from_the_device():
    """Meta tensors have no values, so anything that would wait for a GPU raises here."""
    with torch.device("meta"):
        flow, head = CouplingFlow(12, 2), torch.nn.Linear(12, 5)
        images = torch.zeros(12, 4, 4, 3, dtype=torch.uint8)
        masks, classes = torch.zeros(2, 1, 12, dtype=torch.bool), torch.zeros(2, dtype=torch.long)
        noise = Noise(torch.zeros(5, 12), torch.zeros(12))
    live = augment(images, RECIPES["photo"][1], 2, flip=True).reshape(2, 2, 3, 12)

    def ideal():
        return ideal_features(flow, *live, masks, noise, classes)

    losses = alignment_losses(live, ideal, classes, head, with_ideal, cdd, on_softmax=True)
    sum((losses | flow_losses(flow, *live, masks, cdd)).values()).backward()
    assert head.weight.grad.is_meta


def test_augmentation_without_freedom_is_the_image_or_its_mirror():
    images = torch.randint(256, (40, 8, 8, 3), dtype=torch.uint8)
    pixels = images.permute(0, 3, 1, 2) / 255
    torch.testing.assert_close(augment(images, Recipe((1, 1)), 8, flip=False), pixels)
    flipped = augment(images, Recipe((1, 1)), 8, flip=True)
    same, mirrored = ((flipped - p).abs().amax((1, 2, 3)) < 1e-4 for p in (pixels, pixels.flip(3)))
    assert same.any() and mirrored.any() and (same | mirrored).all()


@pytest.mark.parametrize("resident", [False, True])
def test_stored_rows_come_back_streamed_or_resident(tmp_path, monkeypatch, resident):
    monkeypatch.setattr(Feed, "_fits", lambda self: resident)
    images = np.random.default_rng(0).integers(0, 256, (10, 4, 4, 3), dtype=np.uint8)
    with write_rows(tmp_path / "rows", "images") as append:
        append(images[:3])
        append(images[3:])
    assert np.array_equal(load_file(tmp_path / "rows")["images"], images)
    wanted = torch.tensor([[9, 0], [4, 4], [2, 7]])
    found = list(Feed(tmp_path / "rows", torch.device("cpu")).batches(wanted.unbind()))
    assert np.array_equal(torch.stack(found), images[wanted])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("kind", TORCH_OPTIMISERS)
def test_a_replayed_graph_equals_eager_steps(kind):
    def trained(capturable):
        torch.manual_seed(0)
        flow = CouplingFlow(16, 2).cuda()
        masks = torch.rand(4, 1, 16, device="cuda") < 0.5
        optimiser = Optimiser(kind, [Group(dict(flow.named_parameters()), 1e-3)], clip=20)
        return train(
            lambda source, target: flow_losses(flow, source, target, masks, cdd),
            {"swap": 1, "con": 1},
            optimiser,
            torch.randn(30, 2, 4, 3, 16, device="cuda"),
            torch.linspace(1, 0.1, 30, device="cuda"),
            "flow",
            capturable,
        )

    torch.testing.assert_close(trained(True), trained(False), atol=1e-3, rtol=1e-3)
