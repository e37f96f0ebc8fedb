"""The theory with a penalty, against penalised.csv (independent quadrature), closed forms and brute force."""

import math

import numpy as np
import pytest
from scipy import stats

from smd import regress
from smd.potentials import Entropy, Lp
from smd.theory import (
    Gaussian,
    Laplace,
    Problem,
    Rademacher,
    SparseGaussian,
    Uniform,
    lower_bound,
    optimal_potential,
    predict,
)
from smd.theory.regression.system import System
from tests.theory import dense
from tests.theory.problems import (
    BILEVEL,
    SAMPLED,
    SKEWED,
    SPREAD,
    by_eigenvalue,
    off_by,
    problem_of,
    reference_rows,
)


@pytest.mark.parametrize("row", reference_rows("penalised.csv"))
def test_the_reference_values(row):
    problem = problem_of(row)
    for column in ("l1", "l1.5", "l2"):
        risk = predict(problem, Lp(float(column[1:])), penalty=float(row["penalty"])).risk
        assert risk == pytest.approx(float(row[column]), rel=1e-5)
    bound = lower_bound(problem, penalised=True)
    assert bound.risk == pytest.approx(float(row["best_convex"]), rel=1e-5)
    assert bound.posterior_mean == pytest.approx(float(row["posterior_mean"]), rel=1e-5)
    potential, penalty = optimal_potential(problem, penalised=True)
    assert penalty == problem.sigma**2
    assert -1e-5 < predict(problem, potential, penalty).risk / float(row["best_convex"]) - 1 < 0.01


@pytest.mark.parametrize("delta", [0.01, 0.99, 1, 1.01, 100])
@pytest.mark.parametrize("sigma", [0, 0.3, 10])
@pytest.mark.parametrize("penalty", [1e-4, 0.5, 1e6])
def test_ridge_has_its_closed_form(delta, sigma, penalty):
    linear = delta - 1 - penalty  # θ solves δθ² + (δ − 1 − λ)θ = λ
    theta = 2 * penalty / (linear + math.sqrt(linear**2 + 4 * delta * penalty))
    kept = 1 / (1 + theta)
    expected = (sigma**2 + (theta * kept) ** 2) / (1 - kept**2 / delta)
    assert predict(Problem(delta, sigma, Laplace()), Lp(2), penalty).risk == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("problem", "p", "penalty"),
    [
        (Problem(0.01, 0, SKEWED), 1, 1e-3),
        (Problem(1, 0.3, SKEWED, SPREAD), 1, 1e-4),
        (Problem(1, 10, Rademacher()), 50, 1),
        (Problem(50, 0.01, SparseGaussian(0.01)), 1.1, 3),
        (Problem(3, 0, SparseGaussian(0.1), SPREAD), 1, 0.1),
        (Problem(0.4, 0.2, by_eigenvalue, BILEVEL), 1.5, 100),
    ],
)
def test_the_extremes_match_brute_force_with_either_solver(problem, p, penalty, monkeypatch):
    found = predict(problem, Lp(p), penalty)
    assert dense.error_of(found, problem, p, 400_001 if p == 1 else 20_001, penalty) < 1e-5
    monkeypatch.setattr(System, "_by_newton", lambda self: False)
    assert predict(problem, Lp(p), penalty).risk == pytest.approx(found.risk, rel=1e-6)


@pytest.mark.parametrize("delta", [0.5, 2])
@pytest.mark.parametrize("p", [1, 3])
def test_a_vanishing_penalty_gives_the_interpolator_or_least_squares(delta, p):
    problem = Problem(delta, 0.3, SKEWED, BILEVEL)
    assert predict(problem, Lp(p), 1e-9).risk == pytest.approx(predict(problem, Lp(p)).risk, rel=1e-6)


@pytest.mark.parametrize("delta", [0.5, 1, 2])
def test_exact_fits_have_the_predicted_risk_and_sparsity(delta):
    problem = Problem(delta, 0.5, SparseGaussian(0.2), BILEVEL)
    draws = [problem.sample(200, seed) for seed in range(16)]
    fits = [regress(data.X, data.y, Lp(1), 0.2).weights for data in draws]
    found = predict(problem, Lp(1), 0.2)
    assert off_by([data.risk(w) for data, w in zip(draws, fits, strict=True)], found.risk) < 3.5
    assert off_by([(w == 0).double().mean().item() for w in fits], found.weights.atoms[0]) < 3.5


def test_least_squares_adds_gaussian_noise_to_the_true_weights():
    problem = Problem(3, 0.5, Gaussian(1, 2))
    found = predict(problem, Lp(1))
    assert found.risk == lower_bound(problem).risk == pytest.approx(0.25 * 3 / 2)
    assert found.weights.atoms == {}
    assert found.weights.cdf([0, 2]) == pytest.approx(stats.norm(1, (4 + 0.25 / 2) ** 0.5).cdf([0, 2]))
    error = predict(Problem(3, 0.5, SKEWED, SAMPLED), Lp(1)).weights.expect(lambda w, b, s: s * (w - b) ** 2)
    assert error == pytest.approx(0.25 / 2)
    assert predict(Problem(1, 0, SKEWED), Lp(1)).risk == predict(Problem(2, 0, SKEWED), Lp(1)).risk == 0


def test_for_a_gaussian_prior_the_best_penalty_is_bayesian_ridge():
    problem = Problem(1.5, 0.5, Gaussian(std=2), BILEVEL)
    bound = lower_bound(problem, penalised=True)
    assert bound.log_concave
    assert bound.risk == pytest.approx(predict(problem, Lp(2), 0.25 / 4).risk, rel=1e-7)
    assert bound.posterior_mean == pytest.approx(bound.risk, rel=1e-7)


def test_message_passing_stops_at_the_largest_fixed_point():
    problem, risk = Problem(0.3, 0.1, Rademacher()), 1.01
    h = np.linspace(-9, 9, 2001)
    for _ in range(200):  # state evolution
        errors = 1 - np.tanh(0.3 / risk + (0.3 / risk) ** 0.5 * h)
        risk = 0.01 + np.average(errors, weights=np.exp(-(h**2) / 2))
    bound = lower_bound(problem, penalised=True)
    assert bound.posterior_mean == pytest.approx(risk, rel=1e-6)
    assert bound.fisher < 0.02 < bound.posterior_mean


@pytest.mark.parametrize(
    "problem",
    [
        Problem(0.01, 0.1, SKEWED),
        Problem(0.3, 0, SparseGaussian(0.3)),
        Problem(0.7, 1e-3, Rademacher()),
        Problem(1, 0.3, Uniform(), SPREAD),
        Problem(1, 1e-3, Laplace()),
        Problem(30, 3, SparseGaussian(0.02), BILEVEL),
        Problem(2, 0.3, by_eigenvalue, SAMPLED),
    ],
)
def test_the_optimum_reaches_a_bound_between_the_posterior_mean_and_every_rival(problem):
    bound = lower_bound(problem, penalised=True)
    assert -1e-5 < predict(problem, *optimal_potential(problem, penalised=True)).risk / bound.risk - 1 < 0.01
    assert problem.sigma**2 <= bound.posterior_mean <= bound.risk * (1 + 1e-6)
    rivals = [predict(problem, Lp(p), penalty).risk for p in (1, 2, 4) for penalty in (1e-3, 0.1, 3)]
    if problem.delta != 1:
        rivals.append(lower_bound(problem).risk)
    assert min(rivals) > bound.risk * (1 - 1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: predict(Problem(1, 0.3, SKEWED), Lp(2)), "peak of double descent"),
        (lambda: lower_bound(Problem(1, 0.3, SKEWED)), "peak of double descent"),
        (lambda: predict(Problem(2, 0.3, SKEWED), Lp(2), -1), "penalty must be"),
        (lambda: predict(Problem(2, 0.3, SKEWED), Lp(2), math.nan), "penalty must be"),
        (lambda: predict(Problem(2, 0.3, SKEWED), Lp(math.inf), 1), "maximum norm"),
        (lambda: predict(Problem(2, 0.3, SKEWED), Entropy()), "leave the domain"),
        (lambda: optimal_potential(Problem(2, 0.3, SKEWED)), "penalised=True"),
        (lambda: optimal_potential(Problem(2, 0, SKEWED), penalised=True), "no unique optimal"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
