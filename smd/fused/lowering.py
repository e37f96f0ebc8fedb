"""Torch operations rewritten in the few that a back end has to print.

Logarithms and exponentials become polynomials. Library versions would stop a CPU loop from being
vectorised, and this way both back ends do the same arithmetic.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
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
    torch.float32: _Format(torch.int32, 23, 127, log_degree=8, exp_degree=5),
    torch.float64: _Format(torch.int64, 52, 1023, log_degree=19, exp_degree=10),
}


@cache
def _fit(function: Callable[..., Any], degree: int, low: float, high: float) -> list[float]:
    """Return the coefficients of a polynomial close to function(x) / x, highest first."""

    def quotient(x: Any) -> Any:
        x = np.where(x == 0, 1e-30, x)
        return function(x) / x

    series = Chebyshev.interpolate(quotient, degree, domain=[low, high])
    return [float(coefficient) for coefficient in series.convert(kind=Polynomial).coef[::-1]]


def _times_polynomial(x: Tensor, coefficients: list[float]) -> Tensor:
    # Horner's rule in x², on even and odd terms apart: two short chains run faster than a long one.
    square = x * x
    halves = []
    for half in (coefficients[::-1][0::2], coefficients[::-1][1::2]):
        total = half[-1] * square + half[-2]
        for coefficient in reversed(half[:-2]):
            total = total * square + coefficient
        halves.append(total)
    return x * (halves[0] + x * halves[1])


def _log2_of_one_plus(x: Any) -> Any:
    return np.log1p(x) / math.log(2)


def _exp2_less_one(x: Any) -> Any:
    return np.expm1(x * math.log(2))


def log2(x: Tensor) -> Tensor:
    """Split x into 2^e·m with m within a factor √2 of 1, and add a polynomial in m − 1 to e."""
    form = _FORMATS[x.dtype]
    subnormal = x < torch.finfo(x.dtype).tiny
    bits = torch.where(subnormal, x * 2.0**form.mantissa, x).view(form.integer)
    root_half = int((form.bias - 2 + math.sqrt(2)) * 2**form.mantissa)
    exponent = (bits - root_half) >> form.mantissa
    fraction = (bits - (exponent << form.mantissa)).view(x.dtype) - 1
    whole = exponent.int().to(x.dtype)
    coefficients = _fit(_log2_of_one_plus, form.log_degree, math.sqrt(0.5) - 1, math.sqrt(2) - 1)
    result = torch.where(subnormal, whole - form.mantissa, whole) + _times_polynomial(fraction, coefficients)
    return torch.where((x > 0) & (x < math.inf), result, _log_at_the_edges(x))


def _log_at_the_edges(x: Tensor) -> Tensor:
    return torch.where(x == 0, -math.inf, torch.where(x < 0, math.nan, x))


def exp2(x: Tensor) -> Tensor:
    """Split x into a whole number and a rest, which give the exponent bits and a polynomial.

    Results that would be subnormal, or within a factor √2 of overflowing, may become 0 and infinity.
    """
    form = _FORMATS[x.dtype]
    x = x.clamp(-form.bias, form.bias + 1)
    # Adding this rounds x to a whole number and leaves it, with the bias, in the lowest bits.
    shifter = 1.5 * 2.0**form.mantissa + form.bias
    shifted = x + shifter
    power = (shifted.view(form.integer) << form.mantissa).view(x.dtype)
    rest = x - (shifted - shifter)
    return (1 + _times_polynomial(rest, _fit(_exp2_less_one, form.exp_degree, -0.5, 0.5))) * power


def power(x: Tensor, exponent: float) -> Tensor:
    """Raise x to a constant: by products and a square root where they can, else through `log2`."""
    if isinstance(exponent, Tensor) or not isinstance(x, Tensor) or x.dtype not in _FORMATS:
        raise NotImplementedError("it takes a power other than a float to a constant")
    if exponent <= 0:
        return 1 / power(x, -exponent) if exponent else torch.ones_like(x)
    halves = round(2 * exponent)
    # 1 / (1.1 − 1) misses 10 by a rounding error.
    if not math.isclose(halves, 2 * exponent, rel_tol=1e-14):
        return exp2(exponent * log2(x))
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
    "exp": lambda x: exp2(x * math.log2(math.e)),
    "exp2": exp2,
    "log": lambda x: log2(x) * math.log(2),
    "log2": log2,
    "neg": lambda x: x * -1,
    "pow": power,
    "reciprocal": lambda x: torch.ones_like(x) / x,
    "rsub": lambda x, other: -x + other,
    "sgn": _sign,
    "sign": _sign,
}
