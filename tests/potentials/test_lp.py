import math

import pytest
import torch
from torch.testing import assert_close

from smd.potentials import Lp, Potential


@pytest.mark.parametrize("p", [0.5, -1, math.nan])
def test_an_exponent_that_is_not_convex_is_refused(p):
    with pytest.raises(ValueError, match="p >= 1"):
        Lp(p)


@pytest.mark.parametrize("p", [1.01, 1.5, 3, 50])
@pytest.mark.parametrize("t", [1e-12, 1.0, 1e12])
def test_newton_prox_agrees_with_bisection_at_any_size(p, t):
    v = torch.tensor([0, 1e-20, -1e-3, 1, -7, 1e9], dtype=torch.float64)
    assert_close(Lp(p).prox(v, t), Potential.prox(Lp(p), v, t), rtol=1e-10, atol=1e-300)


@pytest.mark.parametrize(
    ("p", "dtype", "stored"),
    [
        (1.1, torch.float32, True),
        (1.3, torch.float32, True),
        (1.4, torch.float32, False),
        (20, torch.float32, False),
        (1.05, torch.float64, True),
        (1.2, torch.float64, False),
    ],
)
def test_the_dual_is_needed_only_where_weights_underflow(p, dtype, stored):
    assert Lp(p).needs_dual(dtype) is stored
