"""The polynomials and bit tricks, against NumPy in a wider type."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from smd.fused.lowering import LOWERINGS

pytestmark = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
EDGES = [0.0, math.inf, math.nan, -1.0]


def roundings(actual, expected):
    return np.abs(actual.numpy() / expected - 1).astype(np.float64) / torch.finfo(actual.dtype).eps


def wide(x):
    return x.numpy().astype(np.longdouble)


@pytest.mark.parametrize("exponent", [0.05, 1 / 9, 0.5, 0.79, 0.9, 1.2, 2.5, 3.3, 10, 27.7, -0.7, -2])
def test_a_power_is_as_accurate_as_its_condition_allows(dtype, exponent):
    info = torch.finfo(dtype)
    sizes = torch.logspace(math.log10(info.tiny) - 5, math.log10(info.max) - 0.1, 50_000, dtype=torch.float64)
    x = torch.cat([sizes, torch.linspace(0.5, 2, 50_000)]).to(dtype)
    with np.errstate(over="ignore", under="ignore"):
        expected = wide(x) ** exponent
    normal = (expected > 2 * info.tiny) & (expected < 0.5 / info.tiny)
    errors = roundings(LOWERINGS["pow"](x[normal], exponent), expected[normal])
    assert (errors <= 3 + 2 * abs(exponent) + 1.5 * np.abs(np.log2(expected[normal]))).all()


@pytest.mark.parametrize("exponent", [0.05, 0.5, 3, 3.3])
def test_a_power_at_the_edges_is_torchs(dtype, exponent):
    info = torch.finfo(dtype)
    x = torch.tensor(EDGES + [info.max, info.tiny] * (exponent > 1), dtype=dtype)
    assert_close(LOWERINGS["pow"](x, exponent), x**exponent, rtol=0, atol=0, equal_nan=True)


def test_logarithms_and_exponentials(dtype):
    x = torch.linspace(-30, 30, 100_000, dtype=dtype)
    assert roundings(LOWERINGS["exp2"](x), np.exp2(wide(x))).max() < 3
    assert (roundings(LOWERINGS["exp"](x), np.exp(wide(x))) < 3 + x.abs().numpy()).all()
    assert roundings(LOWERINGS["log"](x.exp()), np.log(wide(x.exp()))).max() < 6
    edges = torch.tensor([*EDGES, -math.inf], dtype=dtype)
    assert_close(LOWERINGS["log2"](edges), edges.log2(), equal_nan=True)
    assert_close(LOWERINGS["exp"](edges), edges.exp(), equal_nan=True)
