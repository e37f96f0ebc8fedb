"""95% confidence intervals over seeds."""

import warnings
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from scipy.stats import ttest_1samp, ttest_ind


class Estimate(NamedTuple):
    """A mean, and half the width of its interval. One seed gives no interval."""

    mean: float
    margin: float | None


def estimate(values: Sequence[float]) -> Estimate | None:
    """Return Student's interval for the mean, or None for no values."""
    return Estimate(fmean(values), _margin(values)) if values else None


def difference(values: Sequence[float], others: Sequence[float]) -> Estimate | None:
    """Return Welch's interval for the first mean less the second."""
    return Estimate(fmean(values) - fmean(others), _margin(values, others)) if values and others else None


def _margin(*samples: Sequence[float]) -> float | None:
    if min(map(len, samples)) < 2:
        return None
    if all(len(set(sample)) == 1 for sample in samples):
        return 0.0
    with warnings.catch_warnings(action="ignore"):  # of lost precision, if one sample's seeds all agree
        test: Any = ttest_ind(*samples, equal_var=False) if samples[1:] else ttest_1samp(samples[0], 0)
    low, high = test.confidence_interval()
    return float(high - low) / 2
