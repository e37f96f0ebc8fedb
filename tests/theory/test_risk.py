"""`predict` against closed forms, the paper's own equations, brute force and simulation."""

import math

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.optimize import brentq, minimize_scalar

from smd.potentials import ByVariance, ElasticNet, Entropy, Hypentropy, Lp, Potential, Weighted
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
from smd.theory.regression.system import System
from tests.theory import dense
from tests.theory.problems import BILEVEL, SAMPLED, SKEWED, SPREAD, by_eigenvalue, off_by, simulate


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
    monkeypatch.setattr(System, "_by_newton", lambda self: False)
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
    below, above = (Problem(delta, 0, Rademacher()) for delta in (0.4999, 0.5001))
    assert predict(below, Lp(math.inf)).risk > 1e-3
    assert predict(above, Lp(math.inf)).risk == lower_bound(above).risk == 0
    with pytest.raises(ValueError, match="no unique optimal potential"):
        optimal_potential(above)


@pytest.mark.parametrize(
    ("problem", "p"),
    [
        (Problem(0.01, 0, SKEWED), 1),
        (Problem(0.01, 10, SparseGaussian(0.01)), 1.1),
        (Problem(0.01, 0.3, Rademacher(), SPREAD), 50),
        (Problem(0.01, 0.01, SKEWED), math.inf),
        (Problem(0.99, 0, SKEWED), 3),
        (Problem(0.99, 10, SKEWED, SPREAD), 1),
        (Problem(0.99, 10, Rademacher()), 50),
        (Problem(0.99, 0.001, SKEWED, SPREAD), math.inf),
        (Problem(0.3, 0, SparseGaussian(0.1)), 1.01),
        (Problem(0.6, 1e-4, SparseGaussian(0.1), SPREAD), 1),
        (Problem(0.7, 0, Rademacher()), 50),
        (Problem(0.3, 0.1, GaussianMixture([0.98, 0.02], [-0.1, 20], [0.01, 3]), SPREAD), 10),
        (Problem(0.4, 0.2, by_eigenvalue, BILEVEL), 1.5),
    ],
)
def test_the_extremes_match_brute_force(problem, p):
    points = 400_001 if p in (1, math.inf) else 20_001  # an even grid is slow to converge at a kink
    assert dense.error_of(predict(problem, Lp(p)), problem, p, points) < 1e-5


@pytest.mark.parametrize("spectrum", [BILEVEL, SAMPLED, Spectrum(np.geomspace(1e-4, 1, 100_000))], ids=repr)
@pytest.mark.parametrize("power", [0, 0.5])
def test_a_weighted_l2_has_the_risk_of_ridgeless_regression(spectrum, power):
    delta, sigma, values, shares = 0.4, 0.5, spectrum.values, spectrum.weights
    seen = values ** (1 - power)
    ridge = brentq(lambda x: shares @ (seen / (seen + x)) - delta, 1e-9, 1e9, xtol=1e-15)
    kept = seen / (seen + ridge)
    expected = (sigma**2 + shares @ (values * (1 - kept) ** 2)) / (1 - shares @ kept**2 / delta)
    potential = ByVariance(lambda variances: Weighted(Lp(2), variances**power))
    assert predict(Problem(delta, sigma, Laplace(), spectrum), potential).risk == pytest.approx(
        expected, rel=1e-6
    )


@pytest.mark.parametrize(
    "potential", [Lp(1), Lp(10), Lp(math.inf), ByVariance(lambda s: ElasticNet(0.1 + (s > 3)))], ids=repr
)
def test_the_rule_for_a_sampled_spectrum_matches_the_whole_sum(potential):
    problem = Problem(0.6, 0.02, SKEWED, SAMPLED)
    assert predict(problem, potential).risk == pytest.approx(
        System(problem, potential, problem.levels).solve(), rel=1e-6
    )


GRID = np.geomspace(0.05, 20, 400)
OWN_PRIORS = {  # with the most levels that the rule may take
    "smooth": (lambda s: SparseGaussian(s / (1 + s)), 50),
    "step": (lambda s: Laplace(0, s**0.2 * (1 + 3 * (s > 0.7))), 200),
    "outlier": (lambda s: Gaussian(math.log(s), 30 if s == GRID[123] else s**0.1), 200),
    "two kinds": (lambda s: Uniform(-1, s**0.3) if hash(s) % 3 else Gaussian(1, s**0.3), 200),
    "erratic": (lambda s: Gaussian(0, 2 + math.sin(1e4 * s)), 400),
}


@pytest.mark.parametrize(("prior", "most"), OWN_PRIORS.values(), ids=list(OWN_PRIORS))
def test_the_rule_for_a_prior_at_each_eigenvalue_matches_the_whole_sum(prior, most):
    problem = Problem(0.5, 0.3, prior, Spectrum(GRID))
    assert len(problem.levels.reduced(4)) <= most
    assert predict(problem, Lp(1)).risk == pytest.approx(
        System(problem, Lp(1), problem.levels).solve(), rel=1e-6
    )


def test_with_a_gaussian_at_each_eigenvalue_the_bound_has_its_closed_form():
    problem = Problem(0.5, 0.3, lambda s: Gaussian(0, s**-0.25), Spectrum(GRID))

    def gap(risk):  # equation (10), where V's Fisher information is one over its variance
        return 0.5 * problem.noise_floor + 0.25 / np.mean(1 / (GRID**0.5 + risk / 0.5)) - risk

    bound = lower_bound(problem)
    assert bound.log_concave
    assert bound.risk == pytest.approx(brentq(gap, 0.01, 100), rel=1e-6)
    assert bound.risk * (1 - 1e-6) < predict(problem, optimal_potential(problem)).risk < 1.01 * bound.risk


@pytest.mark.parametrize("density", [0.02, 0.1, 0.5])
def test_without_noise_l1_has_the_donoho_tanner_threshold(density):
    def dimension(t):
        return density * (1 + t**2) + 2 * (1 - density) * (
            (1 + t**2) * stats.norm.cdf(-t) - t * stats.norm.pdf(t)
        )

    threshold = minimize_scalar(dimension, bounds=(0, 5), options={"xatol": 1e-9}).fun
    below, above = (Problem(threshold + shift, 0, SparseGaussian(density)) for shift in (-1e-4, 1e-4))
    assert predict(below, Lp(1)).risk > 1e-10
    assert predict(above, Lp(1)).risk == 0
    with pytest.raises(ValueError, match="no unique optimal potential"):
        optimal_potential(above)


@pytest.mark.parametrize(
    ("problem", "potential"),
    [
        (Problem(0.5, 0.3, Laplace(0.5), BILEVEL), Lp(1)),
        (Problem(0.4, 0.2, Uniform(), Spectrum(np.geomspace(0.1, 10, 1000))), Lp(math.inf)),
        (Problem(0.4, 0.2, by_eigenvalue, BILEVEL), Hypentropy(0.1)),
        (Problem(0.3, 0.2, Uniform(0, 2)), Entropy()),
        (Problem(0.3, 0.5, SKEWED, BILEVEL), ByVariance(lambda s: Weighted(Lp(1), s.sqrt()))),
    ],
)
def test_exact_interpolators_have_the_predicted_risk(problem, potential):
    risks = [data.risk(weights) for data, weights in simulate(problem, potential)]
    assert off_by(risks, predict(problem, potential).risk) < 3.5


def test_a_start_on_a_plateau_of_the_first_equation_is_not_taken_for_the_solution():
    problem = Problem(0.3, 0.01, GaussianMixture([0.7, 0.3], [0, 1], [0, 0]))
    system = System(problem, Lp(1), problem.levels)
    system.log_risk, system.log_theta = math.log(3e-4), math.log(0.5)  # exactly the ones pass the threshold
    assert system.solve() == pytest.approx(predict(problem, Lp(1)).risk, rel=1e-6)


def test_a_domain_bounds_a_potential_given_by_its_value():
    class Positive(Potential):
        domain = (0, math.inf)

        def value(self, w):
            return w * w / 2

    class Solved(Positive):
        def prox(self, v, t):
            return (v / (1 + t)).clamp(min=0)

    problem = Problem(0.3, 0.3, SKEWED)
    assert predict(problem, Positive()).risk == pytest.approx(predict(problem, Solved()).risk, rel=1e-7)


def test_positive_weights_alone_can_recover_a_signal_or_fit_nothing():
    assert predict(Problem(0.8, 0, GaussianMixture([0.7, 0.3], [0, 1], [0, 0])), Entropy()).risk == 0
    with pytest.raises(RuntimeError, match="no weights inside it may fit"):
        predict(Problem(0.8, 0.3, Gaussian()), Entropy())


def test_a_solver_that_has_not_converged_raises():
    class Broken(Potential):
        def value(self, w):
            return w * w

        def prox(self, v, t):
            return torch.where(v > 3, math.nan, v / (1 + 2 * t))

    with pytest.raises(RuntimeError, match="have not converged"):
        predict(Problem(0.3, 0.3, SKEWED), Broken())


def test_a_potential_that_is_not_convex_is_refused():
    class DoubleWell(Potential):
        def value(self, w):
            return w**4 - w**2

    with pytest.raises(ValueError, match="not convex"):
        predict(Problem(0.3, 0.3, SKEWED), DoubleWell())
