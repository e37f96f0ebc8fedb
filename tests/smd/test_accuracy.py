"""Long runs in low precision, against the update written out in float64 with the dual kept."""

import math

import pytest
import torch

from smd.potentials import ElasticNet, Entropy, Hypentropy, Lp
from tests.cases import EVERY_KIND, OPTIMAL, descend, distance, inside, name_of, slow

STEPS = 200


def signed_power(x, exponent):
    return x.sign() * x.abs() ** exponent


@pytest.mark.parametrize("p", [1.05, 1.1, 1.37, 1.5, 3, 4.3, 10, 12])
@pytest.mark.parametrize(
    ("scale", "size", "lr", "momentum", "decay"),
    [(0.05, 0.05, 0.05, 0.9, 5e-4), (0.013, 0.013, 1e-3, 0, 0), (None, 0.7, 0.02, 0, 0)],
    ids=["recipe", "small steps", "textbook"],
)
def test_float32_follows_float64(backend, p, scale, size, lr, momentum, decay):
    start, grads = size * torch.randn(2000), 0.02 * size * torch.randn(STEPS, 2000)
    rms = start.double().square().mean().sqrt()
    s, unit = (scale, scale / (p - 1)) if scale else (1, 1)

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


@pytest.mark.parametrize(
    ("p", "dtype", "tolerance"),
    [
        (1.01, torch.float32, 1e-4),
        (20, torch.float32, 1e-4),
        (1.01, torch.float64, 1e-12),
        (50, torch.float64, 1e-12),
    ],
    ids=str,
)
def test_the_ends_of_the_range_of_p(backend, p, dtype, tolerance):
    start = 0.02 * torch.randn(2000).to(dtype)
    rms = start.double().square().mean().sqrt()
    param = backend.param(start)
    optimizer = backend.optimizer([param], lr=0.125, potential=Lp(p), scale=rms.item())
    z = rms / (p - 1) * signed_power(start.double() / rms, p - 1)
    for grad in 0.01 * torch.randn(20, 2000).to(dtype):
        param.grad = grad.to(backend.device)
        optimizer.step()
        z = z - 0.125 * grad.double()
    assert distance(param, rms * signed_power(z * (p - 1) / rms, 1 / (p - 1))) < tolerance


CLOSED_FORMS = {  # the mirror map, its inverse, and its slope at 1
    ElasticNet(0.5): (lambda w: w + w.sign() / 2, lambda z: torch.nn.functional.softshrink(z, 0.5), 1),
    Hypentropy(0.01): (lambda w: (100 * w).asinh(), lambda z: z.sinh() / 100, 1.0001**-0.5),
    Hypentropy(2): (lambda w: (w / 2).asinh(), lambda z: 2 * z.sinh(), 5**-0.5),
    Entropy(): (torch.log, torch.exp, 1),
}


@pytest.mark.parametrize("potential", CLOSED_FORMS, ids=repr)
@pytest.mark.parametrize(
    ("lr", "momentum", "decay"), [(0.05, 0.9, 0.01), (1e-3, 0, 0)], ids=["recipe", "small"]
)
def test_the_other_potentials_follow_float64(backend, potential, lr, momentum, decay):
    mirror, inverse, slope = CLOSED_FORMS[potential]
    start, s = inside(potential, 0.05 * torch.randn(1000)), 0.05
    param, z, buffer = backend.param(start), s / slope * mirror(start.double() / s), 0
    optimizer = backend.optimizer(
        [param], lr=lr, momentum=momentum, weight_decay=decay, potential=potential, scale=s
    )
    for grad in 0.003 * torch.randn(STEPS, 1000):
        param.grad = grad.to(backend.device)
        optimizer.step()
        buffer = momentum * buffer + grad.double() + decay * z
        z = z - lr * buffer
    expected = s * inverse(z * slope / s)
    assert distance(param, expected) < 1e-5
    assert distance(param.cpu() - start, expected - start) < 1e-3


@pytest.mark.parametrize(
    "dtype", [torch.float32, *slow(torch.float16, torch.bfloat16, torch.float64)], ids=str
)
@pytest.mark.parametrize("potential", EVERY_KIND, ids=name_of)
def test_a_zero_update_keeps_every_bit(family, backend, potential, dtype):
    start = inside(potential, (torch.randn(300).sign() * torch.logspace(-6, 0, 300)).to(dtype))
    start[0] = 1 if potential == Entropy() else -0.0
    param = backend.param(start)
    descend(backend.optimizer([param], lr=0.1, potential=potential), [param], 2, size=0)
    descend(backend.optimizer([param], lr=0.0, potential=potential), [param], 2)
    assert torch.equal(param.detach().cpu().view(torch.uint8), start.view(torch.uint8))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_updates_too_small_for_a_16_bit_weight_add_up(backend, dtype):
    param = backend.param(torch.ones(3, dtype=dtype))
    param.grad = torch.ones_like(param)
    optimizer = backend.optimizer([param], lr=2**-12, potential=Lp(3), scale=None)
    for _ in range(STEPS):
        optimizer.step()
    assert optimizer.state[param]["dual"].tolist() == [1 - STEPS / 2**12] * 3
    assert param.tolist() == pytest.approx([math.sqrt(1 - STEPS / 2**12)] * 3, abs=torch.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [torch.bfloat16, *slow(torch.float16)], ids=str)
@pytest.mark.parametrize("potential", EVERY_KIND, ids=name_of)
def test_16_bit_weights_follow_float64_through_tiny_updates_and_a_resume(family, native, potential, dtype):
    start = (1 + 0.1 * torch.rand(50)).to(dtype)
    param, exact = native.param(start), start.double()
    options = {"lr": torch.finfo(dtype).eps / 32, "momentum": 0.5, "potential": potential, "scale": 1.0}
    param.grad, exact.grad = -torch.ones_like(param), -torch.ones_like(exact)
    optimizer, reference = native.optimizer([param], **options), family.optimizer([exact], fused=False, **options)
    for step in range(400):
        optimizer.step()
        reference.step()
        if step % 100 == 50:
            optimizer.load_state_dict(optimizer.state_dict())
    assert {value.dtype for value in optimizer.state[param].values()} == {torch.float32}
    assert (param.cpu() != start).all()
    assert ((param.cpu() - exact).abs() < 0.6 * torch.finfo(dtype).eps).all()


def test_a_weight_that_underflows_leaves_zero_once_its_dual_has_grown(backend):
    param = backend.param(torch.zeros(1))
    param.grad = -torch.ones_like(param)
    optimizer = backend.optimizer([param], lr=1 / 16, potential=Lp(1.01), scale=1.0)
    optimizer.step()
    assert param.item() == 0
    for _ in range(15):
        optimizer.param_groups[0]["lr"] = (100 - 1 / 16) / 15  # z = w^0.01 / 0.01
        optimizer.step()
    assert param.item() == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize("potential", [*EVERY_KIND, Lp(1.37), Lp(10), OPTIMAL], ids=name_of)
def test_a_gradient_that_is_not_finite_shows_in_its_own_weight(backend, potential):
    param = backend.param(inside(potential, torch.tensor([0.5, -1, 2, 0.1])))
    param.grad = param.new_tensor([math.nan, math.inf, -math.inf, 1])
    backend.optimizer([param], potential=potential).step()
    assert param[0].isnan()
    assert param[1:3].tolist() == list(potential.domain)
    assert param[3].isfinite()
