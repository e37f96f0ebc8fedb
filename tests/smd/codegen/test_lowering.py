"""The polynomials and bit tricks, against NumPy in a wider type."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from smd._codegen.lowering import LOWERINGS

pytestmark = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
EDGES = [0.0, math.inf, math.nan, -1.0]


class Lowering(TorchDispatchMode):
    """Rewrites the operations that a rewrite calls in turn."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket.__name__ not in LOWERINGS:
            return func(*args, **(kwargs or {}))
        return lowered(func.overloadpacket.__name__, *args)


def lowered(name, *args):
    with Lowering():
        return LOWERINGS[name](*args)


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


@pytest.mark.parametrize("order", range(3, 12))
def test_a_whole_root_of_a_float32_is_within_a_rounding_at_any_size(dtype, order):
    x = torch.arange(1, 0x7F800000, 9973, dtype=torch.int32).view(torch.float32).to(dtype)
    limit = 1 if dtype == torch.float32 else 40  # float64 goes through a logarithm
    assert roundings(LOWERINGS["pow"](x, 1 / order), wide(x) ** (1 / np.longdouble(order))).max() < limit


@pytest.mark.parametrize("exponent", [0.05, 1 / 9, 0.5, 3, 3.3])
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


SMALL = torch.logspace(-30, 0, 20_000, dtype=torch.float64)[:-1]
MODERATE = torch.cat([SMALL, torch.linspace(0, 8, 20_000)[1:]])
LARGE = torch.cat([MODERATE, torch.logspace(0, 37, 5000)])


@pytest.mark.parametrize(
    ("name", "exact", "sizes"),
    [
        ("log1p", np.log1p, SMALL),
        ("expm1", np.expm1, MODERATE),
        ("sinh", np.sinh, MODERATE),
        ("cosh", np.cosh, MODERATE),
        ("tanh", np.tanh, LARGE),
        ("asinh", np.arcsinh, LARGE),
        ("atanh", np.arctanh, SMALL),
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x)), MODERATE),
    ],
)
def test_a_function_keeps_its_digits_near_zero_and_its_limits(dtype, name, exact, sizes):
    x = torch.cat([sizes, -sizes]).to(dtype)
    assert roundings(lowered(name, x), exact(wide(x))).max() < 8
    edges = torch.tensor([*EDGES, -math.inf, 1, -2, 1000, -1000], dtype=dtype)
    assert_close(lowered(name, edges), getattr(torch, name)(edges), equal_nan=True)


def test_a_power_with_an_exponent_for_each_element(dtype):
    bases = torch.tensor([*EDGES[:3], -2.5, -0.3, 0.01, 1, 7], dtype=dtype)
    x, exponent = torch.cartesian_prod(bases, torch.tensor([-3, -0.5, 0, 0.3, 1, 2, 3, 4.5], dtype=dtype)).T
    assert_close(lowered("pow", x, exponent), x**exponent, equal_nan=True)
