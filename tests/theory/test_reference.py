"""The theory against risk.csv, which dense quadrature computed independently to about 1e-6."""

import pytest

from smd.potentials import Lp
from smd.theory import lower_bound, optimal_potential, predict
from tests.theory.problems import problem_of, reference_rows

pytestmark = pytest.mark.parametrize("row", reference_rows("risk.csv"))


@pytest.fixture
def problem(row):
    return problem_of(row)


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
