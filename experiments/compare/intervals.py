"""95% confidence intervals over seeds."""

import math
from collections.abc import Sequence
from statistics import fmean, variance
from typing import NamedTuple

from scipy.special import stdtrit


class Estimate(NamedTuple):
    """A mean, and half the width of its interval. One seed gives no interval."""

    mean: float
    margin: float | None


def estimate(values: Sequence[float]) -> Estimate | None:
    """Return Student's interval for the mean, or None for no values."""
    if len(values) < 2:
        return Estimate(values[0], None) if values else None
    return Estimate(fmean(values), _margin(variance(values) / len(values), len(values) - 1))


def difference(values: Sequence[float], others: Sequence[float]) -> Estimate | None:
    """Return Welch's interval for the first mean less the second."""
    if not (values and others):
        return None
    gap = fmean(values) - fmean(others)
    if min(len(values), len(others)) < 2:
        return Estimate(gap, None)
    parts = [(variance(own) / len(own), len(own) - 1) for own in (values, others)]
    total = sum(part for part, _ in parts)
    freedom = total**2 / sum(part**2 / count for part, count in parts) if total else 1
    return Estimate(gap, _margin(total, freedom))


def _margin(variance_of_mean: float, freedom: float) -> float:
    return float(stdtrit(freedom, 0.975)) * math.sqrt(variance_of_mean)
