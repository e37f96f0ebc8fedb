"""Priors, spectra and simulations that the theory's tests share."""

import csv
from pathlib import Path

import numpy as np
import pytest

from smd import interpolate
from smd.theory import Gaussian, GaussianMixture, Problem, Rademacher, SparseGaussian, Spectrum

SKEWED = GaussianMixture(weights=[0.7, 0.3], means=[0, 1], stds=[0, 0.5])
BILEVEL = Spectrum([4.0, 0.1], weights=[0.3, 0.7])
SPREAD = Spectrum([100.0, 0.01], weights=[0.1, 0.9])
SAMPLED = Spectrum(10 ** np.random.default_rng(0).uniform(-2, 2, 500))

PRIORS = {f"sparse-{density}": SparseGaussian(density) for density in (0.1, 0.2, 0.3)}
PRIORS |= {"rademacher": Rademacher(), "gaussian": Gaussian()}
SPECTRA = {"isotropic": Spectrum([1.0]), "bilevel": BILEVEL}


def reference_rows(name):
    rows = csv.DictReader(Path(__file__).with_name(name).read_text().splitlines())
    return [pytest.param(row, id="{prior}-{spectrum}-{sigma}-{delta}".format(**row)) for row in rows]


def problem_of(row):
    return Problem(float(row["delta"]), float(row["sigma"]), PRIORS[row["prior"]], SPECTRA[row["spectrum"]])


def by_eigenvalue(variance):
    return SparseGaussian(0.2) if variance > 1 else Rademacher()


def simulate(problem, potential, n=300, seeds=24):
    """Return each draw with its exact interpolator's weights."""
    draws = (problem.sample(n, seed) for seed in range(seeds))
    return [(data, interpolate(data.X, data.y, potential.bind(data.variances)).weights) for data in draws]


def off_by(samples, predicted):
    """Return the distance in standard errors, which must be small enough to mean something."""
    error = np.std(samples, ddof=1) / len(samples) ** 0.5
    assert error < 0.06 * abs(predicted)
    return abs(np.mean(samples) - predicted) / error
