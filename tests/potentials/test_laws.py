"""The laws that every potential obeys."""

import math

import pytest
import torch
from torch.testing import assert_close

from smd.potentials import ElasticNet, Hypentropy, Lp, Rescaled, Weighted, check_potential
from tests.cases import CROWDED, OPTIMAL, SKEWED, Exponential, ValueOnly, name_of

STRICT = [*map(Lp, (1.05, 1.1, 1.5, 2, 3, 10)), SKEWED, CROWDED, OPTIMAL, ValueOnly(), Exponential()]
STRICT += [Hypentropy(0.1), Hypentropy(3), Weighted(Lp(3), 2.5), Rescaled(Hypentropy(0.1), 2.5)]
KINKED = [ElasticNet(0.5)]
W = torch.linspace(-3.1, 3.3, 200, dtype=torch.float64)


@pytest.fixture(params=STRICT + KINKED, ids=name_of)
def potential(request):
    return request.param


def test_mirror_is_increasing(potential):
    assert (potential.mirror(W).diff() > 0).all()


def test_mirror_is_the_derivative_of_value(potential):
    step = 1e-6
    slope = (potential.value(W + step) - potential.value(W - step)) / (2 * step)
    assert_close(potential.mirror(W), slope, rtol=1e-6, atol=1e-6)


def test_value_has_no_jumps(potential):
    fine = torch.linspace(-3.1, 3.3, 200_001, dtype=torch.float64)
    area = torch.cumulative_trapezoid(potential.mirror(fine), fine)
    assert_close(potential.value(fine[1:]) - potential.value(fine[:1]), area, rtol=1e-5, atol=1e-4)


def test_inverse_undoes_mirror(potential):
    assert_close(potential.inverse(potential.mirror(W)), W, rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("t", [1e-3, 0.7, 4.0, torch.linspace(0.1, 2, 200, dtype=torch.float64)])
@pytest.mark.parametrize("potential", STRICT, ids=name_of)
def test_prox_meets_its_optimality_condition(potential, t):
    w = potential.prox(W, t)
    assert_close(w + t * potential.mirror(w), W, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("potential", [*STRICT, *KINKED, Lp(1), Lp(math.inf)], ids=name_of)
def test_prox_beats_every_point_of_a_grid(potential):
    def cost(w):
        return potential.value(w) + (w - W) ** 2 / (2 * 0.7)

    grid = torch.linspace(-4, 4, 801, dtype=torch.float64)[:, None]
    assert (cost(potential.prox(W, 0.7)) <= cost(grid).amin(dim=0) + 1e-12).all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
def test_maps_keep_shape_and_dtype(potential, dtype, shape):
    w = torch.rand(shape).to(dtype)
    for result in (potential.value(w), potential.mirror(w), potential.inverse(w), potential.prox(w, 0.5)):
        assert (result.shape, result.dtype) == (w.shape, dtype)


def test_whole_numbers_are_not_rounded(potential):
    whole = torch.tensor([-1, 2])
    assert_close(potential.inverse(whole).float(), potential.inverse(whole.float()))
    assert_close(potential.prox(whole, 0.5), potential.prox(whole.float(), 0.5))


def test_nan_stays_nan(potential):
    nan = torch.tensor([math.nan, -math.nan])
    for result in (
        potential.value(nan),
        potential.mirror(nan),
        potential.inverse(nan),
        potential.prox(nan, 1.0),
    ):
        assert result.isnan().all()


def test_the_checker_finds_nothing(potential):
    check_potential(potential)


def test_the_divergence_is_the_area_between_the_mirror_map_and_its_start(potential):
    path = torch.linspace(-0.7, 1.3, 400_001, dtype=torch.float64)
    area = torch.trapezoid(potential.mirror(path) - potential.mirror(path[:1]), path)
    assert_close(potential.divergence(path[-1], path[0]), area, rtol=1e-5, atol=0)


def test_maps_work_in_inference_mode(potential):
    expected = potential.inverse(W)
    with torch.inference_mode():
        assert torch.equal(potential.inverse(W.clone()), expected)
