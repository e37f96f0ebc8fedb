"""What each potential does to the weights that SMD finds."""

import math

import numpy as np
import pytest
import torch
from scipy.optimize import linprog
from torch.testing import assert_close

from smd import SMD
from smd.potentials import ElasticNet, Entropy, Hypentropy, Lp, Potential, Tabulated, Weighted
from smd.theory import Problem, SparseGaussian, predict
from tests.cases import SKEWED, Powers, descend, distance


def interpolate(backend, x, y, potential, steps, **options):
    x, y = x.to(backend.device), y.to(backend.device)
    w = x.new_zeros(x.shape[1])
    optimizer = backend.optimizer([w], momentum=0.9, potential=potential, **options)
    for _ in range(steps):
        w.grad = x.T @ (x @ w - y)
        optimizer.step()
    return w.cpu()


def test_elastic_net_finds_the_least_l1_solution_with_exact_zeros(native):
    x, truth = torch.randn(20, 50, dtype=torch.float64) / 50**0.5, torch.zeros(50, dtype=torch.float64)
    truth[[3, 17, 30]] = truth.new_tensor([1, -0.7, 0.5])
    parts = linprog(np.ones(100), A_eq=np.hstack([x, -x]), b_eq=(x @ truth).numpy()).x
    expected = torch.from_numpy(parts[:50] - parts[50:])
    w = interpolate(native, x, x @ truth, ElasticNet(10), 1500, lr=0.5)
    assert distance(w, expected) < 1e-8
    assert (w == 0).sum() >= 40


def test_weighting_by_coordinate_finds_the_least_weighted_norm(native):
    x, y = torch.randn(10, 30, dtype=torch.float64) / 30**0.5, torch.randn(10, dtype=torch.float64)
    factors = torch.linspace(1, 9, 30, dtype=torch.float64)
    expected = (x / factors).T @ torch.linalg.solve((x / factors) @ x.T, y)
    assert distance(interpolate(native, x, y, Weighted(Lp(2), factors), 600, lr=0.2), expected) < 1e-10


def test_entropy_is_exponentiated_gradient(backend):
    start, grad = torch.rand(50) + 0.01, torch.randn(50)
    param = backend.param(start)
    param.grad = grad.to(backend.device)
    backend.optimizer([param], lr=0.5, potential=Entropy(), scale=None).step()
    assert_close(param.detach().cpu(), start * (-0.5 * grad).exp())


@pytest.mark.parametrize("bad", [-0.5, 0.0])
@pytest.mark.parametrize("potential", [Entropy(), Weighted(Entropy(), [1, 2])], ids=repr)
def test_entropy_refuses_to_start_outside_its_domain(backend, potential, bad):
    params = [backend.param(torch.ones(2)), backend.param(torch.tensor([1, bad]))]
    optimizer = backend.optimizer(zip(("good", "bad"), params, strict=True), potential=potential)
    with pytest.raises(ValueError, match=f"strictly between 0 and inf.*'bad'.* from {bad:g} to 1"):
        descend(optimizer, params, 1)
    assert [param.tolist() for param in params] == [[1, 1], [1, bad]]


def test_under_entropy_a_pruned_weight_stays_zero_and_one_that_underflowed_comes_back(backend):
    param = backend.param(torch.ones(2))
    param.grad = param.new_tensor([0, 200])
    options = {"lr": 1, "momentum": 1e-9, "weight_decay": 1e-9, "scale": 1.0}
    optimizer = backend.optimizer([param], potential=Entropy(), **options)
    optimizer.step()
    param.data[0] = 0
    param.grad.zero_()
    optimizer.step()
    assert param.tolist() == [0, 0]

    resumed = backend.optimizer([param])
    resumed.load_state_dict(optimizer.state_dict())
    param.grad.fill_(-200)
    resumed.step()
    assert param.tolist() == [0, pytest.approx(1, rel=1e-4)]
    assert resumed.state[param]["momentum_buffer"].isfinite().all()


@pytest.mark.parametrize("inner", [Lp(2), Lp(1.5), Lp(10), SKEWED], ids=repr)
def test_scaling_keeps_the_ratios_between_coordinates(backend, inner):
    def step(potential):
        param = backend.param(torch.full([3], 0.02, dtype=torch.float64))
        param.grad = torch.ones_like(param)
        backend.optimizer([param], lr=1e-9, potential=potential, scale=0.02).step()
        return 0.02 - param.detach().cpu()

    factors = torch.tensor([1, 2, 9], dtype=torch.float64)
    assert_close(step(Weighted(inner, factors)), step(inner) * 4 / factors, rtol=1e-5, atol=0)


MAKERS = [ElasticNet, Hypentropy, lambda c: Weighted(SKEWED, c), lambda c: Powers(1 + c)]


@pytest.mark.parametrize("make", MAKERS, ids=["ElasticNet", "Hypentropy", "Weighted", "own"])
@pytest.mark.parametrize("shape", [(3, 1, 1), (2, 3, 4, 5)], ids=["broadcast", "whole"])
def test_each_coordinate_trains_as_with_its_own_potential(backend, make, shape):
    sizes = torch.tensor([0.1, 0.5, 2.0], dtype=torch.float64)
    potential = make(sizes.view(3, 1, 1).expand(shape).contiguous().to(backend.device))
    start, grad = torch.randn(2, 2, 3, 4, 5)
    options = {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.01, "scale": None}

    param = backend.param(start.contiguous(memory_format=torch.channels_last))
    param.grad = grad.to(backend.device)
    channels = list(start.double().unbind(1))
    for channel, own in zip(channels, grad.double().unbind(1), strict=True):
        channel.grad = own
    groups = [
        {"params": [x], "potential": make(size)} for x, size in zip(channels, sizes.tolist(), strict=True)
    ]
    for optimizer in 3 * [
        backend.optimizer([param], potential=potential, **options),
        SMD(groups, fused=False, **options),
    ]:
        optimizer.step()
    assert distance(param, torch.stack(channels, dim=1)) < 1e-5


class ElasticValue(Potential):
    def value(self, w):
        return w.abs() / 2 + w**2 / 2


class HypentropyValue(Potential):
    def value(self, w):
        return w * (2 * w).asinh() - (w**2 + 0.25).sqrt()


class EntropyValue(Potential):
    domain = (0, math.inf)

    def value(self, w):
        return w * w.log() - w


@pytest.mark.parametrize(
    ("own", "known"),
    [(ElasticValue(), ElasticNet(0.5)), (HypentropyValue(), Hypentropy(0.5)), (EntropyValue(), Entropy())],
    ids=lambda x: type(x).__name__,
)
def test_a_potential_with_only_a_value_trains_and_is_predicted_as_its_closed_form(native, own, known):
    params = [native.param(torch.linspace(0.01, 1, 40)) for _ in range(2)]
    for param, potential in zip(params, (own, known), strict=True):
        descend(SMD([param], lr=0.3, momentum=0.9, weight_decay=0.01, potential=potential), [param], 6)
    assert_close(params[0], params[1])
    assert torch.equal(params[0] == 0, params[1] == 0)
    if known != Entropy() and native.fused and native.device == "cpu":
        problem = Problem(0.4, 0.3, SparseGaussian(0.3))
        assert predict(problem, own).risk == pytest.approx(predict(problem, known).risk, rel=1e-8)


class LateKink(Potential):
    """Its dual jumps from 2.3 to 2.35 at a weight of 2.3."""

    def value(self, w):
        return w**2 / 2 + (w - 2.3).relu() / 20

    def mirror(self, w):
        return w + (w > 2.3) / 20

    def inverse(self, z):
        return z - (z - 2.3).clamp(0, 0.05)


def test_small_steps_carry_a_weight_over_a_narrow_kink_far_from_zero(backend):
    param = backend.param(torch.tensor([2.25]))
    param.grad = -torch.ones_like(param)
    optimizer = backend.optimizer([param], lr=0.01, potential=LateKink(), scale=None)
    for _ in range(20):
        optimizer.step()
    assert param.item() == pytest.approx(2.4)


def test_predict_refuses_a_potential_that_varies_by_coordinate():
    with pytest.raises(ValueError, match="varies by coordinate"):
        predict(Problem(0.4, 0.3, SparseGaussian(0.3)), ElasticNet([1, 2]))


def test_a_table_of_a_potential_with_only_a_value_trains_as_it_does(kernel):
    knots, own = torch.linspace(-8, 8, 2001, dtype=torch.float64), HypentropyValue()
    params = [kernel.param(torch.linspace(-1, 1, 40)) for _ in range(2)]
    descend(SMD(params[:1], lr=0.3, potential=own), params[:1], 4)
    descend(
        kernel.optimizer(params[1:], lr=0.3, potential=Tabulated(knots, own.mirror(knots))), params[1:], 4
    )
    assert distance(*params) < 1e-3
