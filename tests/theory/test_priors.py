"""Each prior's integrals against SciPy's, and its samples against its integrals."""

import math

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.integrate import quad

from smd.potentials import Lp
from smd.theory import (
    Gaussian,
    GaussianMixture,
    Laplace,
    Problem,
    Rademacher,
    SparseGaussian,
    Uniform,
    fit_prior,
    lower_bound,
    optimal_potential,
    predict,
)
from tests.theory.problems import SKEWED, SPREAD

PRIORS = {
    Laplace(0.5, 2): (stats.laplace(0.5, 2), [0.5]),
    Uniform(-1, 3): (stats.uniform(-1, 4), [-1, 3]),
    Gaussian(1, 2): (stats.norm(1, 2), [1]),
}


@pytest.mark.filterwarnings("ignore:The occurrence of roundoff")  # a score of 0 has no relative error
@pytest.mark.parametrize("prior", PRIORS, ids=repr)
@pytest.mark.parametrize(("v", "tau"), [(0.4, 1e-3), (3.002, 1e-3), (-2, 0.7), (900, 1e3)])
def test_the_noisy_view_matches_quadrature(prior, v, tau):
    law, kinks = PRIORS[prior]
    low, high = max(v - 12 * tau, -90), min(v + 12 * tau, 90)

    def mean(function):
        def integrand(b):
            return function(b) * law.pdf(b) * math.exp(-(((v - b) / tau) ** 2) / 2) / (tau * math.tau**0.5)

        return quad(
            integrand, low, high, points=[x for x in kinks if low < x < high], epsabs=0, epsrel=1e-10
        )[0]

    density, at = mean(lambda b: 1), (np.array([[v]], dtype=float), np.array([[tau]]))
    blur, (points, shares) = prior.blur(*at), prior.posterior(*at)
    assert blur.density.item() == pytest.approx(density, rel=1e-8)
    assert blur.score.item() == pytest.approx(mean(lambda b: b - v) / tau**2 / density, rel=1e-7, abs=1e-8)
    curvature = (mean(lambda b: (b - v) ** 2) / tau**2 / density - 1) / tau**2
    assert blur.curvature.item() == pytest.approx(curvature, abs=1e-7 / tau**2)
    assert (shares * points**2).sum() == pytest.approx(mean(lambda b: b * b) / density, rel=1e-8)
    rise = prior.cdf(at[0] + 1e-4 * tau, at[1]) - prior.cdf(at[0] - 1e-4 * tau, at[1])
    assert rise.item() / (2e-4 * tau) == pytest.approx(density, rel=1e-5)


@pytest.mark.parametrize("prior", [*PRIORS, SKEWED, Rademacher(), SparseGaussian(0.1)], ids=repr)
def test_a_prior_samples_what_it_integrates(prior):
    rng = np.random.default_rng(0)
    draws = prior.sample(100_000, rng)
    assert np.mean(draws**2) == pytest.approx(prior.second_moment, rel=0.03)
    test = stats.kstest(
        draws + 0.1 * rng.normal(size=len(draws)), lambda v: prior.cdf(v[None], np.array([[0.1]]))[0]
    )
    assert test.pvalue > 0.01


@pytest.mark.parametrize(("delta", "sigma"), [(0.01, 10), (0.99, 0), (0.5, 0.3)])
def test_a_laplace_prior_has_the_risk_of_its_gaussian_scale_mixture(delta, sigma):
    variances = np.exp(np.arange(-34, 4, 0.25))  # they are exponentially distributed
    mixture = GaussianMixture(0.25 * variances * np.exp(-variances), 0 * variances, variances**0.5)
    one, other = (Problem(delta, sigma, prior, SPREAD) for prior in (Laplace(), mixture))
    assert predict(one, Lp(1)).risk == pytest.approx(predict(other, Lp(1)).risk, rel=1e-6)
    assert lower_bound(one).risk == pytest.approx(lower_bound(other).risk, rel=1e-6)


@pytest.mark.parametrize(("delta", "sigma"), [(0.01, 10), (0.99, 0.01), (0.5, 0.3)])
def test_a_uniform_prior_has_the_risk_of_its_quadrature_nodes(delta, sigma):
    nodes, shares = np.polynomial.legendre.leggauss(60)
    one, other = (
        Problem(delta, sigma, p) for p in (Uniform(0, 2), GaussianMixture(shares / 2, nodes + 1, 0 * nodes))
    )
    assert predict(one, Lp(10)).risk == pytest.approx(predict(other, Lp(10)).risk, rel=1e-6)
    assert lower_bound(one).risk == pytest.approx(lower_bound(other).risk, rel=1e-6)


@pytest.mark.parametrize("prior", [SKEWED, Rademacher(), Laplace(), Uniform(), Gaussian(3, 0.01)], ids=repr)
def test_a_fitted_prior_predicts_what_its_source_does(prior):
    draws = prior.sample(200_000, np.random.default_rng(0))
    fitted = fit_prior(torch.from_numpy(draws).view(400, -1).requires_grad_())
    assert (fitted.mean, fitted.second_moment) == pytest.approx((draws.mean(), np.mean(draws**2)), abs=1e-5)
    one, other = (Problem(0.5, 0.2, own) for own in (fitted, prior))
    assert predict(one, Lp(1)).risk == pytest.approx(predict(other, Lp(1)).risk, rel=0.015)
    assert predict(other, optimal_potential(one)).risk == pytest.approx(lower_bound(other).risk, rel=0.01)


def test_a_fit_shows_no_negative_zeros():
    assert repr(fit_prior([-1.0, -1.0, -0.0, -0.0])) == "GaussianMixture([0.5, 0.5], [-1.0, 0.0], [0.0, 0.0])"


def test_a_fit_finds_the_atoms_and_no_more_gaussians_than_there_are():
    fitted = fit_prior(SKEWED.sample(20_000, np.random.default_rng(0)))
    found = np.stack([fitted.weights, fitted.means, fitted.stds])
    np.testing.assert_allclose(found, [[0.7, 0.3], [0, 1], [0, 0.5]], atol=0.015)
