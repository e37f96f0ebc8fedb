"""Logarithms, exponentials and powers, from polynomials and the bits of a float.

Library versions would stop a CPU loop from being vectorised, and this way both back ends do the
same arithmetic.
"""

import math
from functools import cache, reduce
from typing import NamedTuple

import torch
from numpy.polynomial import Chebyshev, Polynomial
from torch import Tensor

from smd.potentials.series import grown, polynomial, root_order, rough_root


class _Format(NamedTuple):
    integer: torch.dtype
    mantissa: int
    bias: int
    log_degree: int
    exp_degree: int
    asinh_degree: int


_FORMATS = {
    torch.float32: _Format(torch.int32, 23, 127, log_degree=7, exp_degree=5, asinh_degree=4),
    torch.float64: _Format(torch.int64, 52, 1023, log_degree=19, exp_degree=10, asinh_degree=12),
}


# The Taylor series of log2(1 + x) / x, (2^x − 1) / x and asinh(√x) / √x.
_LOG_SERIES = tuple((-1) ** n / ((n + 1) * math.log(2)) for n in range(50))
_EXP_SERIES = tuple(math.log(2) ** n / math.factorial(n) for n in range(1, 20))
_ASINH_SERIES = tuple((-0.25) ** n * math.comb(2 * n, n) / (2 * n + 1) for n in range(30))


@cache
def _economise(series: tuple[float, ...], degree: int, low: float, high: float) -> list[float]:
    """Return the coefficients, lowest first, of a series' Chebyshev economisation on an interval."""
    chebyshev = Polynomial(series).convert(kind=Chebyshev, domain=[low, high])
    return [float(coefficient) for coefficient in chebyshev.cutdeg(degree).convert(kind=Polynomial).coef]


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
    return torch.add(factor * whole, fraction * polynomial(fraction, [factor * c for c in coefficients]))


def _exp2_parts(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return 2^n and q with 2^x = 2^n·(1 + q), for x in the range of exponents: bits, and a polynomial."""
    form = _FORMATS[x.dtype]
    # Adding this rounds x to a whole number and leaves it, with the bias, in the lowest bits.
    shifter = 1.5 * 2.0**form.mantissa + form.bias
    shifted = x + shifter
    whole = (shifted.view(form.integer) << form.mantissa).view(x.dtype)
    rest = x - (shifted - shifter)
    # For so short a polynomial, Horner's fewer operations outweigh its longer chain.
    *lower, highest = _economise(_EXP_SERIES, form.exp_degree, -0.5, 0.5)
    return whole, reduce(lambda total, coefficient: rest * (coefficient + total), lower[::-1], rest * highest)


def _bounded_exp2(x: Tensor) -> Tensor:
    whole, rest = _exp2_parts(x)
    return whole * (1 + rest)


def _on_positives(x: Tensor, result: Tensor, at_zero: Tensor) -> Tensor:
    """Complete a logarithm or a power at zero, infinity, NaN and negative numbers."""
    return torch.where((x > 0) & (x < math.inf), result, torch.where(x < 0, math.nan, at_zero))


def log(x: Tensor, base: float = math.e) -> Tensor:
    """Return the logarithm."""
    return _on_positives(x, _scaled_log2(x, 1 / math.log2(base)), torch.where(x == 0, -math.inf, x))


def log1p(x: Tensor) -> Tensor:
    """Return log(1 + x), with a correction for what the sum rounds away."""
    total = 1 + x
    return log(total) + torch.where(x.abs() < 1, (x - (total - 1)) / total, 0)


def _exponent(x: Tensor) -> Tensor:
    bias = _FORMATS[x.dtype].bias
    return x.clamp(-bias, bias + 1)


def exp2(x: Tensor) -> Tensor:
    """Results that would be subnormal, or within a factor √2 of overflowing, may become 0 and infinity."""
    return _bounded_exp2(_exponent(x))


def expm1(x: Tensor) -> Tensor:
    """Return exp(x) − 1."""
    whole, rest = _exp2_parts(_exponent(x * math.log2(math.e)))
    return torch.where(whole < math.inf, whole * rest + (whole - 1), whole)


def sinh(x: Tensor) -> Tensor:
    """Return sinh(x), from exp(|x|) − 1. It overflows where that does."""
    exponent = x.abs() * math.log2(math.e)
    whole, rest = _exp2_parts(exponent)
    less_one = whole * rest + (whole - 1)
    size = (less_one + less_one / (less_one + 1)) / 2
    return torch.where(exponent < _FORMATS[x.dtype].bias + 0.5, _with_sign(size, x), x * math.inf)


def asinh(x: Tensor) -> Tensor:
    """Return the inverse of sinh, from its series where the logarithm would lose digits."""
    size, square = x.abs(), x * x
    series = _economise(_ASINH_SERIES, _FORMATS[x.dtype].asinh_degree, 0, 0.25)
    total = size + torch.where(square < math.inf, (1 + square).sqrt(), size)
    large = torch.where(total < math.inf, _scaled_log2(total, math.log(2), subnormals=False), total)
    return torch.where(size < 0.5, x * polynomial(square, series), copysign(large, x))


def copysign(size: Tensor, sign: Tensor) -> Tensor:
    """Return the first with the sign bit of the second."""
    return _with_sign(size.abs(), sign.to(size.dtype))


def _with_sign(size: Tensor, sign: Tensor) -> Tensor:
    """Return `copysign` of a value that is known not to be negative."""
    integer = _FORMATS[size.dtype].integer
    return (size.view(integer) | (sign.view(integer) & torch.iinfo(integer).min)).view(size.dtype)


def power(x: Tensor | float, exponent: Tensor | float) -> Tensor:
    """Raise x to a constant by products and a square root where they can, and else through a logarithm."""
    if isinstance(exponent, Tensor) and exponent.ndim:
        return _varying_power(x + torch.zeros_like(exponent), exponent)
    exponent = float(exponent)
    if not isinstance(x, Tensor) or x.dtype not in _FORMATS:
        raise NotImplementedError("it takes a power of a whole number")
    if exponent <= 0:
        return 1 / power(x, -exponent) if exponent else torch.ones_like(x)
    if order := root_order(exponent, x.dtype):
        root, rest, whole = rough_root(x, order)
        return _on_positives(x, grown(root, rest / whole, order), x)
    halves = round(2 * exponent)
    if not math.isclose(halves, 2 * exponent, rel_tol=1e-14):  # 1 / (1.1 − 1) misses 10 by a rounding error
        # A high power of a subnormal is 0 anyway, and a low power of anything stays in range.
        logarithm = _scaled_log2(x, exponent, subnormals=exponent < 1.25)
        return _on_positives(x, _bounded_exp2(logarithm) if exponent < 0.8 else exp2(logarithm), x)
    factors = [x.sqrt()] if halves % 2 else []
    for place in range((halves // 2).bit_length()):
        x = x * x if place else x
        if halves // 2 >> place & 1:
            factors.append(x)
    return math.prod(factors[1:], start=factors[0])


def _varying_power(x: Tensor, exponent: Tensor) -> Tensor:
    size = torch.where(exponent == 0, 1, exp2(exponent * log(x.abs(), 2)))
    # A negative number has only whole powers, whose sign goes by their parity.
    whole = exponent.clamp(-(2**30), 2**30).int()
    signed = torch.where((whole & 1) == 1, -size, size)
    return torch.where(x < 0, torch.where(whole == exponent, signed, math.nan), size)
