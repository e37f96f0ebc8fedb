"""Torch operations rewritten in the few that a back end has to print.

Logarithms and exponentials become polynomials. Library versions would stop a CPU loop from being
vectorised, and this way both back ends do the same arithmetic.
"""

import math
from collections.abc import Callable
from functools import cache
from itertools import zip_longest
from typing import Any, NamedTuple

import torch
from numpy.polynomial import Chebyshev, Polynomial
from torch import Tensor


class _Format(NamedTuple):
    integer: torch.dtype
    mantissa: int
    bias: int
    log_degree: int
    exp_degree: int


_FORMATS = {
    torch.float32: _Format(torch.int32, 23, 127, log_degree=7, exp_degree=5),
    torch.float64: _Format(torch.int64, 52, 1023, log_degree=19, exp_degree=10),
}


# The Taylor series of log2(1 + x) / x and of (2^x − 1) / x.
_LOG_SERIES = tuple((-1) ** n / ((n + 1) * math.log(2)) for n in range(50))
_EXP_SERIES = tuple(math.log(2) ** n / math.factorial(n) for n in range(1, 20))


@cache
def _economise(series: tuple[float, ...], degree: int, low: float, high: float) -> list[float]:
    """Return the coefficients, lowest first, of a short polynomial that is near a series on an interval."""
    chebyshev = Polynomial(series).convert(kind=Chebyshev, domain=[low, high])
    return [float(coefficient) for coefficient in chebyshev.cutdeg(degree).convert(kind=Polynomial).coef]


def _polynomial(x: Tensor, coefficients: list[Any]) -> Tensor:
    """Evaluate by Estrin's scheme, whose short chains keep a CPU busier than Horner's long one."""
    while len(coefficients) > 1:
        pairs = zip_longest(coefficients[::2], coefficients[1::2])
        coefficients, x = [low if high is None else low + high * x for low, high in pairs], x * x
    total: Tensor = coefficients[0]
    return total


def _scaled_log2(x: Tensor, factor: float, subnormals: bool = True) -> Tensor:
    """Return factor·log2(x) for positive, finite x = 2^e·m, where m is within a factor √2 of 1."""
    form = _FORMATS[x.dtype]
    if subnormals:
        small = x < torch.finfo(x.dtype).tiny
        bits = torch.where(small, x * 2.0**form.mantissa, x).view(form.integer)
        bits = torch.where(small, bits - (form.mantissa << form.mantissa), bits)
    else:
        bits = x.view(form.integer)
    root_half = int((form.bias - 2 + math.sqrt(2)) * 2**form.mantissa)
    bits = bits - root_half
    fraction = ((bits & (2**form.mantissa - 1)) + root_half).view(x.dtype) - 1
    coefficients = _economise(_LOG_SERIES, form.log_degree, math.sqrt(0.5) - 1, math.sqrt(2) - 1)
    whole = (bits >> form.mantissa).int().to(x.dtype)
    return torch.add(factor * whole, fraction * _polynomial(fraction, [factor * c for c in coefficients]))


def _bounded_exp2(x: Tensor) -> Tensor:
    """Return 2^x for x in the range of exponents: its whole part gives the bits, its rest a polynomial."""
    form = _FORMATS[x.dtype]
    # Adding this rounds x to a whole number and leaves it, with the bias, in the lowest bits.
    shifter = 1.5 * 2.0**form.mantissa + form.bias
    shifted = x + shifter
    whole = (shifted.view(form.integer) << form.mantissa).view(x.dtype)
    rest = x - (shifted - shifter)
    return whole * (1 + rest * _polynomial(rest, _economise(_EXP_SERIES, form.exp_degree, -0.5, 0.5)))


def _on_positives(x: Tensor, result: Tensor, at_zero: Tensor) -> Tensor:
    """Complete a logarithm or a power at zero, infinity, NaN and negative numbers."""
    return torch.where((x > 0) & (x < math.inf), result, torch.where(x < 0, math.nan, at_zero))


def _log(x: Tensor, factor: float) -> Tensor:
    return _on_positives(x, _scaled_log2(x, factor), torch.where(x == 0, -math.inf, x))


def _exp2(x: Tensor) -> Tensor:
    """Results that would be subnormal, or within a factor √2 of overflowing, may become 0 and infinity."""
    bias = _FORMATS[x.dtype].bias
    return _bounded_exp2(x.clamp(-bias, bias + 1))


def _power(x: Tensor, exponent: float) -> Tensor:
    """Raise x to a constant: by products and a square root where they can, else through a logarithm."""
    if isinstance(exponent, Tensor) or not isinstance(x, Tensor) or x.dtype not in _FORMATS:
        raise NotImplementedError("it takes a power other than a float to a constant")
    if exponent <= 0:
        return 1 / _power(x, -exponent) if exponent else torch.ones_like(x)
    halves = round(2 * exponent)
    if not math.isclose(halves, 2 * exponent, rel_tol=1e-14):  # 1 / (1.1 − 1) misses 10 by a rounding error
        # A high power of a subnormal is 0 anyway, and a low power of anything stays in range.
        logarithm = _scaled_log2(x, exponent, subnormals=exponent < 1.25)
        return _on_positives(x, _bounded_exp2(logarithm) if exponent < 0.8 else _exp2(logarithm), x)
    factors = [x.sqrt()] if halves % 2 else []
    for place in range((halves // 2).bit_length()):
        x = x * x if place else x
        if halves // 2 >> place & 1:
            factors.append(x)
    return math.prod(factors[1:], start=factors[0])


def _copysign(size: Tensor, sign: Tensor) -> Tensor:
    integer = _FORMATS[size.dtype].integer
    sign_bit = sign.to(size.dtype).view(integer) & torch.iinfo(integer).min
    return (size.abs().view(integer) | sign_bit).view(size.dtype)


def _sign(x: Tensor) -> Tensor:
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def _clamp(x: Tensor, min: float | None = None, max: float | None = None) -> Tensor:
    x = x if min is None else torch.where(x < min, min, x)
    return x if max is None else torch.where(x > max, max, x)


LOWERINGS: dict[str, Callable[..., Tensor]] = {
    "alias": lambda x: x,
    "clamp": _clamp,
    "clamp_max": lambda x, bound: _clamp(x, max=bound),
    "clamp_min": _clamp,
    "clone": lambda x, **_: x,
    "copysign": _copysign,
    "detach": lambda x: x,
    "exp": lambda x: _exp2(x * math.log2(math.e)),
    "exp2": _exp2,
    "log": lambda x: _log(x, math.log(2)),
    "log2": lambda x: _log(x, 1),
    "neg": lambda x: x * -1,
    "pow": _power,
    "reciprocal": lambda x: torch.ones_like(x) / x,
    "rsub": lambda x, other: -x + other,
    "sgn": _sign,
    "sign": _sign,
}
