"""Short polynomials, and whole roots in float32 from them, which cost half a logarithm and exponential.

A float's bits are nearly its logarithm, so dividing them by n gives an nth root to within 3%. The rest
is the root of a number near 1.
"""

import math
from collections.abc import Sequence
from functools import cache
from itertools import count, zip_longest
from typing import Any

import numpy as np
import torch
from numpy.polynomial import Chebyshev, Polynomial
from torch import Tensor

_ORDERS = range(3, 12)  # a square root is an instruction, and higher roots need too long a polynomial
_BOW = 0.0861  # the most by which log2 of a float exceeds what its bits say


def polynomial(x: Tensor, coefficients: Sequence[Any]) -> Tensor:
    """Evaluate by Estrin's scheme, whose short chains keep a CPU busier than Horner's long one."""
    while len(coefficients) > 1:
        pairs = zip_longest(coefficients[::2], coefficients[1::2])
        coefficients, x = [low if high is None else low + high * x for low, high in pairs], x * x
    total: Tensor = coefficients[0]
    return total


def root_order(exponent: float, dtype: torch.dtype) -> int | None:
    """Return n if this power is an nth root that the functions below serve."""
    order = round(1 / exponent)
    served = dtype == torch.float32 and order in _ORDERS and math.isclose(order * exponent, 1, rel_tol=1e-14)
    return order if served else None


def rough_root(x: Tensor, order: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return r, a and b with x = rⁿ·(1 + a/b) and a/b within `reach`, for finite x ≥ 0."""
    # A subnormal's bits are no logarithm, and near the largest float rⁿ could overflow.
    small, shift = x < 2.0**-100, math.ceil(45 / order)
    lifted = torch.where(small, x * 2.0 ** (shift * order), x * 2.0**-order)
    offset = (1 - 1 / order) * (127 - _BOW / 2) * 2**23
    root = (lifted.view(torch.int32).float() * (1 / order) + offset).int().view(torch.float32)
    power = root**order
    unlifted = torch.where(small, torch.where(x == 0, 0, root * 2.0**-shift), 2 * root)
    return unlifted, lifted - power, power


def reach(order: int) -> tuple[float, float]:
    """Return the least and the greatest a/b that `rough_root` can give."""
    ratio = 2 ** (_BOW / 2 * (order + 1))
    return 1 / ratio - 1, ratio - 1


def grown(root: Tensor, growth: Tensor, order: int) -> Tensor:
    """Return root·(1 + growth)^(1/n), with errors that touch only the change."""
    return root + root * growth * polynomial(growth, _chord_slope(order))


@cache
def _chord_slope(order: int) -> list[float]:
    """Return the shortest polynomial for ((1 + g)^(1/n) − 1) / g that float32 cannot tell from it."""

    def exact(growth: Any) -> Any:
        return np.expm1(np.log1p(growth) / order) / growth

    points = np.linspace(*reach(order), 200)
    fits = (Chebyshev.interpolate(exact, degree, reach(order)) for degree in count(2))
    best = next(fit for fit in fits if np.abs(points * (fit(points) - exact(points))).max() < 5e-8)
    return [float(coefficient) for coefficient in best.convert(kind=Polynomial).coef]
