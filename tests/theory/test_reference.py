"""The theory against risk.csv, which dense quadrature computed independently to about 1e-6."""

import csv
from pathlib import Path

import pytest

from smd.potentials import Lp
from smd.theory import (
    Gaussian,
    Problem,
    Rademacher,
    SparseGaussian,
    Spectrum,
    lower_bound,
    optimal_potential,
    predict,
)

PRIORS = {
    "sparse-0.3": SparseGaussian(0.3),
    "sparse-0.1": SparseGaussian(0.1),
    "rademacher": Rademacher(),
    "gaussian": Gaussian(),
}
SPECTRA = {"isotropic": Spectrum([1.0]), "bilevel": Spectrum([4.0, 0.1], weights=[0.3, 0.7])}
ROWS = list(csv.DictReader(Path(__file__).with_name("risk.csv").read_text().splitlines()))

pytestmark = pytest.mark.parametrize(
    "row", ROWS, ids=lambda row: "{prior}-{spectrum}-{sigma}-{delta}".format(**row)
)


@pytest.fixture
def problem(row):
    return Problem(float(row["delta"]), float(row["sigma"]), PRIORS[row["prior"]], SPECTRA[row["spectrum"]])


def test_predicted_risks(row, problem):
    for column in ("l1", "l1.5", "l2", "l3", "linf"):
        assert predict(problem, Lp(float(column[1:]))).risk == pytest.approx(float(row[column]), rel=1e-5)


def test_bounds(row, problem):
    bound = lower_bound(problem)
    assert bound.fisher == pytest.approx(float(row["fisher_bound"]), rel=1e-5)
    assert bound.risk == pytest.approx(float(row["convex_bound"]), rel=1e-5)
    assert bound.log_concave is (row["log_concave"] == "true")


def test_the_optimal_potential_reaches_the_bound(row, problem):
    excess = predict(problem, optimal_potential(problem)).risk / float(row["convex_bound"]) - 1
    assert -1e-5 < excess < (1e-5 if row["log_concave"] == "true" else 0.01)
