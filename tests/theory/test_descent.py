import math

import numpy as np
import pytest

from smd.theory import kernel_descent, kernel_rate


@pytest.mark.parametrize("alpha", np.linspace(0.07, 0.99, 12))
def test_the_rate_is_the_exponent_of_the_best_bound(alpha):
    log_n = 1e9
    logs = (alpha * np.arange(1, 20) - 1) * log_n  # of d^i / n
    assert kernel_rate(alpha) == pytest.approx(-np.logaddexp(logs[:-1], -logs[1:]).min() / log_n, abs=1e-9)


@pytest.mark.parametrize("degree", [1, 2, 3, 7])
def test_peaks_and_valleys(degree):
    n = math.comb(30 + degree, degree)
    found = kernel_descent(n, degree)
    peak, valley = (math.log(d, n) for d in (found.peak, found.valley))
    assert (kernel_rate(peak), kernel_rate(valley)) == pytest.approx((0, found.valley_rate))
    assert kernel_rate(0.999 * valley) < found.valley_rate > kernel_rate(1.001 * valley)
    assert found.finite_peak == pytest.approx(30)


def test_a_mistake_is_named():
    with pytest.raises(ValueError, match="alpha is log d / log n"):
        kernel_rate(50)
    with pytest.raises(ValueError, match="whole degree"):
        kernel_descent(100, 0)
