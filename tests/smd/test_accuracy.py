"""Long runs in low precision, against the update written out in float64 with the dual kept."""

import math

import pytest
import torch

from smd.potentials import Lp
from tests.cases import OPTIMAL, SKEWED, descend, distance

STEPS = 200


def signed_power(x, exponent):
    return x.sign() * x.abs() ** exponent


@pytest.mark.parametrize("p", [1.05, 1.1, 1.37, 1.5, 3, 4.3, 10, 12])
@pytest.mark.parametrize(
    ("scale", "size", "lr", "momentum", "decay"),
    [("auto", 0.05, 0.05, 0.9, 5e-4), ("auto", 0.013, 1e-3, 0, 0), (None, 0.7, 0.02, 0, 0)],
    ids=["recipe", "small steps", "textbook"],
)
def test_float32_follows_float64(backend, p, scale, size, lr, momentum, decay):
    start, grads = size * torch.randn(2000), 0.02 * size * torch.randn(STEPS, 2000)
    rms = start.double().square().mean().sqrt()
    s, unit = (rms, rms / (p - 1)) if scale else (1, 1)

    def dual(w):
        return unit * signed_power(w.detach().cpu().double() / s, p - 1)

    param, z, buffer = backend.param(start), dual(start), 0
    optimizer = backend.optimizer(
        [param], lr=lr, momentum=momentum, weight_decay=decay, potential=Lp(p), scale=scale
    )
    for grad in grads:
        param.grad = grad.to(backend.device)
        optimizer.step()
        buffer = momentum * buffer + grad.double() + decay * z
        z = z - lr * buffer

    if p <= 2:
        assert distance(param, s * signed_power(z / unit, 1 / (p - 1))) < 1e-4
    else:
        small = start.abs() < rms
        assert distance(dual(param), z) < 1e-4
        assert distance((dual(param) - dual(start))[small], (z - dual(start))[small]) < 1e-3


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("potential", [Lp(1.05), Lp(20), SKEWED], ids=repr)
def test_a_zero_update_keeps_every_bit(backend, potential, dtype):
    start = (torch.randn(300) * torch.logspace(-6, 0, 300)).to(dtype)
    param = backend.param(start)
    descend(backend.optimizer([param], lr=0.1, potential=potential), [param], 2, size=0)
    descend(backend.optimizer([param], lr=0.0, potential=potential), [param], 2)
    assert torch.equal(param.detach().cpu(), start)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_updates_too_small_for_a_16_bit_weight_add_up(backend, dtype):
    param = backend.param(torch.ones(3, dtype=dtype))
    param.grad = torch.ones_like(param)
    optimizer = backend.optimizer([param], lr=2**-12, potential=Lp(3), scale=None)
    for _ in range(STEPS):
        optimizer.step()
    assert optimizer.state[param]["dual"].tolist() == [1 - STEPS / 2**12] * 3
    assert param.tolist() == pytest.approx([math.sqrt(1 - STEPS / 2**12)] * 3, abs=torch.finfo(dtype).eps)


def test_a_weight_that_underflows_leaves_zero_once_its_dual_has_grown(backend):
    param = backend.param(torch.zeros(1))
    param.grad = -torch.ones_like(param)
    optimizer = backend.optimizer([param], lr=1 / 16, potential=Lp(1.01))
    optimizer.step()
    assert param.item() == 0
    for _ in range(15):
        optimizer.param_groups[0]["lr"] = (100 - 1 / 16) / 15  # z = w^0.01 / 0.01
        optimizer.step()
    assert param.item() == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize("potential", [Lp(1.05), Lp(1.37), Lp(3), Lp(10), OPTIMAL], ids=repr)
def test_a_gradient_that_is_not_finite_shows_in_its_own_weight(backend, potential):
    param = backend.param(torch.tensor([0.5, -1, 2, 0.1]))
    param.grad = param.new_tensor([math.nan, math.inf, -math.inf, 1])
    backend.optimizer([param], potential=potential).step()
    assert param[0].isnan()
    assert param[1:3].tolist() == [-math.inf, math.inf]
    assert param[3].isfinite()
