"""Which equations `interpolate` takes for constraints, on data that nobody has cleaned."""

import math

import numpy as np
import pytest
import torch
from scipy.optimize import linprog
from sklearn.datasets import load_wine
from sklearn.preprocessing import PolynomialFeatures

from smd import InconsistentError, interpolate
from smd.experiments.bench.rivals import interpolators
from smd.potentials import Entropy, Lp, Weighted
from tests.cases import distance

DTYPES = [np.float32, np.float64]
highs = interpolators(1)["HiGHS ds"]


def centred(values):
    return values - values.mean(axis=0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("by_fft", [False, True])
def test_a_fourier_row_that_is_pure_rounding_is_no_constraint(dtype, by_fft):
    rng, spikes = np.random.default_rng(0), np.zeros(200)
    spikes[rng.choice(200, 5, replace=False)] = [1.5, -1.2, 1.0, 0.9, -0.8]
    frequencies = np.append(rng.choice(np.arange(1, 100), 31, replace=False), 100)
    waves = np.exp(-2j * np.pi * np.outer(frequencies, np.arange(200)) / 200)
    measured = np.fft.fft(spikes)[frequencies] if by_fft else waves @ spikes
    X, y = np.r_[waves.real, waves.imag], np.r_[measured.real, measured.imag]
    assert 0 < np.abs(X[-1]).max() < 1e-13
    found = interpolate(X.astype(dtype), y.astype(dtype), Lp(1))
    assert distance(found.weights, spikes) < 1e-6
    assert found.weights.norm(1).item() == pytest.approx(np.abs(highs(X, y)).sum(), rel=1e-6)
    assert found.weights.count_nonzero() == 5


def test_a_column_that_is_pure_rounding_does_not_part_dependent_rows():
    # The sines of frequencies f and 64 − f are opposite, and those at time 32 are all rounding.
    X = np.sin(2 * np.pi * np.outer([3, 5, 11, 17, 61, 59], np.arange(64)) / 64)
    y = np.array([1.0, 2.0, 3.0, 4.0, -1.0, -2.0])
    assert distance(interpolate(X, y, Lp(2)).weights, np.linalg.pinv(X[:4]) @ y[:4]) < 1e-12


@pytest.mark.parametrize(
    ("X", "y", "weights"),
    [
        ([[1, 0], [0, 1e-20]], [1, 1], [1, 1e20]),
        ([[1, 0], [0, 1e-20]], [1, 1e-10], [1, 1e10]),
        ([[1, 1e-20], [1, 0]], [2, 1], [1, 1e20]),
        ([[1e20, 0, 0], [1e20, 1, 0], [0, 1, 1]], [0, 1, 0], [0, 1, -1]),
    ],
    ids=[
        "a row with a label",
        "a row with a small label",
        "a column that the labels need",
        "a row that meets large weights",
    ],
)
@pytest.mark.parametrize("p", [1, 2])
def test_a_tiny_row_or_column_counts_where_it_matters(X, y, weights, p):
    assert interpolate(X, y, Lp(p)).weights.tolist() == pytest.approx(weights, rel=1e-6, abs=1e-26)


@pytest.mark.parametrize("offset", [0, 3, 100])
@pytest.mark.parametrize("extra", ["nothing", "a constant column", "repeated rows", "groups"])
def test_data_centred_in_float32_give_the_answer_of_float64(offset, extra):
    rng = np.random.default_rng(offset)
    data = (offset + rng.standard_normal((160, 401))).astype(np.float32)
    if extra == "a constant column":
        data[:, 5] = offset + 0.1

    def prepared(data):
        data = np.vstack([centred(group) for group in np.split(data, 4 if extra == "groups" else 1)])
        data = np.r_[data, data[:9]] if extra == "repeated rows" else data
        return data[:, 1:], data[:, 0]

    found, exact = (interpolate(*prepared(data.astype(dtype)), Lp(1)).weights for dtype in DTYPES)
    assert distance(found, exact) < 1e-6 * (10 + offset)


@pytest.mark.parametrize("dtype", DTYPES)
def test_centred_features_cannot_fit_labels_that_are_not(dtype):
    data = (30 + np.random.default_rng(0).standard_normal((40, 101))).astype(dtype)
    with pytest.raises(InconsistentError, match=r"40 equations of rank 39.* centre y too"):
        interpolate(centred(data[:, 1:]), data[:, 0], Lp(1))


@pytest.mark.parametrize("p", [1, 2, 3, math.inf])
def test_wine_in_float32_has_the_solution_of_the_same_numbers_in_float64(p):
    X, y = (part[::3] for part in load_wine(return_X_y=True))
    X = PolynomialFeatures(2).fit_transform(X).astype(np.float32)
    found = interpolate(X, y.astype(np.float32), Lp(p))
    assert distance(found.weights, interpolate(X.astype(np.float64), y, Lp(p)).weights) < 1e-9
    assert distance(X @ found.weights.numpy(), y.astype(float)) < 1e-9
    if p == 1:
        assert distance(found.weights, highs(X.astype(np.float64), y)) < 1e-6


@pytest.mark.parametrize("kind", ["nearly equal rows", "far from zero", "second differences"])
def test_badly_conditioned_float32_keeps_every_constraint(kind):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((30, 80))
    X = {
        "nearly equal rows": np.r_[X, X[:1] + 1e-5 * rng.standard_normal(80)],
        "far from zero": X + 1e4,
        "second differences": 2 * np.eye(200) - np.eye(200, k=1) - np.eye(200, k=-1),
    }[kind].astype(np.float32)
    y = X @ rng.standard_normal(X.shape[1]).astype(np.float32)
    expected = np.linalg.lstsq(X.astype(np.float64), y.astype(np.float64), rcond=0)[0]
    assert distance(interpolate(X, y, Lp(2)).weights, expected) < 1e-8


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("unit", [1e-4, 1, 1e4])
def test_a_contradiction_shows_in_any_units(dtype, unit):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((10, 30)) * np.logspace(-2, 2, 30), rng.standard_normal(10)
    X, y = np.r_[X, [unit * (X[0] + X[1])]], np.r_[y, unit * (y[0] + y[1] + 0.01)]
    with pytest.raises(InconsistentError, match="11 equations of rank 10"):
        interpolate(X.astype(dtype), y.astype(dtype), Lp(1))


@pytest.mark.parametrize("p", [1, 3, math.inf])
def test_small_rows_with_large_labels_leave_the_others_fitted(p):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((20, 60)) * np.logspace(-4, 4, 20)[:, None], rng.standard_normal(20)
    assert distance(X @ interpolate(X, y, Lp(p)).weights.numpy(), y) < 1e-6


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_huge_column_that_is_often_zero_hides_nothing(dtype):
    rng = np.random.default_rng(0)
    X, y = 1.0 * (rng.random((30, 80)) < 0.2), rng.standard_normal(30)
    X[:, 0] *= 2.0**60
    factors = torch.ones(80, dtype=torch.float64).index_fill(0, torch.tensor(0), 2.0**60)
    weights = interpolate(X.astype(dtype), y, Weighted(Lp(1), factors)).weights * factors
    assert distance(weights, highs(X / factors.numpy(), y)) < 1e-6


def test_a_row_with_one_entry_hides_no_contradiction():
    X = np.random.default_rng(0).standard_normal((5, 200))
    with pytest.raises(InconsistentError, match="7 equations of rank 6"):
        interpolate(np.r_[np.eye(1, 200), X, X[:1]], [1, 1, 2, 3, 4, 5, 1.001], Lp(2))


@pytest.mark.parametrize("factor", [1e-3, 1e-6, 1e-12])
@pytest.mark.parametrize("t", [np.linspace(0, 1, 40), 1980.0 + np.arange(40)], ids=["unit", "years"])
def test_least_absolute_deviations(factor, t):
    X, y = np.c_[np.ones(40), t, np.eye(40)], 1 + 2 * t + np.random.default_rng(0).standard_cauchy(40)
    factors = np.r_[factor, factor, np.ones(40)]
    weights = interpolate(X, y, Weighted(Lp(1), torch.tensor(factors))).weights.numpy()
    best = linprog(np.tile(factors, 2), A_eq=np.c_[X, -X], b_eq=y)
    assert factors @ np.abs(weights) == pytest.approx(best.fun, rel=1e-7)
    assert distance(X @ weights, y) < 1e-9
    assert np.count_nonzero(weights) <= 40


@pytest.mark.parametrize("seed", range(12))
def test_entropy_on_uneven_columns(seed):
    rng, units = np.random.default_rng(seed), np.logspace(-2, 2, 45)
    X = rng.standard_normal((30, 45)).cumsum(axis=1) * units
    found = interpolate(X, y := X @ (rng.random(45) / units), Entropy())
    assert distance(X @ found.weights.numpy(), y) < 1e-6
    assert distance(found.weights, Entropy().inverse(found.dual)) < 1e-4
