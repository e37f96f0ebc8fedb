"""Drawing data, and refusing bad input."""

import math

import numpy as np
import pytest
import torch

from smd.potentials import Lp, Weighted
from smd.theory import (
    Gaussian,
    GaussianMixture,
    Laplace,
    Problem,
    Rademacher,
    SparseGaussian,
    Spectrum,
    Uniform,
    fit_prior,
    predict,
    prune,
    quantize,
)
from tests.theory.problems import BILEVEL, SKEWED, by_eigenvalue


def test_samples_have_the_problems_moments():
    data = Problem(0.5, 0.3, SKEWED).sample(n=3000, seed=0)
    assert data.X.shape == (1500, 3000)
    assert data.X.dtype == data.y.dtype == torch.float64
    assert data.X.var().item() * 3000 == pytest.approx(1, abs=0.005)
    assert (data.y - data.X @ data.beta).std().item() == pytest.approx(0.3, abs=0.02)
    assert (data.beta == 0).double().mean().item() == pytest.approx(0.7, abs=0.03)
    assert data.beta[data.beta != 0].mean().item() == pytest.approx(1, abs=0.06)
    assert data.beta[data.beta != 0].std().item() == pytest.approx(0.5, abs=0.05)


def test_risk_is_the_error_on_new_samples():
    data, rng = Problem(0.5, 0.3, SKEWED).sample(n=20, seed=0), np.random.default_rng(1)
    weights, features = rng.normal(size=20), rng.normal(scale=20**-0.5, size=(200_000, 20))
    labels = features @ data.beta.numpy() + 0.3 * rng.normal(size=200_000)
    assert data.risk(weights) == pytest.approx(np.mean((labels - features @ weights) ** 2), rel=0.015)


def test_a_seed_alone_decides_a_sample():
    problem, state = Problem(0.5, 0.3, SKEWED), torch.get_rng_state()
    assert torch.equal(problem.sample(10, seed=3).y, problem.sample(10, seed=3).y)
    assert not torch.equal(problem.sample(10, seed=3).y, problem.sample(10, seed=4).y)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("features", [None, Uniform(3, 4), SKEWED], ids=repr)
def test_each_coordinate_has_its_eigenvalues_variance_and_prior(features):
    data = Problem(0.5, 0.3, by_eigenvalue, BILEVEL).sample(n=2000, seed=0, features=features)
    strong = data.variances == 4
    assert strong.double().mean().item() == pytest.approx(0.3, abs=0.03)
    assert data.X[:, strong].square().mean().item() * 2000 == pytest.approx(4, rel=0.01)
    assert data.X[:, ~strong].square().mean().item() * 2000 == pytest.approx(0.1, rel=0.01)
    assert data.beta[~strong].abs().eq(1).all()
    assert (data.beta[strong] == 0).double().mean().item() == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Problem(0.0, 0.3, SKEWED), "delta"),
        (lambda: Problem(math.inf, 0.3, SKEWED), "delta"),
        (lambda: Problem(0.5, -1, SKEWED), "sigma"),
        (lambda: Problem(0.5, 0.3, Rademacher), "prior must be"),
        (lambda: Problem(0.01, 0.3, SKEWED).sample(10), "too small"),
        (lambda: Problem(0.5, 0.3, SKEWED).sample(10).risk([0.0]), "10 weights"),
        (lambda: predict(Problem(0.5, 0.3, SKEWED), 2), "Potential"),
        (lambda: SparseGaussian(0), "density"),
        (lambda: Gaussian(std=-1), "stds"),
        (lambda: Problem(0.5, 0.3, Gaussian(std=0)), "zero throughout"),
        (lambda: Problem(0.5, 0.3, lambda variance: 1.0), "function from an eigenvalue"),
        (lambda: Problem(0.5, 0.3, SKEWED, [4, 0.1]), "must be a Spectrum"),
        (lambda: Problem(0.5, 0.3, SKEWED).sample(10, features="laplace"), "features must be"),
        (lambda: Spectrum([1, 0]), "positive, finite"),
        (lambda: Spectrum(np.eye(3)), "not a matrix"),
        (lambda: Spectrum([1, 2], [1.0]), "one weight for each"),
        (lambda: Spectrum([1, 2], [3, 7]), "sum to 1"),
        (lambda: Laplace(scale=0), "positive scale"),
        (lambda: Uniform(1, 1), "low < high"),
        (lambda: fit_prior([1, math.nan]), "NaN"),
        (lambda: fit_prior([]), "two or more"),
        (lambda: prune(torch.ones(3), 90), "from 0 to 1"),
        (lambda: quantize(torch.ones(3), 0), "bits must be"),
        (lambda: predict(Problem(0.5, 0.3, SKEWED), Weighted(Lp(2), torch.ones(3))), "pass it unbound"),
        (lambda: GaussianMixture([0.5, 0.6], [0, 1], [1, 1]), "sum to 1"),
        (lambda: GaussianMixture([0.5, 0.5], [0], [1, 1]), "one length"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
