"""`interpolate` against other solvers, and against the conditions for an optimum."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from smd import NotConvergedError, interpolate
from smd.experiments.bench.rivals import interpolators
from smd.potentials import ElasticNet, Entropy, Lp, Potential, Weighted
from smd.solvers import newton
from tests.cases import EVERY_KIND, OPTIMAL, Powers, ValueOnly, distance, name_of

NORMS = [1, 1.1, 1.5, 2, 3, 10, math.inf]


def gaussian(m=20, n=60):
    return torch.randn(m, n, dtype=torch.float64), torch.randn(m, dtype=torch.float64)


def assert_certified(features, labels, p, found):
    """Hold the weights against the bound that weak duality gives for the multipliers."""
    features, labels = (torch.as_tensor(x).double() for x in (features, labels))
    conjugate = math.inf if p == 1 else 1 / (1 - 1 / p)
    multipliers = found.multipliers / found.multipliers.abs().max()
    bound = multipliers @ labels / (multipliers @ features).norm(conjugate)
    assert found.weights.norm(p).item() == pytest.approx(bound.item(), rel=1e-6)
    assert distance(features @ found.weights, labels) < 1e-6
    assert max(found.residual, found.gap) < 1e-6


@pytest.mark.parametrize("p", NORMS)
def test_it_agrees_with_clarabel_and_highs(p):
    features, labels = gaussian()
    found = interpolate(features, labels, Lp(p))
    for solve in interpolators(p).values():
        other = solve(features.numpy(), labels.numpy())
        assert found.weights.norm(p).item() == pytest.approx(np.linalg.norm(other, p), rel=1e-6)
        assert distance(found.weights, other) < 2e-3


@pytest.mark.parametrize(
    "potential",
    [*EVERY_KIND, OPTIMAL, ValueOnly(), ElasticNet(50), Powers(torch.linspace(1.2, 5, 60))],
    ids=name_of,
)
def test_the_weights_are_those_of_a_dual_in_the_row_space(potential):
    features, labels = gaussian()
    found = interpolate(features, labels, potential)
    assert_close(found.dual, found.multipliers @ features)
    assert distance(features @ found.weights, labels) < 1e-9
    # Where one map is steep, the other is the fair test.
    by_weight = (potential.inverse(found.dual) - found.weights).abs() / found.weights.abs().max()
    by_dual = (potential.mirror(found.weights) - found.dual).abs() / found.dual.abs().max()
    assert by_weight.minimum(by_dual).max() < 1e-6


def awkward(kind):
    features, labels = gaussian()
    left, _, right = torch.linalg.svd(features, full_matrices=False)
    square, narrow = torch.randn(60, 60).double(), torch.randn(20, 5) @ torch.randn(5, 60)
    return {
        "one row": (features[:1], labels[:1]),
        "square": (square, square[0]),
        "tall": (features.T, labels @ features),
        "duplicate rows": (
            torch.cat([features, features[:7], 0 * features[:1]]),
            torch.cat([labels, labels[:7], 0 * labels[:1]]),
        ),
        "duplicate columns": (torch.cat([features, features[:, :9], 0 * features], dim=1), labels),
        "uneven columns": (features * torch.logspace(-3, 3, 60), labels),
        "uneven rows": (features * torch.logspace(-4, 4, 20)[:, None], labels * torch.logspace(-4, 4, 20)),
        "ill conditioned": (left * torch.logspace(0, -6, 20) @ right, labels),
        "tiny labels": (features, 1e-8 * labels),
        "sparse truth": (features, features[:, :2].sum(dim=1)),
        "low rank in float32": (narrow, narrow @ torch.randn(60)),
        "booleans": (features > 0, labels > 0),
    }[kind]


@pytest.mark.parametrize("p", [1, 1.1, 2, 10, math.inf])
@pytest.mark.parametrize(
    "kind",
    [
        "one row",
        "square",
        "tall",
        "duplicate rows",
        "duplicate columns",
        "uneven columns",
        "uneven rows",
        "ill conditioned",
        "tiny labels",
        "sparse truth",
        "low rank in float32",
        "booleans",
    ],
)
def test_awkward_equations_are_solved_to_the_stated_accuracy(kind, p):
    features, labels = awkward(kind)
    assert_certified(features, labels, p, interpolate(features, labels, Lp(p)))


@pytest.mark.parametrize("p", [1, 1.01, 50, math.inf])
def test_a_larger_problem(p):
    features, labels = gaussian(300, 700)
    assert_certified(features, labels, p, interpolate(features, labels, Lp(p)))


@pytest.mark.parametrize("kind", ["square", "sparse truth", "uneven columns"])
def test_a_power_in_the_hundreds(kind):
    features, labels = awkward(kind)
    labels = labels / interpolate(features, labels, Lp(math.inf)).weights.abs().max()  # or ψ′ would overflow
    assert_certified(features, labels, 300, interpolate(features, labels, Lp(300)))


def test_the_linear_programs_end_on_a_vertex():
    features, labels = gaussian()
    assert interpolate(features, labels, Lp(1)).weights.count_nonzero() == 20
    sizes = interpolate(features, labels, Lp(math.inf)).weights.abs()
    assert (sizes == sizes.max()).sum() == 41


@pytest.mark.parametrize("p", [1, 3])
def test_factors_act_as_scaled_columns(p):
    (features, labels), factors = gaussian(), torch.rand(1, 60).double() + 0.1
    plain = interpolate(features / factors ** (1 / p), labels, Lp(p)).weights
    assert (
        distance(
            interpolate(features, labels, Weighted(Lp(p), factors)).weights, plain / factors[0] ** (1 / p)
        )
        < 1e-6
    )


def test_a_users_potential_may_be_straight():
    class Size(Potential):
        def value(self, w):
            return w.abs()

    features, labels = gaussian(8, 20)
    assert_certified(features, labels, 1, interpolate(features, labels, Size()))


@pytest.mark.parametrize("potential", [Lp(1), Lp(3), Lp(math.inf), ElasticNet()], ids=repr)
def test_zero_labels_give_zero_weights(potential):
    found = interpolate(gaussian()[0], torch.zeros(20), potential)
    assert not found.weights.any()
    assert found.residual == found.gap == 0
    assert not interpolate(torch.zeros(2, 3), torch.zeros(2), potential).weights.any()


def test_arrays_lists_columns_and_parameters_give_one_answer():
    features, labels = (x.float() for x in gaussian())
    expected, array = interpolate(features, labels, Lp(3)).weights, features.numpy().copy()
    array.flags.writeable = False
    for given in [
        (array, labels.numpy()[:, None]),
        (features.tolist(), labels.tolist()),
        (array[::-1], labels.flip(0)),
        (torch.nn.Parameter(features), labels),
        (features.to_sparse(), labels),
    ]:
        assert_close(interpolate(*given, Lp(3)).weights, expected)


@pytest.mark.parametrize("kind", ["duplicate rows", "uneven columns", "tall"])
@pytest.mark.parametrize("potential", [Lp(1), Lp(2), Lp(3), Lp(math.inf), ElasticNet()], ids=repr)
def test_each_column_of_y_gets_the_answer_that_it_would_alone(potential, kind):
    features, labels = awkward(kind)
    columns = torch.stack([labels, 0 * labels, 1e-9 * features.sum(dim=1)], dim=1)
    found = interpolate(features, columns, potential)
    assert (found.weights.shape, found.multipliers.shape) == ((features.shape[1], 3), columns.shape)
    assert_close(found.dual, features.T @ found.multipliers)
    assert max(found.residual, found.gap) < 1e-6
    for column, weights in zip(columns.T, found.weights.T, strict=True):
        alone = interpolate(features, column, potential).weights
        assert (weights - alone).norm() <= 1e-6 * alone.norm()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("kind", ["duplicate rows", "uneven columns"])
@pytest.mark.parametrize(
    "potential", [Lp(1), Lp(3), Lp(math.inf), OPTIMAL, Weighted(Lp(2), torch.ones(60))], ids=repr
)
def test_a_gpu_gives_the_same_weights(potential, kind):
    features, labels = awkward(kind)
    found = interpolate(features.cuda(), labels.cuda(), potential)
    assert found.weights.is_cuda
    assert distance(found.weights, interpolate(features, labels, potential).weights) < 1e-5


@pytest.mark.parametrize("kind", ["duplicate rows", "uneven columns"])
@pytest.mark.parametrize("potential", [Lp(1), Lp(3), Lp(math.inf), ElasticNet()], ids=repr)
def test_every_tensor_is_made_on_the_datas_device(potential, kind):
    features, labels = awkward(kind)
    expected = interpolate(features, labels, potential).weights
    with torch.device("meta"):  # a tensor made without a device would land here, and hold no numbers
        assert interpolate(features, labels, potential).weights.equal(expected)


@pytest.mark.parametrize(
    ("features", "labels", "potential", "message"),
    [
        ([[1, 2, 3], [0, 1, 1], [1, 2, 3]], [1, 2, 1.5], Lp(1), "3 equations of rank 2, and they contradict"),
        ([[0, 0]], [1], Lp(2), "contradict"),
        ([[1, 2], [1, 2]], [[1, 1], [1, 2]], Lp(2), "No weights fit column 1 of y"),
        ([[1, 2]], [[[1]]], Lp(2), r"got shape \(1, 1, 1\)"),
        ([[1, math.nan]], [1], Lp(2), r"X holds NaN or infinity, first at \[0, 1\]"),
        ([[1, 2]], [math.inf], Lp(2), "y holds NaN"),
        ([1, 2], [1], Lp(2), "X must be a matrix"),
        ([[1, 2]], [1, 2], Lp(2), "one label for each of X's 1 rows"),
        ([["a", "b"]], [1], Lp(2), "real numbers"),
        ([[1, 2]], [1], 2, "must be a Potential"),
        ([[1, 2]], [1], ElasticNet(torch.ones(3)), "X has 2 columns"),
        ([[1, 2]], [1], Weighted(Lp(math.inf), [1, 2]), "cannot be weighted"),
    ],
)
def test_bad_input_is_named(features, labels, potential, message):
    with pytest.raises((ValueError, TypeError), match=message):
        interpolate(features, labels, potential)


def test_labels_that_no_positive_weights_fit_raise():
    with pytest.raises(NotConvergedError, match="no weights between 0 and inf"):
        interpolate([[1.0, 2.0]], [-1.0], Entropy())


def test_a_solver_that_has_not_converged_raises(monkeypatch):
    monkeypatch.setattr(newton, "_STEPS", 2)
    with pytest.raises(NotConvergedError, match="has not converged"):
        interpolate(*gaussian(), Lp(10))
