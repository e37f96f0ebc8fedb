"""The theory against closed forms, its own original equations, and sampling."""

import math

import numpy as np
import pytest
import torch

from smd.potentials import Lp, Potential
from smd.theory import (
    Gaussian,
    GaussianMixture,
    Problem,
    Rademacher,
    SparseGaussian,
    lower_bound,
    optimal_potential,
    predict,
)
from smd.theory.risk import _System

SKEWED = GaussianMixture(weights=[0.7, 0.3], means=[0, 1], stds=[0, 0.5])


@pytest.mark.parametrize("delta", [0.01, 0.5, 0.99])
@pytest.mark.parametrize("sigma", [0, 0.3, 10])
def test_l2_has_its_closed_form(delta, sigma):
    prediction = predict(Problem(delta, sigma, SKEWED), Lp(2))
    expected = sigma**2 / (1 - delta) + (1 - delta) * 0.3 * 1.25
    assert prediction.risk == pytest.approx(expected, rel=1e-8)
    assert prediction.excess_risk == pytest.approx(expected - sigma**2, rel=1e-6)


def test_alpha_and_u_solve_the_papers_system_6():
    delta, sigma, potential = 0.4, 0.3, Lp(3)
    found = predict(Problem(delta, sigma, Rademacher()), potential)
    h = torch.linspace(-9, 9, 200_001, dtype=torch.float64)
    mass = torch.softmax(-(h**2) / 2, dim=0)
    v, theta = 1 + found.alpha / math.sqrt(delta) * h, found.alpha / (found.u * math.sqrt(delta))
    slope = (v - potential.prox(v, theta)) / theta  # of the Moreau envelope
    assert mass @ (h * slope) == pytest.approx(found.u * (1 - delta), rel=1e-6)
    assert mass @ slope**2 == pytest.approx(
        found.u**2 * (1 - delta - delta * sigma**2 / found.risk), rel=1e-6
    )


@pytest.mark.parametrize("p", [1, 1.2, 50, math.inf])
def test_the_fallback_solver_finds_the_same_risk(p, monkeypatch):
    problem = Problem(0.6, 0.1, SKEWED)
    expected = predict(problem, Lp(p)).risk
    monkeypatch.setattr(_System, "solve_fast", lambda self: None)
    assert predict(problem, Lp(p)).risk == pytest.approx(expected, rel=1e-7)


def test_a_multiple_of_a_potential_given_by_its_value_has_the_same_risk():
    class Cubic(Potential):
        def value(self, w):
            return 7 * w.abs() ** 3

    problem = Problem(0.3, 0.3, SKEWED)
    assert predict(problem, Cubic()).risk == pytest.approx(predict(problem, Lp(3)).risk, rel=1e-7)


def test_a_potential_without_a_minimum_raises():
    class Slope(Potential):
        def value(self, w):
            return 0 * w

        def prox(self, v, t):
            return v

    with pytest.raises(RuntimeError, match="must be convex, and grow"):
        predict(Problem(0.3, 0.3, SKEWED), Slope())


def test_without_noise_linf_recovers_signs_from_half_as_many_samples():
    below, above = (Problem(delta, 0, Rademacher()) for delta in (0.49, 0.51))
    assert predict(below, Lp(math.inf)).risk > 0.01
    assert predict(above, Lp(math.inf)).risk == lower_bound(above).risk == 0
    with pytest.raises(ValueError, match="no unique optimal potential"):
        optimal_potential(above)


def test_for_a_gaussian_prior_the_optimum_is_a_parabola_about_its_mean():
    problem = Problem(0.4, 0.5, Gaussian(mean=2, std=3))
    bound, best = lower_bound(problem), optimal_potential(problem)
    assert bound.risk == bound.fisher == pytest.approx(0.25 / 0.6 + 0.6 * 9, rel=1e-8)  # Corollary 3.5
    w = torch.tensor([-50.0, 0, 1, 7], dtype=torch.float64)
    slopes = best.mirror(w) / (w - 2)
    assert slopes.tolist() == pytest.approx([slopes[0].item()] * 4, rel=1e-5)


@pytest.mark.parametrize("prior", [SparseGaussian(0.3), Rademacher()], ids=lambda prior: type(prior).__name__)
@pytest.mark.parametrize("delta", [0.3, 0.7])
def test_a_symmetric_prior_puts_the_minimum_at_zero(prior, delta):
    assert optimal_potential(Problem(delta, 0.3, prior)).inverse(torch.zeros(1)).item() == 0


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


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Problem(1.0, 0.3, SKEWED), "delta"),
        (lambda: Problem(0.5, -1, SKEWED), "sigma"),
        (lambda: Problem(0.5, 0.3, Rademacher), "prior must be"),
        (lambda: Problem(0.01, 0.3, SKEWED).sample(10), "too small"),
        (lambda: Problem(0.5, 0.3, SKEWED).sample(10).risk([0.0]), "10 weights"),
        (lambda: predict(Problem(0.5, 0.3, SKEWED), 2), "Potential"),
        (lambda: SparseGaussian(0), "density"),
        (lambda: Gaussian(std=-1), "stds"),
        (lambda: Gaussian(std=0), "zero throughout"),
        (lambda: GaussianMixture([0.5, 0.6], [0, 1], [1, 1]), "sum to 1"),
        (lambda: GaussianMixture([0.5, 0.5], [0], [1, 1]), "one length"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
