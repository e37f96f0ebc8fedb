"""The bounds, and the potential that reaches them."""

import math

import numpy as np
import pytest
import torch
from scipy.optimize import brentq, minimize_scalar

from smd import SMD, interpolate
from smd.potentials import Lp
from smd.theory import (
    Gaussian,
    GaussianMixture,
    Laplace,
    Problem,
    Rademacher,
    SparseGaussian,
    Spectrum,
    Uniform,
    lower_bound,
    optimal_potential,
    predict,
)
from tests.cases import distance
from tests.theory.problems import BILEVEL, SAMPLED, SKEWED, SPREAD, by_eigenvalue, simulate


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


@pytest.mark.parametrize("spectrum", [BILEVEL, SPREAD], ids=repr)
@pytest.mark.parametrize("sigma", [0, 0.7])
def test_for_a_gaussian_prior_the_optimum_is_equation_14(spectrum, sigma):
    variances = torch.from_numpy(spectrum.values)
    best = optimal_potential(Problem(0.4, sigma, Gaussian(), spectrum)).bind(variances)
    ratios = best.value(torch.tensor([[-3.0], [0.5]]).double()) / (variances / (sigma**2 / 0.6 + variances))
    assert (ratios / torch.tensor([[9], [0.25]])).flatten().tolist() == pytest.approx(
        [ratios[0, 0].item() / 9] * 4, rel=1e-5
    )


@pytest.mark.parametrize(
    "problem",
    [
        Problem(0.01, 0, SKEWED),
        Problem(0.99, 10, Rademacher(), SPREAD),
        Problem(0.99, 0, Uniform()),
        Problem(0.8, 0, Laplace(1), SPREAD),
        Problem(0.7, 1e-4, Rademacher()),
        Problem(0.5, 0.01, SparseGaussian(0.02), BILEVEL),
        Problem(0.4, 0.1, GaussianMixture([0.8, 0.15, 0.05], [0, -2, 5], [0, 0, 0.2])),
        Problem(0.3, 0.3, SKEWED, SAMPLED),
        Problem(0.3, 0.3, by_eigenvalue, SAMPLED),
        Problem(0.2, 0, lambda variance: Gaussian(std=float(variance > 1)), BILEVEL),
    ],
)
def test_the_optimum_is_within_1_percent_of_a_bound_that_no_norm_beats(problem):
    bound, best = lower_bound(problem), optimal_potential(problem)
    assert -1e-5 < predict(problem, best).risk / bound.risk - 1 < 0.01
    assert problem.noise_floor <= bound.fisher <= bound.risk
    assert all(predict(problem, Lp(p)).risk > bound.risk * (1 - 1e-6) for p in (1, 1.5, 2, 4, math.inf))


@pytest.mark.parametrize(
    "problem", [Problem(0.3, 0.1, SparseGaussian(0.1)), Problem(0.4, 0.2, by_eigenvalue, BILEVEL)]
)
@pytest.mark.slow
def test_exact_interpolators_reach_the_tight_bound_and_not_the_papers(problem):
    risks = [data.risk(weights) for data, weights in simulate(problem, optimal_potential(problem), 800, 16)]
    bound, error = lower_bound(problem), np.std(risks, ddof=1) / 4
    assert not bound.log_concave
    assert abs(np.mean(risks) - bound.risk) < 3.5 * error < np.mean(risks) - bound.fisher


def test_corollary_3_5():
    def bound(prior, spectrum=Spectrum([2.0])):  # noqa: B008
        return lower_bound(Problem(0.4, 0.5, prior, spectrum))

    floor, gaussian = 0.25 / 0.6, bound(Gaussian(1, 3))
    assert gaussian.closed_form == pytest.approx(floor + 0.6 * 2 * 9) == gaussian.fisher
    assert floor + 0.6 * 2 * 9 == pytest.approx(bound(Laplace(scale=3)).closed_form)
    assert bound(Laplace()).closed_form < bound(Laplace()).fisher
    assert bound(GaussianMixture([0.5, 0.5], [-9, 9], [1, 1])).closed_form == pytest.approx(floor + 1.2)
    assert bound(Rademacher()).closed_form == bound(Uniform()).closed_form == pytest.approx(floor)
    assert bound(Gaussian(), BILEVEL).closed_form is None


def test_the_smallest_root_is_found_just_before_it_merges_with_the_next():
    def gap(risk, sigma):  # of equation (10), for signs at δ = 0.3
        tau, h = math.sqrt(risk / 0.3), np.linspace(-9, 9, 2001)
        score = (np.tanh((1 + tau * h) / tau**2) - 1 - tau * h) / tau**2
        return (0.3 * sigma**2 / 0.7 + 0.21 / np.average(score**2, weights=np.exp(-(h**2) / 2))) / risk - 1

    def dip(sigma):
        return minimize_scalar(gap, bounds=(0.02, 0.1), args=(sigma,), options={"xatol": 1e-9})

    last = brentq(lambda sigma: dip(sigma).fun, 0.1, 0.3)
    before, after = (lower_bound(Problem(0.3, last + shift, Rademacher())).fisher for shift in (-1e-5, 1e-5))
    assert before == pytest.approx(brentq(gap, 0.02, dip(last - 1e-5).x, args=(last - 1e-5,)), rel=1e-5)
    assert after > 0.5


@pytest.mark.parametrize(
    "problem",
    [
        Problem(0.3, 0.3, SparseGaussian(0.3), BILEVEL),  # its ψ* has straight pieces
        Problem(0.3, 0.7, Laplace(), Spectrum(np.geomspace(0.3, 3, 200))),
        Problem(0.3, 0.7, SKEWED, BILEVEL),
    ],
    ids=["sparse", "sampled", "skewed"],
)
def test_smd_with_a_bound_optimum_reaches_the_interpolator_under_default_settings(problem):
    data = problem.sample(30, seed=0)
    best = optimal_potential(problem).bind(data.variances)
    weights, options = torch.zeros(30, dtype=torch.float64), {}
    if problem.prior is SKEWED:  # its minimum is not at zero, and a start there would set a scale
        weights, options = best.inverse(weights), {"scale": None}
    optimizer = SMD([weights], lr=0.03 if problem.sigma < 0.5 else 0.1, potential=best, **options)
    for _ in range(60_000):
        weights.grad = (data.X @ weights - data.y) @ data.X
        optimizer.step()
        if weights.grad.norm() < 1e-7:
            break
    assert distance(weights, interpolate(data.X, data.y, best).weights) < 1e-5
    assert distance(weights, interpolate(data.X, data.y, Lp(2)).weights) > 0.05
