"""`fit_problem` against the problems that made its data, and message passing against exact fits."""

import math

import numpy as np
import pytest
import torch

from smd import regress
from smd.experiments.bench.regression_data import simulate
from smd.potentials import Lp
from smd.theory import (
    CorrelationWarning,
    Gaussian,
    GaussianMixture,
    Laplace,
    Problem,
    Rademacher,
    SparseGaussian,
    fit_problem,
    lower_bound,
    optimal_potential,
    predict,
)
from smd.theory.inference import message_passing
from smd.theory.inference.design import Design
from smd.theory.inference.learning import learn_penalty
from smd.theory.inference.message_passing import MessagePassing
from tests.cases import distance, slow
from tests.theory.problems import BILEVEL, SKEWED

pytestmark = pytest.mark.filterwarnings("error")
SPARSE = Problem(0.8, 0.5, SparseGaussian(0.1))


@pytest.mark.parametrize(
    "problem",
    [
        Problem(0.3, 0.3, SparseGaussian(0.3)),
        Problem(0.4, 0.1, GaussianMixture([0.8, 0.15, 0.05], [0, -2, 5], [0, 0, 0.2])),
        *slow(
            Problem(0.3, 0.1, SparseGaussian(0.1)),
            Problem(0.5, 0.5, SparseGaussian(0.2), BILEVEL),
            Problem(0.5, 0.5, Rademacher(), BILEVEL),
            Problem(0.7, 0.3, Rademacher()),
            Problem(0.3, 0.5, Gaussian(3, 1)),
            Problem(0.5, 0.3, SKEWED),
            Problem(0.5, 0.3, Laplace()),
        ),
    ],
)
def test_the_fitted_optimum_is_within_3_percent_of_the_true_bound(problem):
    data = problem.sample(2000, seed=5)
    fitted = fit_problem(data.X, data.y)
    assert predict(problem, optimal_potential(fitted)).risk < 1.03 * lower_bound(problem).risk
    penalised = predict(problem, *optimal_potential(fitted, penalised=True)).risk
    assert penalised < 1.03 * lower_bound(problem, penalised=True).risk


def test_the_problem_is_in_the_datas_units():
    data = Problem(2, 0.5, SparseGaussian(0.2)).sample(400, seed=0)
    fitted = fit_problem(7 + 30 * data.X, 5 * data.y - 2)
    assert fitted.delta == 2
    assert fitted.sigma == pytest.approx(2.5, rel=0.08)
    assert fitted.spectrum.values == pytest.approx([900], rel=0.01)
    assert fitted.prior.second_moment == pytest.approx(data.beta.square().mean().item() / 36, rel=0.15)


@pytest.mark.parametrize("shared", ["as they are", "standardised"])
def test_with_uneven_columns_the_predicted_risk_is_that_of_the_bound_optimum(shared):
    data, rng = SPARSE.sample(600, seed=0), np.random.default_rng(0)
    scales = torch.from_numpy(rng.choice([0.03, 1, 3], 600))
    beta = data.beta / scales if shared == "standardised" else data.beta
    X = data.X * scales
    y = X @ beta + data.y - data.X @ data.beta
    fitted = fit_problem(torch.cat([X, torch.ones(len(X), 1)], dim=1), y)
    assert isinstance(fitted.prior, GaussianMixture) == (shared == "as they are")
    assert fitted.delta == 0.8  # the constant column is not counted
    potential, penalty = optimal_potential(fitted, penalised=True)
    weights = regress(X, y, potential.bind(fitted.variances[:-1]), penalty).weights
    risk = 0.25 + (scales * (weights - beta)).square().mean().item()
    assert risk == pytest.approx(predict(fitted, potential, penalty).risk, rel=0.15)


def test_correlated_features_get_a_warning_with_their_measure():
    X, y, *_ = simulate(300, 400, 0.1, 0.6, 0.2, seed=0)
    with pytest.warns(CorrelationWarning, match="leave_one_out"):
        fitted = fit_problem(X, y)
    assert fitted.correlation == pytest.approx(2 * 0.6**2 / (1 - 0.6**2), rel=0.05)


def test_a_run_that_has_not_settled_gets_a_warning(monkeypatch):
    monkeypatch.setattr(message_passing, "_MOST_STEPS", 2)
    data = SPARSE.sample(200, seed=0)
    with pytest.warns(RuntimeWarning, match="has not settled"):
        fit_problem(data.X, data.y)


@pytest.mark.parametrize(("m", "n", "correlation"), [(150, 300, 0), (150, 300, 0.9), (300, 50, 0.9)])
def test_message_passing_ends_at_the_minimiser_under_its_potential(m, n, correlation):
    X, y, *_ = simulate(m, n, 0.05, correlation, 0.1, seed=0)
    design = Design(X)
    learned = learn_penalty(MessagePassing(design, y - y.mean()))
    exact = regress(design.features, y, learned.potential, learned.penalty, intercept=True).weights
    assert learned.settled
    assert distance(torch.from_numpy(learned.weights), exact) < 0.05


def test_message_passing_settles_on_blocks_of_nearly_equal_features():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 60)).repeat(rng.geometric(0.03, 60), axis=1)
    X += 0.3 * rng.normal(size=X.shape)
    y = X[:, rng.choice(X.shape[1], 4)].sum(axis=1) + 2 * rng.normal(size=200)
    learned = learn_penalty(MessagePassing(Design(X), y - y.mean()))
    assert learned.settled
    assert learned.penalty == pytest.approx(4, rel=0.25)


@pytest.mark.parametrize("shape", [(12, 30), (30, 12)])
def test_a_designs_leave_one_out_residuals_are_those_of_refits(shape):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=shape), rng.normal(size=shape[0])
    design = Design(np.hstack([X, X[:, :2]]))
    refits = [
        y[i]
        - regress(np.delete(design.features, i, 0), np.delete(y, i), Lp(2), 0.3, intercept=True)
        .predict(design.features[[i]])
        .item()
        for i in range(len(y))
    ]
    assert design.ridge_leave_one_out(y - y.mean(), np.array([0.3]))[:, 0] == pytest.approx(refits, rel=1e-6)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (np.ones(5), np.arange(5), "needs a matrix X"),
        (np.eye(5), np.eye(5), "one by one"),
        (np.eye(5), [1, 2, 3, 4, math.nan], "y holds NaN"),
        (np.full((5, 2), math.inf), np.arange(5), "X holds NaN or infinity"),
        (np.eye(2), [1, 2], "at least 3 samples"),
        (np.eye(5), np.ones(5), "y is constant"),
        (np.full((7, 2), 0.1), np.arange(7), "Every column of X is constant"),
        (1e200 * np.eye(5), np.arange(5), "overflow"),
    ],
)
def test_bad_input_is_named(X, y, message):
    with pytest.raises(ValueError, match=message):
        fit_problem(X, y)
