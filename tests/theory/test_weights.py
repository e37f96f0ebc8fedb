"""The distribution of the weights, against closed forms, its own samples and exact interpolators."""

import math

import numpy as np
import pytest
import torch
from scipy import optimize, stats

from smd.potentials import ElasticNet, Entropy, Lp, Potential
from smd.theory import (
    Gaussian,
    GaussianMixture,
    Laplace,
    Problem,
    Rademacher,
    Spectrum,
    Uniform,
    predict,
    prune,
    quantize,
)
from tests.cases import ValueOnly
from tests.theory.problems import BILEVEL, SAMPLED, SKEWED, SPREAD, by_eigenvalue, off_by, simulate

CASES = [
    (Problem(0.5, 0.3, SKEWED), Lp(1)),
    (Problem(0.4, 0.3, Uniform(), BILEVEL), Lp(math.inf)),
    (Problem(0.4, 0.3, by_eigenvalue, BILEVEL), ElasticNet(1)),
    (Problem(0.3, 0.3, Laplace(), SAMPLED), Lp(3)),
    (Problem(0.3, 0.3, SKEWED), ValueOnly()),
    (Problem(0.3, 0.2, Uniform(0, 2)), Entropy()),
]
every_case = pytest.mark.parametrize(("problem", "potential"), CASES)


def test_l2_on_a_gaussian_prior_gives_gaussian_weights():
    prediction = predict(Problem(0.4, 0.5, Gaussian()), Lp(2))
    weights, w = prediction.weights, np.linspace(-3, 3, 7)
    law = stats.norm(scale=(0.4 + 0.25 * 0.4 / 0.6) ** 0.5)
    assert weights.atoms == {}
    assert weights.density(w) == pytest.approx(law.pdf(w), rel=1e-6)
    assert weights.cdf(w) == pytest.approx(law.cdf(w), rel=1e-6)

    # Given W, the true weight has the mean slope·W.
    slope, cut, size = 0.4 / law.var(), law.ppf(0.9), law.std() * math.sqrt(2 / math.pi)
    kept = 2 * law.expect(lambda x: x * x, lb=cut)
    assert weights.pruned_risk(0.8) == pytest.approx(1.25 + (1 - 2 * slope) * kept, rel=1e-6)
    assert weights.quantized_risk(1) == pytest.approx(1.25 + (1 - 2 * slope) * size**2, rel=1e-6)
    assert (weights.pruned_risk(0), weights.pruned_risk(1)) == pytest.approx((prediction.risk, 1.25))


@pytest.mark.parametrize(("p", "masses"), [(1, [0.7]), (math.inf, [0.35, 0.35])])
def test_a_linear_program_leaves_m_weights_off_its_atoms(p, masses):
    atoms = predict(Problem(0.3, 0.3, Laplace(), SPREAD), Lp(p)).weights.atoms
    assert list(atoms.values()) == pytest.approx(masses, rel=1e-6)


def test_a_users_kinks_become_atoms():
    class Kinked(Potential):
        def value(self, w):
            return (w - 1).abs() + (w + 0.5).abs() + w * w / 10

    weights = predict(Problem(0.5, 0.3, Gaussian()), Kinked()).weights
    draws = weights.sample(20_000).weights
    assert weights.atoms == pytest.approx(
        {x: np.isclose(draws, x, 1e-12).mean() for x in (-0.5, 1.0)}, abs=0.01
    )


@every_case
def test_the_density_the_atoms_and_the_samples_agree(problem, potential):
    prediction = predict(problem, potential)
    weights, draws = prediction.weights, prediction.weights.sample(50_000, seed=0)
    places = np.quantile(draws.weights, np.linspace(0.02, 0.98, 30)) + 1e-3
    assert weights.cdf(places) == pytest.approx((draws.weights[:, None] <= places).mean(axis=0), abs=0.008)
    slopes = (weights.cdf(places + 1e-7) - weights.cdf(places - 1e-7)) / 2e-7
    assert weights.density(places) == pytest.approx(slopes, rel=1e-5, abs=1e-8)
    assert weights.cdf([-math.inf, math.inf]) == pytest.approx([0, 1])
    for place, mass in weights.atoms.items():
        assert np.isclose(draws.weights, place, 1e-12, 0).mean() == pytest.approx(mass, abs=0.008)

    def error(w, beta, variance):
        return variance * (w - beta) ** 2

    assert weights.expect(error) == pytest.approx(prediction.excess_risk, rel=1e-6)
    assert error(*draws).mean() == pytest.approx(prediction.excess_risk, rel=0.05)
    assert weights.expect(lambda w, beta, variance: w <= places[9]) == pytest.approx(
        weights.cdf(places[9]), abs=1e-6
    )


def test_an_expectation_may_jump_in_the_variance():
    weights = predict(Problem(0.3, 0.3, Rademacher(), SAMPLED), Lp(2)).weights
    assert weights.expect(lambda w, beta, variance: variance > 1) == pytest.approx(
        np.mean(SAMPLED.values > 1)
    )


@pytest.mark.parametrize("prior", [Gaussian(), lambda variance: Gaussian(std=variance**-0.25)])
@pytest.mark.parametrize(("count", "tolerance"), [(100, 1e-9), (600, 1e-4)])
def test_a_jump_in_the_variance_that_two_rules_miss_alike(prior, count, tolerance):
    values = np.geomspace(0.01, 100, count)
    weights = predict(Problem(0.5, 0.3, prior, Spectrum(values)), Lp(2)).weights
    for edge in (1.1, 99):
        found = weights.expect(lambda w, beta, variance, edge=edge: variance > edge)
        assert found == pytest.approx(np.mean(values > edge), abs=tolerance)


@pytest.mark.parametrize(("problem", "potential"), CASES[:3])
def test_exact_interpolators_have_the_predicted_risk_once_compressed(problem, potential):
    weights, runs = predict(problem, potential).weights, simulate(problem, potential, seeds=40)
    for share in (0.6, 0.9):
        # For ℓ∞ these shares cut into the atoms.
        assert off_by([data.risk(prune(w, share)) for data, w in runs], weights.pruned_risk(share)) < 3.5
    for bits in (1, 3):
        assert off_by([data.risk(quantize(w, bits)) for data, w in runs], weights.quantized_risk(bits)) < 3.5


def gaussian_grid(bits):
    """Return the step and the mean squared error of the best signed-integer grid for N(0, 1)."""
    codes = np.arange(-(2 ** (bits - 1)), 2 ** (bits - 1))

    def error(step):
        edges = np.array([-np.inf, *(step * (codes[1:] - 0.5)), np.inf])
        masses, moments = np.diff(stats.norm.cdf(edges)), -np.diff(stats.norm.pdf(edges))
        return 1 - 2 * step * codes @ moments + step**2 * codes**2 @ masses

    best = optimize.minimize_scalar(error, bounds=(0.05, 2), options={"xatol": 1e-10})
    return best.x, best.fun


@pytest.mark.parametrize("bits", [2, 3, 4])
def test_gaussian_weights_get_the_optimal_grid_of_signed_integers(bits):
    levels = quantize(torch.from_numpy(stats.norm.ppf((np.arange(100_000) + 0.5) / 100_000)), bits).unique()
    assert 0 in levels
    assert levels.diff().tolist() == pytest.approx([gaussian_grid(bits)[0]] * (2**bits - 1), rel=5e-4)


@pytest.mark.parametrize("bits", [2, 3, 4])
def test_the_quantized_risk_of_gaussian_weights(bits):
    # W is normal, and B's mean given W is slope·W. At the best step, E[Q(W)·W] = E[Q(W)²].
    weights, variance = predict(Problem(0.4, 0.5, Gaussian()), Lp(2)).weights, 0.4 + 0.25 * 0.4 / 0.6
    kept, slope = variance * (1 - gaussian_grid(bits)[1]), 0.4 / variance
    assert weights.quantized_risk(bits) == pytest.approx(1.25 + (1 - 2 * slope) * kept, rel=5e-4)


@pytest.mark.parametrize("bits", [1, 2, 4, 8, 16])
def test_pruned_weights_stay_zero_and_do_not_move_the_grid(bits):
    weights = prune(torch.randn(2000), 0.9)
    changed = quantize(weights, bits)
    assert not changed[weights == 0].any()
    assert changed[weights != 0].equal(quantize(weights[weights != 0], bits))
    assert len(changed[weights != 0].unique()) <= 2**bits
    assert not quantize(torch.zeros(3), bits).any()


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize("unit", [1e-200, 1.0, -1.0, 1e200])
def test_the_grid_beats_plain_rounding_in_any_units(bits, unit):
    normal = torch.randn(500, dtype=torch.float64)
    for weights in (normal, prune(normal, 0.9), normal**3, normal.abs(), normal.sign(), normal[:3]):
        step = weights.abs().max() / (2 ** (bits - 1) - 1)
        plain = ((weights / step).round() * step - weights).norm()
        assert (quantize(weights * unit, bits) / unit - weights).norm() <= plain + 1e-6


@every_case
def test_quantize_gives_the_predicted_risk_on_a_large_sample_of_the_limit(problem, potential):
    weights = predict(problem, potential).weights
    w, beta, variances = weights.sample(20_000 if isinstance(potential, ValueOnly) else 200_000)
    for bits in (1, 2, 4):
        errors = problem.sigma**2 + variances * (quantize(torch.from_numpy(w), bits).numpy() - beta) ** 2
        assert off_by(errors, weights.quantized_risk(bits)) < 3.5


def test_the_atom_at_zero_stays_there_at_one_bit():
    # Half of ℓ1's weights are zero, and the others become ±size.
    problem = Problem(0.5, 0.3, Laplace())
    weights = predict(problem, Lp(1)).weights
    size = weights.expect(lambda w, beta, _: abs(w)) / 0.5
    expected = 0.3**2 + weights.expect(lambda w, beta, _: (size * np.sign(w) - beta) ** 2)
    assert weights.quantized_risk(1) == pytest.approx(expected, rel=1e-6)


def test_compression_keeps_the_shape_and_the_dtype_and_the_original():
    weights = torch.randn(4, 5).T.bfloat16()
    original = weights.clone()
    for changed in (prune(weights, 0.5), quantize(weights, 2)):
        assert (changed.shape, changed.dtype) == (weights.shape, weights.dtype)
    assert prune(weights, 0.5).count_nonzero() == 10
    assert weights.equal(original)


@pytest.mark.parametrize("share", [0, 0.3, 0.5, 1])
def test_pruning_breaks_ties_as_a_stable_sort_does(share):
    weights = torch.randint(-3, 4, (200,), generator=torch.Generator().manual_seed(0)).float()
    weights[7] = torch.nan
    expected = weights.index_fill(0, weights.abs().argsort(stable=True)[: round(200 * share)], 0)
    torch.testing.assert_close(prune(weights, share), expected, equal_nan=True)


@pytest.mark.parametrize(("delta", "sigma"), [(0.4, 0.3), (0.05, 3.0)])
def test_functions_with_a_jump_or_a_kink_in_the_true_weight(delta, sigma):
    """For ℓ2 and a normal prior, W = δ·V and B are jointly normal."""
    found = predict(Problem(delta, sigma, Gaussian()), Lp(2))
    spread, correlation = found.excess_risk**0.5, (1 + found.risk / delta) ** -0.5
    for function, expected in [
        (lambda w, beta, _: abs(w - beta) < 0.1, 2 * stats.norm.cdf(0.1 / spread) - 1),
        (lambda w, beta, _: abs(w - beta) < 0.003, 2 * stats.norm.cdf(0.003 / spread) - 1),
        (lambda w, beta, _: abs(w - beta), spread * (2 / math.pi) ** 0.5),
        (lambda w, beta, _: w * beta > 0, 0.5 + math.asin(correlation) / math.pi),
    ]:
        assert found.weights.expect(function) == pytest.approx(expected, abs=1e-4)


def test_a_jump_in_the_true_weight_under_each_kind_of_prior():
    priors = {0.5: Laplace(0.2, 1), 1.0: Uniform(0, 2), 2.0: GaussianMixture([0.7, 0.3], [0, 1], [0, 0.5])}
    weights = predict(Problem(0.3, 0.5, priors.get, Spectrum(list(priors))), Lp(1.5)).weights
    above = [stats.laplace.sf(0.5, 0.2), 0.75, 0.3 * stats.norm.sf(0.5, 1, 0.5)]
    found = weights.expect(lambda w, beta, variance: variance * (beta > 0.5))
    assert found == pytest.approx(np.mean(np.multiply(list(priors), above)), abs=1e-4)
