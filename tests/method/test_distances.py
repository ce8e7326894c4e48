from itertools import combinations, product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from induda.method.distances import cdd, l2

batches = st.tuples(st.integers(1, 4), st.integers(1, 3), st.integers(1, 6), st.integers(0, 999))


def random_pair(classes, images, channels, seed):
    generator = torch.Generator().manual_seed(seed)
    points = torch.randn(2, classes, images, channels, generator=generator, dtype=torch.float64)
    # Tight classes far apart, so that the floor under the bandwidth matters in some examples
    centres = torch.randn(classes, 1, channels, generator=generator, dtype=torch.float64)
    return (points + centres * (seed % 8)).unbind()


def slow_cdd(x, y):
    def mean_squared_distance(points):
        return torch.stack([(a - b).square().sum() for a, b in combinations(points, 2)]).mean()

    floor = 0.1 * mean_squared_distance([*x.flatten(0, 1), *y.flatten(0, 1)])

    def mmd(first, second):
        g = torch.maximum(mean_squared_distance([*first, *second]), floor)

        def kernel(left, right):
            squares = torch.stack([(a - b).square().sum() for a, b in product(left, right)])
            return sum((-squares / (m * g)).exp() for m in (0.25, 0.5, 1, 2, 4)).mean()

        return kernel(first, first) + kernel(second, second) - 2 * kernel(first, second)

    classes = range(len(x))
    same = [mmd(x[c], y[c]) for c in classes]
    different = [mmd(x[c], y[d]) for c, d in product(classes, classes) if c != d]
    return sum(same) / len(same) - sum(different) / max(1, len(different))


@given(batches)
def test_cdd_and_its_gradient_equal_the_definition(batch):
    x, y = random_pair(*batch)
    x.requires_grad_()
    fast, slow = cdd(x, y), slow_cdd(x, y)
    torch.testing.assert_close(fast, slow, atol=1e-5, rtol=1e-5)
    torch.testing.assert_close(
        *(torch.autograd.grad(v, x)[0] for v in (fast, slow)), atol=1e-5, rtol=1e-4
    )


@given(batches)
def test_cdd_ignores_order_within_a_class_and_a_common_scale(batch):
    x, y = random_pair(*batch)
    torch.testing.assert_close(cdd(x.flip(1), y.roll(1, 1)), cdd(x, y))
    torch.testing.assert_close(cdd(80 * x + 3, 80 * y + 3), cdd(x, y), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("distance", [cdd, l2])
def test_leading_dimensions_are_separate_batches(distance):
    x, y = torch.randn(2, 2, 4, 3, 5)
    torch.testing.assert_close(
        distance(x, y), torch.stack([distance(x[0], y[0]), distance(x[1], y[1])])
    )


@pytest.mark.parametrize("distance", [cdd, l2])
def test_identical_features_give_zero_and_finite_gradients(distance):
    x = torch.ones(3, 3, 4, requires_grad=True)
    loss = distance(x, torch.ones(3, 3, 4))
    loss.backward()
    assert loss == 0
    assert x.grad.isfinite().all()
