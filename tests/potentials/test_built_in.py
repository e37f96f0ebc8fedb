"""ElasticNet, Hypentropy, Entropy and Weighted against their formulas."""

import math

import numpy as np
import pytest
import torch
from scipy.special import kl_div, wrightomega
from torch.testing import assert_close

from smd.potentials import ElasticNet, Entropy, Hypentropy, Lp, Potential, Weighted

W = torch.linspace(-3, 3, 61, dtype=torch.float64)


def test_values():
    assert_close(ElasticNet(0.3).value(W), 0.3 * W.abs() + W**2 / 2)
    assert_close(Hypentropy(0.3).value(W), W * (W / 0.3).asinh() - (W**2 + 0.09).sqrt() + 0.3)
    assert Hypentropy(1e3).value(torch.tensor(1e-3)).item() == pytest.approx(1e-6 / 2e3)
    assert Entropy().value(torch.tensor([-1, 0, 1, math.e])).tolist() == pytest.approx([math.inf, 1, 0, 1])


def test_entropys_divergence_is_kullback_and_leiblers():
    w, reference = torch.cartesian_prod(*2 * [torch.tensor([0, 0.1, 1, 4], dtype=torch.float64)]).T
    assert_close(Entropy().divergence(w, reference), torch.from_numpy(kl_div(w.numpy(), reference.numpy())))


def test_entropys_prox_is_wrights_omega():
    assert_close(Entropy().prox(W, 0.5), torch.from_numpy(0.5 * wrightomega(2 * W.numpy() + math.log(2))))


class Stiffness(Potential):
    """Only a value, with a parameter that may be a tensor."""

    def __init__(self, k):
        self.k = k

    def value(self, w):
        return self.k * w**4 + w**2


@pytest.mark.parametrize("make", [ElasticNet, Hypentropy, lambda c: Weighted(Lp(3), c), Stiffness])
@pytest.mark.parametrize("w", [W[:, None].repeat(1, 3), W[:, None]], ids=["whole", "broadcast"])
def test_each_coordinate_has_the_potential_of_its_own_parameter(make, w):
    parameters = torch.tensor([0.2, 1, 3], dtype=torch.float64)
    for name, extra in {"value": (), "mirror": (), "inverse": (), "prox": (0.7,)}.items():
        columns = [getattr(make(c), name)(W, *extra) for c in parameters.tolist()]
        assert_close(getattr(make(parameters), name)(w, *extra), torch.stack(columns, dim=1))
    each = [make(c).unit_curvature() for c in parameters.tolist()]
    assert make(parameters).unit_curvature() == pytest.approx(np.mean(each))


def test_a_potential_keeps_its_own_copy_of_a_tensor():
    given = torch.ones(2)
    potential = ElasticNet(given)
    given.zero_()
    assert potential.mirror(torch.ones(2)).tolist() == [2, 2]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ElasticNet(-1), "l1 must be finite and not negative, got -1"),
        (lambda: ElasticNet("1"), "l1 must be a number"),
        (lambda: Hypentropy(0), "beta must be finite and positive, got 0"),
        (lambda: Hypentropy([1, math.nan]), "beta must be finite and positive, got nan"),
        (lambda: Weighted(Lp(2), torch.tensor([1, 0])), "factors must be finite and positive"),
        (lambda: Weighted(torch.ones(2), Lp(2)), "must be a Potential"),
        (lambda: Lp(torch.tensor([2, 3])), "Lp takes one p"),
    ],
)
def test_bad_parameters_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
