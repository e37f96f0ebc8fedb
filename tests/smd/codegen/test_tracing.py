"""What a user's closed forms may do and still be fused."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from smd.potentials import Potential

SLOPES = torch.linspace(1, 2, 200)

# A kernel takes a step of -1 on a zero dual, so it computes `inverse` of minus the gradient.
EXPRESSIONS = {
    "hyperbolic": lambda x: x.sinh() + x.cosh() + x.tanh() + x.asinh() + (x / 4).atanh() + (x + 5).acosh(),
    "logistic": lambda x: x.sigmoid() + functional.softplus(x, 2) + (x / 8 + 0.5).logit() + (x + 4).log10(),
    "near zero": lambda x: x.expm1() + x.abs().log1p() + 2**x + x.square() + (x + 4).rsqrt(),
    "pieces": lambda x: (
        x.relu() + functional.softshrink(x) + functional.hardtanh(x) + functional.leaky_relu(x)
    ),
    "extremes": lambda x: x.maximum(torch.tensor(0.3)) + x.minimum(x * x) + x.hypot(torch.ones_like(x)),
    "logic": lambda x: x.masked_fill(~(x > 0) | x.isnan(), 7) * (x < 1).logical_and(x.isfinite()),
    "in place": lambda x: x.clone().abs_().add_(1).log_() + x.pow(1).mul_(2) + x,
    "held": lambda x: torch.where(SLOPES > 1.5, x / SLOPES.to(x), x.abs() ** (1 / SLOPES)).clamp(max=SLOPES),
    "held whole numbers": lambda x: x * torch.arange(200) + SLOPES.mean() + SLOPES[3],
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_a_kernel_computes_what_torch_does(kernel, monkeypatch, name):
    class Probe(Potential):
        def value(self, w):
            return w * w * torch.ones(200)

        def mirror(self, w):
            return 0 * w

        def inverse(self, z):
            return EXPRESSIONS[name](z)

        def needs_dual(self, dtype):
            return False

    monkeypatch.setattr("smd.optim.validation.require_trainable", lambda _: None)
    monkeypatch.setattr("smd.optim.stepper.check_range", lambda *args, **kwargs: None)
    x, param = torch.linspace(-3, 3, 200), kernel.param(torch.zeros(200))
    param.grad = -x.to(kernel.device)
    kernel.optimizer([param], lr=1, potential=Probe(), scale=None).step()
    assert_close(param.detach().cpu(), EXPRESSIONS[name](x), rtol=2e-6, atol=2e-6)
