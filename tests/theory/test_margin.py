import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import integrate, optimize, special, stats

from smd import max_margin
from smd.potentials import ElasticNet, Lp
from smd.theory import (
    Classification,
    Gaussian,
    GaussianMixture,
    Laplace,
    Rademacher,
    SparseGaussian,
    Spectrum,
    predict_margin,
)
from tests.theory.problems import BILEVEL, off_by


def sign(score):
    return score > 0


@pytest.mark.parametrize(
    ("ratio", "margin", "error"),
    [
        (1, 0.7520347, 0.4540513),
        (2, 1.717922, 0.4682102),
        (3, 2.499789, 0.475465),
        (4, 3.184235, 0.479887),
        (6, 4.377764, 0.4850531),
    ],
)
def test_the_l1_margin_matches_an_independent_quadrature(ratio, margin, error):
    found = predict_margin(Classification(ratio, strength=1), Lp(1))
    assert (found.margin, found.error) == pytest.approx((margin, error), rel=1e-6)
    assert found.active * ratio == pytest.approx(found.support)  # a vertex has a weight for each tight sample


def hinge_square(k, c1, c2, strength):
    def integrand(t):
        gap = (k - c1 * t) / c2
        inner = (1 + gap**2) * special.ndtr(gap) + gap * math.exp(-(gap**2) / 2) / math.sqrt(2 * math.pi)
        return (
            2 * special.expit(strength * t) * math.exp(-(t**2) / 2) / math.sqrt(2 * math.pi) * c2**2 * inner
        )

    return integrate.quad(integrand, -10, 10, epsabs=1e-12, epsrel=1e-12)[0]


@pytest.mark.parametrize(("ratio", "strength", "prior"), [(2, 1, Gaussian()), (0.5, 4, SparseGaussian(0.1))])
def test_the_l2_margin_is_the_known_one(ratio, strength, prior):
    """Montanari et al. (2019), isotropic: the largest κ with F(c, √(1 − c²))² ≤ ratio·(1 − c²) for some c."""

    def margin(c):
        across = math.sqrt(1 - c**2)
        return optimize.brentq(lambda k: hinge_square(k, c, across, strength) - ratio * across**2, -20, 20)

    best = optimize.minimize_scalar(lambda c: -margin(c), bounds=(0, 0.99), options={"xatol": 1e-7})
    found = predict_margin(Classification(ratio, strength, prior), Lp(2))
    assert (found.margin, found.angle) == pytest.approx((-best.fun, best.x), rel=1e-5)


def test_without_a_signal_it_is_gardners_capacity():
    found = predict_margin(Classification(3, strength=1e-5), Lp(2))
    k = found.margin
    assert (1 + k**2) * special.ndtr(k) + k * stats.norm.pdf(k) == pytest.approx(3)
    assert found.threshold == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("problem", "p"),
    [
        (Classification(2, 3, SparseGaussian(0.2), BILEVEL), 1),
        (Classification(0.8, 4, lambda variance: Gaussian(0, 1 / variance), BILEVEL), 1.5),
        (Classification(1.5, 2, Laplace(), Spectrum(np.geomspace(0.2, 5, 40)), special.ndtr), 2),
        (Classification(1, 2, GaussianMixture([0.7, 0.3], [0, 1], [0, 0.5]), link=lambda t: t > 0.7), 4),
        (Classification(1, 5, Rademacher(), BILEVEL, lambda t: 0.1 + 0.7 * torch.sigmoid(t)), math.inf),
    ],
    ids=["l1", "l1.5", "l2", "l4", "linf"],
)
def test_simulations_agree(problem, p):
    n, found = 300, predict_margin(problem, Lp(p))
    runs = [(data := problem.sample(n, seed), max_margin(data.X, data.y, Lp(p))) for seed in range(24)]
    assert off_by([best.margin * n ** (1 / p - 0.5) for _, best in runs], found.margin) < 3.5
    assert off_by([data.error(best.weights) for data, best in runs], found.error) < 3.5
    assert off_by([data.angle(best.weights) for data, best in runs], found.angle) < 3.5
    assert off_by([(best.multipliers > 1e-6).double().mean() for _, best in runs], found.support) < 3.5
    if p == 1:
        assert off_by([best.weights.count_nonzero() / n for _, best in runs], found.active) < 3.5


def test_the_exact_error_is_that_on_new_samples():
    data = Classification(1e-4, 2, spectrum=BILEVEL, link=lambda t: special.expit(t - 1)).sample(20)
    for weights in (data.beta, data.beta + 0.3, -data.beta):
        measured = (data.y * (data.X @ weights) < 0).double().mean().item()
        assert data.error(weights) == pytest.approx(measured, abs=0.004)


def test_the_bayes_error_has_closed_forms():
    assert Classification(1, 2, link=special.ndtr).bayes_error == pytest.approx(math.atan(1 / 2) / math.pi)
    assert Classification(1, 2, link=lambda t: t > 1).bayes_error == pytest.approx(special.ndtr(0.5) - 0.5)


def test_the_threshold_is_where_the_margin_vanishes_and_draws_stop_being_separable():
    problem = Classification(0.43, 1)
    least = optimize.minimize_scalar(lambda c: hinge_square(0, c, 1, 1), bounds=(0, 5)).fun
    assert problem.threshold == pytest.approx(least)
    with pytest.raises(ValueError, match=r"not separable at ratio=0.43. That takes more than 0.4389"):
        predict_margin(problem, Lp(1))
    assert 0 < predict_margin(replace(problem, ratio=least + 1e-5), Lp(1)).margin < 1e-4
    below, above = (replace(problem, ratio=ratio).sample(150) for ratio in (0.36, 0.53))
    assert max_margin(above.X, above.y, Lp(2)).margin > 0
    with pytest.raises(ValueError, match="not separable"):
        max_margin(below.X, below.y, Lp(2))


@pytest.mark.parametrize(
    "problem", [Classification(0.05, 1, Rademacher(), link=sign), Classification(500, 0.1)]
)
def test_the_ends_of_the_family_are_its_limits(problem):
    for near, end, tolerance in ((1.0001, 1, 2e-3), (1000, math.inf, 2e-2)):
        assert predict_margin(problem, Lp(near)).margin == pytest.approx(
            predict_margin(problem, Lp(end)).margin, rel=tolerance
        )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Classification(0), "ratio must be positive"),
        (lambda: Classification(1, math.nan), "strength must be positive"),
        (lambda: Classification(1, link=np.tanh), "probability from 0 to 1"),
        (lambda: Classification(1, link=lambda t: special.expit(-t)), "must not decrease"),
        (lambda: Classification(1, link=lambda t: 0 * t + 0.5), "do not depend on the features"),
        (lambda: Classification(10).sample(2), "gives no samples"),
        (lambda: predict_margin(Classification(1), ElasticNet(1)), "needs Lp"),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
