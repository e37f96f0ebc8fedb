import math

import numpy as np
import pytest
import torch
from scipy.interpolate import make_interp_spline

from smd.potentials import Tabulated

RNG = np.random.default_rng(0)
EVEN = np.linspace(-3, 3, 101)
WIDE = np.concatenate([-np.geomspace(1e3, 1e-6, 60), [0], np.geomspace(1e-6, 1e3, 60)])
SAMPLES = {
    "two points": ([1.0, 2.0], [5.0, 5.5]),
    "all negative": ([-9.0, -4.0, -3.0], [-3.0, -2.0, -0.5]),
    "steep": (EVEN, EVEN**9),
    "saturating": (4 * EVEN, np.tanh(4 * EVEN)),
    "geometric": (WIDE, np.cbrt(WIDE)),
    "far from zero": (1000 + EVEN, EVEN**3 + EVEN),
    "random": (np.sort(RNG.normal(size=20_000)), np.sort(RNG.laplace(size=20_000))),
}


@pytest.fixture(params=SAMPLES)
def samples(request):
    return tuple(map(np.array, SAMPLES[request.param]))


def around(knots):
    """Return the knots, points between them, and points past both ends."""
    span = knots[-1] - knots[0]
    between = knots[:-1] + RNG.uniform(size=(5, len(knots) - 1)) * np.diff(knots)
    return np.concatenate([knots, between.ravel(), [knots[0] - 3 * span, knots[-1] + 3 * span]])


def test_both_maps_are_the_polyline_through_the_samples(samples):
    weights, duals = samples
    table = Tabulated(weights, duals)
    for method, x, y in ((table.mirror, weights, duals), (table.inverse, duals, weights)):
        points = around(x)
        expected = make_interp_spline(x, y, k=1)(points)
        np.testing.assert_allclose(method(torch.from_numpy(points)), expected, rtol=1e-10, atol=1e-14)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_round_trip_errs_only_by_rounding_over_the_local_slope(samples, dtype):
    weights, duals = samples
    table, eps = Tabulated(weights, duals), torch.finfo(dtype).eps
    w = torch.from_numpy(around(weights)).to(dtype)
    back, z, w = table.inverse(table.mirror(w)).double(), table.mirror(w.double()), w.double()
    # Where the slope changes within a rounding error of z, the local slope is that error's secant.
    blur = 8 * eps * z.abs()
    allowed = 8 * eps * w.abs() + table.inverse(z + blur) - table.inverse(z - blur)
    near_zero = 8 * eps * table.inverse(z.new_zeros(1)).abs()
    assert ((back - w).abs() <= allowed + near_zero).all()


def test_tiny_weights_keep_their_relative_precision():
    table = Tabulated([-1.0, 0.0, 3.0], [-2.0, 0.0, 1.5])
    assert torch.equal(table.mirror(torch.tensor([-1e-30, 0, 1e-30])), torch.tensor([-2e-30, 0, 0.5e-30]))


def test_a_lookup_takes_as_many_operations_for_any_number_of_knots():
    def operations(knots):
        weights = np.linspace(-3, 3, knots)
        table, w = Tabulated(weights, np.sinh(weights)), torch.randn(5)
        table.inverse(w)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            table.inverse(w)
        return [event.name for event in profile.events()]

    assert operations(5) == operations(4097)
    assert not any("search" in name for name in operations(5))


def test_infinite_arguments_stay_inside_the_table(samples):
    ends = torch.tensor([-math.inf, math.inf])
    assert torch.equal(Tabulated(*samples).inverse(ends), ends)


def test_the_least_value_is_zero():
    table = Tabulated([-1.0, 1.0, 2.0], [-3.0, 1.0, 5.0])  # ψ′ = 2w − 1 up to 1
    assert table.value(torch.tensor([0.5, 1.0, -0.5])).tolist() == pytest.approx([0, 0.25, 1])


def test_the_samples_are_copied():
    weights = np.array([0.0, 1.0])
    table = Tabulated(weights, [0, 1])
    weights[1] = 5
    table.weights[1] = 7
    assert table.weights.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("weights", "duals", "message"),
    [
        ([0, 1, 2], [0, 1], "3 weights and 2 duals"),
        ([0], [0], "two or more weights"),
        ([[0, 1]], [[0, 1]], "flat list"),
        ([0, 1, 2], [0, 1, 1], r"increasing duals, but duals\[1\] = 1"),
        ([0, 2, 1], [0, 1, 2], "increasing weights"),
        ([0, 1], [0, math.nan], "finite duals"),
    ],
)
def test_bad_samples_are_named(weights, duals, message):
    with pytest.raises(ValueError, match=message):
        Tabulated(weights, duals)
