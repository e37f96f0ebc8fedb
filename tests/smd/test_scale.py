"""`scale="auto"`, and what a number as the scale means."""

import math
from functools import partial

import pytest
import torch
from torch.testing import assert_close

from smd import SMD, interpolate
from smd.potentials import ElasticNet, Entropy, Hypentropy, Lp, Potential, Tabulated, Weighted
from tests.cases import OPTIMAL, SKEWED, Exponential, descend, distance, inside, name_of

RECIPE = {"lr": 0.05, "momentum": 0.9}


class Barrier(Potential):
    domain = (-4, 4)

    def value(self, w):
        return -(16 - w * w).log()


class Subclass(Lp):
    pass


def scale(optimizer, param):
    return float(optimizer.state[param]["scale"])


def test_the_first_scale_is_the_root_mean_square(backend):
    start = torch.randn(7, 5, 3, 30, dtype=torch.float64).contiguous(memory_format=torch.channels_last) + 1
    optimizer = backend.optimizer([param := backend.param(start)], potential=Lp(3))
    descend(optimizer, [param], 1)
    assert scale(optimizer, param) == pytest.approx(start.square().mean().sqrt().item(), rel=1e-12)


@pytest.mark.parametrize("potential", [Lp(1.1), Lp(10), ElasticNet()], ids=repr)
def test_a_zero_tensor_takes_its_scale_from_its_first_step_however_late_that_comes(backend, potential):
    optimizer = backend.optimizer([param := backend.param(torch.zeros(3))], lr=0.25, potential=potential)
    descend(optimizer, [param], 20, size=0)
    assert scale(optimizer, param) == 0
    param.grad = param.new_tensor([1, -3, 2])
    optimizer.step()
    assert scale(optimizer, param) == 0.75


@pytest.mark.parametrize("potential", [SKEWED, Weighted(SKEWED, 2), Barrier()], ids=name_of)
def test_a_potential_with_units_of_its_own_keeps_its_first_scale_which_is_one_from_zero(native, potential):
    params = [native.param(torch.zeros(2)), native.param(torch.tensor([0.125, -0.125]))]
    optimizer = native.optimizer(params, lr=0.1, potential=potential)
    descend(optimizer, params, 20, size=1)
    assert [scale(optimizer, param) for param in params] == [1, 0.125]


def by_the_manual(potential, growth, w, grads, lr, momentum):
    """Yield the scale and the weights after each step, in float64 and with no decay."""
    target = floor = s = 0
    z, buffer, persistence = 0 * w, 0 * w, 1 / (1 - momentum)
    for number, grad in enumerate(grads):
        buffer = momentum * buffer + grad
        rms = w.square().mean().sqrt().item()
        step = lr * buffer.abs().max().item()
        slope = (grad * w).mean().item()
        if number < (16 if growth else 1):
            seen = step, slope  # later steps go by the one before
        if not number:
            target = rms or step
        extremes = w.abs().max() / 24, seen[0], min(w.abs().max(), 3 * seen[0])
        floor = max(floor, (rms if number else target) / 2, growth * max(extremes))
        fall = lr * persistence * seen[1] / rms / 2 if number and rms else 0
        target = max(floor, min(target - fall, max(target, rms)))
        periods = number - (16 if growth else 1)
        old, s = (
            s,
            target if type(potential) is Lp or periods <= 0 or periods % 32 == 0 or s < 0.8 * floor else s,
        )
        unit = s / potential.unit_curvature()
        z = torch.where(w == 0, z * s / (old or 1), unit * potential.mirror(w / s)) - lr * buffer
        w, seen = s * potential.inverse(z / unit), (step, slope)
        yield float(s), w


GROWTHS = {Lp(1.1): 0.9, Lp(1.5): 0.5, Lp(3): 0, ElasticNet(0.5): 0, Entropy(): 1}
GROWTHS[Hypentropy(1e-6)] = 1


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(torch.float32, 1e-4), pytest.param(torch.float64, 1e-10, marks=pytest.mark.slow)],
    ids=str,
)
@pytest.mark.parametrize("size", [0.01, 0], ids=["small", "zero"])
@pytest.mark.parametrize("potential", GROWTHS, ids=repr)
def test_the_scale_and_the_weights_follow_the_rule(backend, potential, size, dtype, tolerance):
    size = size or 1e-3 * (potential == Entropy())
    start = inside(potential, size * torch.randn(1100, dtype=torch.float64))
    # The gradients agree at first, so that the tensor grows, and then turn round, so that the scale falls.
    drift = torch.tensor([1.0] * 30 + [-1.0] * 22)[:, None] * torch.randn(1100)
    grads = (0.02 * (drift + torch.randn(52, 1100))).double()
    param = backend.param(start.to(dtype))
    optimizer = backend.optimizer([param], potential=potential, **RECIPE)
    expected = by_the_manual(potential, GROWTHS[potential], start, grads, **RECIPE)
    for grad, (s, weights) in zip(grads, expected, strict=True):
        param.grad = grad.to(param)
        optimizer.step()
        assert scale(optimizer, param) == pytest.approx(s, rel=tolerance)
        assert (param.cpu() - weights).norm() <= tolerance * weights.norm()


@pytest.mark.parametrize("potential", [Lp(1.1), Lp(3), ElasticNet(0.5), Hypentropy(0.1)], ids=repr)
@pytest.mark.slow
def test_16_bit_weights_keep_their_small_updates_while_the_scale_moves(native, potential):
    start = torch.randn(500).bfloat16()
    param, exact = native.param(start), start.double()
    param.grad, exact.grad = -param.detach().clone(), -exact.clone()
    optimizers = [
        make([x], lr=1e-3, potential=potential) for make, x in ((native.optimizer, param), (SMD, exact))
    ]
    for optimizer in 300 * optimizers:
        optimizer.step()
    assert scale(optimizers[0], param) > 1.1 * start.float().square().mean().sqrt()
    assert distance(param, exact) < 2**-8


@pytest.mark.parametrize("potential", [Lp(1.1), Lp(10), ElasticNet(0.5), OPTIMAL], ids=name_of)
def test_an_optimizer_for_each_tensor_gives_the_same_bits(family, native, potential):
    def run(split):
        torch.manual_seed(0)
        params = [native.param(size * torch.randn(5000)) for size in (1, 0, 1e-6, 0.02)]
        optimizers = [native.optimizer(part, potential=potential, **RECIPE) for part in split(params)]
        for _ in range(30):
            for param in params:
                param.grad = 0.1 * torch.randn(5000).to(native.device)
            for optimizer in optimizers:
                optimizer.step()
        return params

    assert_close(run(lambda params: [[x] for x in params]), run(lambda params: [params]), rtol=0, atol=0)


def from_zero_and_not(potential, steps=5):
    params = [torch.zeros(50, dtype=torch.float64), torch.linspace(0.01, 0.2, 50, dtype=torch.float64)]
    descend(SMD(params, potential=potential, fused=False, **RECIPE), params, steps, size=1)
    return params


@pytest.mark.parametrize("p", [1.1, 1.3, 1.32, 2, 4, 10])
def test_the_result_is_continuous_in_p(p):
    for near in (p - 1e-8, p + 1e-8):
        for one, other in zip(from_zero_and_not(Lp(p)), from_zero_and_not(Lp(near)), strict=True):
            assert distance(one, other) < 1e-5


class OnlyValue(Potential):
    def value(self, w):
        return w.abs() ** 1.1 / 1.1


@pytest.mark.parametrize(
    "twin", [Weighted(Lp(1.1), 1), Weighted(Lp(1.1), 3), Subclass(1.1), OnlyValue()], ids=name_of
)
def test_the_same_potential_in_another_class_trains_the_same(twin):
    assert_close(from_zero_and_not(twin), from_zero_and_not(Lp(1.1)), rtol=1e-7, atol=1e-14)


def test_a_subclass_with_other_maps_takes_none_of_its_parents_shortcuts():
    class Stiffer(Lp):
        def value(self, w):
            return super().value(w) + w**4 / 4

        mirror, inverse = Potential.mirror, Potential.inverse

    param = torch.tensor([1.0], dtype=torch.float64)
    param.grad = torch.tensor([-8.0], dtype=torch.float64)
    SMD([param], lr=1, potential=Stiffer(2), scale=None).step()
    assert param.item() == pytest.approx(2)  # w + w³ goes from 2 to 10


SCHEDULES = {"constant": lambda step: 1, "a sudden rise": lambda step: 1e-6 if step < 40 else 1}


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize(
    ("potential", "lr"),
    [(Lp(1.05), 0.03), (Lp(1.1), 0.03), (Lp(1.5), 0.05), (Lp(3), 0.02), (OPTIMAL, 0.03)],
    ids=name_of,
)
def test_a_linear_model_from_zero_ends_at_the_interpolator(potential, lr, schedule):
    x, y = torch.randn(6, 15, dtype=torch.float64) / 15**0.5, torch.randn(6, dtype=torch.float64)
    w = torch.zeros(15, dtype=torch.float64)
    optimizer = SMD([w], momentum=0.9, potential=potential)
    for step in range(30_000):
        optimizer.param_groups[0]["lr"] = lr * SCHEDULES[schedule](step)
        errors = x @ w - y
        if errors.norm() < 1e-9:
            break
        w.grad = x.T @ errors
        optimizer.step()
    assert distance(w, interpolate(x, y, potential).weights) < 1e-5


@pytest.mark.parametrize("p", [1.01, 1.1, 1.5, 4, 10])
def test_from_zero_on_single_samples_the_dual_stays_in_the_span_of_the_data(native, p):
    """That is what makes the limit the interpolator, which the ends of the range take too long to reach."""
    x, y = torch.randn(6, 15, dtype=torch.float64) / 15**0.5, torch.randn(6, dtype=torch.float64)
    y[0] = 1e-5  # so that the second step is far larger than the first
    w = native.param(torch.zeros(15, dtype=torch.float64))
    optimizer = native.optimizer([w], lr=0.02, momentum=0.9, potential=Lp(p))
    for row in list(range(6)) * 100:
        w.grad = (x[row] * (x[row] @ w.detach().cpu() - y[row])).to(native.device)
        optimizer.step()
    dual = optimizer.state[w].get("dual", Lp(p).mirror(w.detach())).cpu()
    assert (x @ w.detach().cpu() - y).norm() < 0.9 * y.norm()
    assert distance(torch.linalg.pinv(x) @ x @ dual, dual) < 1e-9


@pytest.mark.parametrize("potential", [Lp(1.01), Lp(1.1), Lp(1.5), Hypentropy(0.1), Entropy()], ids=repr)
def test_a_sudden_huge_gradient_throws_a_weight_little_further_than_under_sgd(backend, potential):
    param = backend.param(inside(potential, 0.02 * torch.randn(100)))
    optimizer = backend.optimizer([param], lr=0.1, potential=potential)
    descend(optimizer, [param], 20, size=1e-3)
    param.grad[0] = -1000
    optimizer.step()
    furthest = 100.2 + 72 * scale(optimizer, param) / potential.step_growth()
    descend(optimizer, [param], 3, size=1e-3)
    assert 100 <= param[0] == param.abs().max() < furthest < 104


def test_decay_on_the_huge_dual_of_an_outlier_does_not_raise_the_scale():
    param = torch.cat([0.02 * torch.randn(9999), torch.ones(1)])
    optimizer = SMD([param], potential=Lp(10), weight_decay=0.01, **RECIPE)
    descend(optimizer, [param], 30, size=1e-3)
    assert scale(optimizer, param) < 0.03


@pytest.mark.parametrize("as_rate", [float, torch.tensor], ids=["number", "tensor"])
@pytest.mark.parametrize("leftover", [math.nan, 1e6, 0], ids=str)
@pytest.mark.parametrize("potential", [Lp(1.1), Lp(3), SKEWED, Entropy()], ids=name_of)
def test_a_step_at_rate_0_makes_the_state_but_fixes_no_scale_and_checks_no_weight(
    native, potential, leftover, as_rate
):
    def run(early_step):
        param, start = native.param(torch.full([50], float(leftover))), torch.linspace(0.01, 0.2, 50)
        optimizer = native.optimizer([param], lr=as_rate(0.0), momentum=0.9, potential=potential)
        if early_step:
            descend(optimizer, [param], 2, size=0)
            assert optimizer.state[param]["momentum_buffer"].shape == (50,)
            assert scale(optimizer, param) == 0
        param.data.copy_(start)
        optimizer.param_groups[0]["lr"] = 0.05
        descend(optimizer, [param], 20)
        return param

    assert torch.equal(run(True), run(False))


@pytest.mark.parametrize("potential", [Entropy(), Lp(20)], ids=repr)
def test_a_step_at_rate_0_keeps_weights_that_have_no_dual(backend, potential):
    param = backend.param(torch.tensor([-1e3, 1.0]))
    descend(backend.optimizer([param], lr=0, weight_decay=0.1, potential=potential, scale=1.0), [param], 2)
    assert param.tolist() == [-1e3, 1]


def test_a_step_at_rate_0_updates_the_momentum_and_the_next_checks_the_weights(backend):
    param = backend.param(torch.tensor([math.nan, 1.0]))
    param.grad = torch.ones_like(param)
    optimizer = backend.optimizer([param], lr=0, momentum=0.5, potential=Lp(3))
    optimizer.step()
    optimizer.step()
    assert optimizer.state[param]["momentum_buffer"].tolist() == [1.5, 1.5]
    optimizer.param_groups[0]["lr"] = 0.1
    with pytest.raises(ValueError, match="holds NaN"):
        optimizer.step()


def test_a_scale_that_is_put_into_the_state_is_taken_up(native):
    for as_scale in (float, partial(torch.tensor, device=native.device)):
        optimizer = native.optimizer([param := native.param(torch.randn(50))], potential=SKEWED)
        descend(optimizer, [param], 2)
        optimizer.state[param]["scale"] = as_scale(4.0)
        descend(optimizer, [param], 2)
        assert scale(optimizer, param) == 4


@pytest.mark.parametrize(
    "potential", [Lp(1.1), Lp(3), Lp(10), Exponential(2.0)], ids=lambda x: type(x).__name__
)
def test_a_weight_the_size_of_the_scale_takes_sgds_step(potential):
    param = torch.tensor([0.02, -0.02], dtype=torch.float64)
    param.grad = torch.ones_like(param)
    SMD([param], lr=1e-9, potential=potential, fused=False).step()
    assert (param.new_tensor([0.02, -0.02]) - param).tolist() == pytest.approx([1e-9, 1e-9], rel=1e-5)


class FlatAtOne(Potential):
    def value(self, w):
        return (w - 1) ** 4 / 4


class KinkedAtOne(Potential):
    def value(self, w):
        return 2 * w**2 + (w - 1).abs()


def test_a_potential_that_is_straight_or_kinked_at_one_is_scaled_by_its_secant():
    assert KinkedAtOne().unit_curvature() == 9 / 8
    assert FlatAtOne().unit_curvature() == 8 / 8
    assert Tabulated([-2, -0.5, 0.5, 2], [-1.03, -1, 1, 1.03]).unit_curvature() == pytest.approx(2.02 / 8)
    assert Tabulated([-2, -0.5, 0.5, 2], [-7, -1, 1, 7]).unit_curvature() == pytest.approx(4)
