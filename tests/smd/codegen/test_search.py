"""A potential with only a `value` is fused, and steps as its closed forms do in float64."""

import math

import pytest
import torch
from torch.nn import functional

from smd import SMD
from smd.potentials import ElasticNet, Entropy, Hypentropy, Lp, Potential, Weighted
from tests.cases import Exponential, ValueOnly, descend, distance, inside, name_of


class Derived(Potential):
    def __init__(self, value, domain=Potential.domain):
        self._value, self.domain = value, domain

    def value(self, w):
        return self._value(w)


def trained(make, start, potential, steps=20, size=0.1, **options):
    param = start.clone()
    descend(make([param], lr=0.1, potential=potential, **options), [param], steps, size)
    return param


def plain(params, **options):
    return SMD(params, fused=False, **options)


@pytest.mark.parametrize("known", [Lp(3.3), ElasticNet(0.5), Entropy(), Exponential()], ids=name_of)
def test_it_steps_as_the_closed_forms_do(kernel, known):
    start = inside(known, torch.randn(300)).to(kernel.device)
    found = trained(kernel.optimizer, start, Derived(known.value, known.domain), 5, momentum=0.9, scale=0.8)
    expected = trained(plain, start.double(), known, 5, momentum=0.9, scale=0.8)
    assert distance(found, expected) < 1e-5
    assert (found == 0).equal(expected == 0)


@pytest.mark.parametrize(
    ("potential", "dtype", "tolerance"),
    [
        (Weighted(ValueOnly(), torch.linspace(1, 3, 300)), torch.float32, 1e-5),
        (Derived(lambda w: w * w + functional.huber_loss(w, 0 * w, reduction="none")), torch.float64, 1e-13),
        (Derived(lambda w: w * w + w.tanh() / 2 + w.relu() ** 3 + w.logaddexp(-w)), torch.float32, 1e-5),
        (Derived(lambda w: w**2 / 2 + w**4 / 4), torch.bfloat16, 2**-8),
    ],
)
def test_it_steps_as_the_plain_path_does_in_float64(potential, dtype, tolerance):
    start = torch.randn(300).to(dtype)
    found = trained(lambda params, **options: SMD(params, fused=True, **options), start, potential, 5)
    assert distance(found, trained(plain, start.double(), potential, 5)) < tolerance


def test_a_formula_that_overflows_far_out(native):
    # In float32, w⁴ overflows from 4e9 on, and the slope falls from there to 0.
    steep = Derived(lambda w: (1 + w**4).sqrt())
    param = native.param(torch.zeros(3))
    param.grad = torch.tensor([-2e3, 2e8, 0], device=native.device)
    native.optimizer([param], lr=1, potential=steep, scale=None).step()
    assert param.tolist() == pytest.approx([1e3, -1e8, 0], rel=1e-6)


def test_a_dual_whose_weight_would_overflow_gives_infinity(native):
    param = native.param(torch.zeros(3))
    param.grad = torch.tensor([-2e3, 2e8, 0], device=native.device)
    native.optimizer([param], lr=1, potential=Derived(Hypentropy().value), scale=None).step()
    assert param.tolist() == [math.inf, -math.inf, 0]


def test_many_small_steps_do_not_drift():
    start, options = torch.randn(2000), {"steps": 2000, "size": 1e-3}
    found = trained(SMD, start, Derived(Lp(3).value), fused=True, **options)
    expected = trained(plain, start.double(), Lp(3), **options)
    assert abs((found.abs() / expected.abs()).median() - 1) < 5e-6  # half a bit a step would be 8e-5


@pytest.mark.parametrize("size", [1e-4, 0.05, 0.3, 1, 1e4])
def test_from_any_distance_the_weight_is_within_rounding_of_its_dual(native, size):
    quartic, start = Derived(lambda w: w**2 / 2 + w**4 / 4), torch.randn(3000)
    param, grad = native.param(start), size * torch.randn(3000)
    param.grad = grad.to(native.device)
    native.optimizer([param], lr=1, potential=quartic, scale=None).step()
    before, after = (w + w**3 for w in (start.double(), param.detach().cpu().double()))
    assert ((after - before + grad).abs() < 2**-21 * (before.abs() + grad.abs())).all()
