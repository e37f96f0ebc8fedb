"""Multiple descent of minimum-norm kernel interpolation (Liang, Rakhlin and Zhai, 2020)."""

import math
from dataclasses import dataclass

from scipy.optimize import brentq
from scipy.special import betaln


def kernel_rate(alpha: float) -> float:
    """Return the β for which the risk is at most of order n^−β, with n samples in d = n^α dimensions.

        β = min((ι + 1)·α − 1, 1 − ι·α)     where ι is the whole part of 1/α

    Examples:
        >>> kernel_rate(0.75), kernel_rate(0.5)
        (0.25, 0.0)
    """
    if not 0 < alpha <= 1:
        raise ValueError(f"alpha is log d / log n and must lie in (0, 1], got {alpha}.")
    degree = math.floor(1 / alpha)
    return float(max(0, min((degree + 1) * alpha - 1, 1 - degree * alpha)))


@dataclass(frozen=True)
class Descent:
    """The dimensions d at which the risk peaks for one degree ι, and at which it is least below that.

    Attributes:
        peak: n^(1/ι), where the rate is 0.
        valley: n^(1/(ι + ½)), where the rate is greatest.
        valley_rate: That rate, 1/(2ι + 1).
        finite_peak: Where the polynomials up to degree ι number n: C(d + ι, ι) = n. At a finite n the peak
            lies here, about (ι!)^(1/ι) times further out than `peak`.
    """

    peak: float
    valley: float
    valley_rate: float
    finite_peak: float


def kernel_descent(n: int, degree: int) -> Descent:
    """Return the peak and the valley that polynomials of a degree cause, for n samples.

    Examples:
        >>> found = kernel_descent(5050, degree=2)
        >>> round(found.peak), round(found.finite_peak)
        (71, 99)
    """
    if not (2 <= n < math.inf and degree >= 1 and degree == int(degree)):
        raise ValueError(f"kernel_descent needs n >= 2 and a whole degree from 1 up, got {n} and {degree}.")
    finite = brentq(lambda d: betaln(d + 1, degree + 1) + math.log((d + degree + 1) * n), 0, n)
    return Descent(n ** (1 / degree), n ** (1 / (degree + 0.5)), 1 / (2 * degree + 1), float(finite))
