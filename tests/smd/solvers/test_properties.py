"""Seeded random problems, posed to HiGHS and Clarabel in a clean form and to the solvers in a messy one."""

import math

import numpy as np
import pytest
import torch

from smd import interpolate, max_margin
from smd.experiments.bench.rivals import interpolators, separators
from smd.potentials import Lp, Weighted

SEEDS = [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 150))]
every_problem = pytest.mark.parametrize("seed", SEEDS)
every_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def sizes(rng, orders, count):
    """Return factors within this many orders of magnitude of 1, or at times only ones."""
    return 10 ** rng.uniform(-orders, orders, count) if rng.random() < 0.75 else np.ones(count)


def features(rng, shapes):
    m, n = shapes[rng.integers(len(shapes))]
    return (rng.standard_normal((m, n)) + rng.choice([0, 0, 3, 30])) * sizes(rng, 1, n)


def least_norms(rivals, X, y, p):
    norms = [np.linalg.norm(solve(X, y), p) for solve in rivals(p).values()]
    assert len(norms) == (3 if p in (1, math.inf) else 1)
    return norms


@every_problem
@every_dtype
@pytest.mark.parametrize("p", [1, 1.5, 3, math.inf])
def test_interpolate(p, dtype, seed):
    rng, single = np.random.default_rng(seed), dtype == np.float32
    X = features(rng, [(4, 9), (12, 40), (20, 30)])
    (m, n), y = X.shape, rng.standard_normal(len(X))
    mixing = np.eye(m) - (rng.random() < 0.3) / m  # which at times centres the data
    independent = slice(m - (mixing[0, 0] < 1))
    expected = least_norms(interpolators, (mixing @ X)[independent], (mixing @ y)[independent], p)

    extra = rng.integers(4)
    mixing = np.r_[mixing, rng.standard_normal((extra, m)) @ mixing, mixing[:extra]]
    mixing = rng.permutation(mixing * sizes(rng, 2 if single else 5, len(mixing))[:, None])
    # A column's unit leaves the problem as it is if its factor in the potential makes up for it.
    units = np.ones(n) if p == math.inf else sizes(rng, 5 if single else 10, n)
    messy, labels = mixing @ X * units, mixing @ y
    if rng.random() < 0.3:
        rounding = np.finfo(dtype).eps * rng.uniform(-1, 1, n + 1)
        messy = np.r_[messy, [rounding[:n] * np.abs(messy).max(axis=0)]]
        labels = np.r_[labels, rounding[n] * np.abs(labels).max()]
    potential = Lp(p) if p == math.inf else Weighted(Lp(p), torch.tensor(units**p))
    weights = interpolate(messy.astype(dtype), labels.astype(dtype), potential).weights.numpy() * units

    # Rounding to float32 moves the problem itself, by its condition number times 1e-7.
    tolerance = 1e-4 if single else 1e-6
    assert expected == pytest.approx([np.linalg.norm(weights, p)] * len(expected), rel=tolerance)
    misses = mixing @ (X @ weights - y) / np.linalg.norm(mixing, axis=1)
    assert np.linalg.norm(misses) < tolerance * np.linalg.norm(y)


@every_problem
@every_dtype
@pytest.mark.parametrize("p", [1, 1.5, 3, math.inf])
def test_max_margin(p, dtype, seed):
    rng = np.random.default_rng(seed)
    X = features(rng, [(12, 40), (20, 30), (60, 6)])
    X = (X * sizes(rng, 1, len(X))[:, None]).astype(dtype).astype(np.float64)
    direction = rng.standard_normal(X.shape[1]) / X.std(axis=0)
    y = np.sign(X @ direction)
    expected = [1 / norm for norm in least_norms(separators, X, y, p)]

    # A sample's multiples from 1 up, and its sums with others of its class, are beyond the margin already.
    rows, unit = y[:, None] * X, 2.0 ** rng.integers(-40, 40)
    rows = np.r_[rows, rows[:3], rows[:5] * 10 ** rng.uniform(1, 6, (5, 1)), rows[1:4] + rows[:3]]
    signs = rng.choice([-1, 1], len(rows))
    margin = max_margin((unit * signs[:, None] * rows).astype(dtype), signs, Lp(p)).margin
    assert expected == pytest.approx([margin / unit] * len(expected), rel=2e-6)
