import math

import numpy as np
import pytest
import torch
from sklearn.datasets import load_breast_cancer
from torch.testing import assert_close

from smd import NotConvergedError, NotSeparableError, max_margin
from smd.experiments.bench.rivals import separators
from smd.potentials import ElasticNet, Lp
from smd.solvers import hull

NORMS = [1, 1.05, 1.5, 2, 4, 30, math.inf]
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")),
]


def case(kind, shape=(30, 60)):
    rng = np.random.default_rng(0)
    m, n = {"tall": (3000, 8), "one row": (1, 5), "one column": (9, 1), "crowded": (70, 40)}.get(kind, shape)
    X = rng.standard_normal((m, n))
    X = {
        "signs": np.sign(X),
        "repeats": X[np.arange(m) % 12],
        "low rank": X[:, :3] @ rng.standard_normal((min(n, 3), n)),
        "offset": X + 30,
        "columns": X * 10 ** rng.uniform(-2, 2, n),
        "rows": X * 10 ** rng.uniform(-2, 2, (m, 1)),
    }.get(kind, X)
    scores = rng.standard_normal(m) if kind in ("wide", "crowded", "offset") else X @ rng.standard_normal(n)
    return X, np.where(scores > 0, 1.0, -1.0)


KINDS = [
    "wide",
    "tall",
    "one row",
    "one column",
    "crowded",
    "signs",
    "repeats",
    "low rank",
    "offset",
    "columns",
    "rows",
]


@pytest.mark.parametrize("p", NORMS)
@pytest.mark.parametrize("kind", KINDS)
def test_the_multipliers_prove_the_margin(kind, p):
    assert_proved(*case(kind), p)


@pytest.mark.parametrize("p", [1, 1.5, math.inf])
@pytest.mark.parametrize("shape", [(130, 40), (2000, 40), (200_000, 10)], ids=str)
@pytest.mark.parametrize("kind", ["plain", "signs", "repeats", "low rank", "columns", "rows"])
def test_many_samples_with_a_tiny_margin(kind, shape, p):
    assert_proved(*case(kind, shape), p)


def test_repeated_samples_change_nothing_and_take_no_share():
    X, y = case("signs", (100, 30))
    once, often = max_margin(X, y, Lp(1.5)), max_margin(np.tile(X, (500, 1)), np.tile(y, 500), Lp(1.5))
    assert_close(often.weights, once.weights, rtol=0, atol=1e-6)
    assert often.multipliers.count_nonzero() <= 100


def assert_proved(X, y, p):
    found = max_margin(X, y, Lp(p))
    weights, shares = found.weights.numpy(), found.multipliers.numpy()
    assert (np.linalg.norm(weights, p), shares.sum(), shares.min() >= 0) == pytest.approx((1, 1, True))
    assert found.margin == pytest.approx((y * (X @ weights)).min(), rel=1e-9)
    bound = np.linalg.norm(shares * y @ X, 1 / (1 - 1 / p) if p > 1 else math.inf)  # by Hölder's inequality
    assert bound == pytest.approx(found.margin, rel=1e-6)
    assert found.gap <= 1e-6


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("p", [1, 2, 3, 10, math.inf])
def test_raw_breast_cancer_has_a_margin_of_a_hundred_millionth_of_its_features(p, dtype):
    X, y = load_breast_cancer(return_X_y=True)
    assert_proved(X.astype(dtype), 2.0 * y - 1, p)


@pytest.mark.parametrize("p", [1, 1.5, 3, math.inf])
@pytest.mark.parametrize("shape", [(20, 50), (80, 10)], ids=str)
@pytest.mark.parametrize("seed", range(2))
def test_rows_and_columns_of_any_sizes_far_from_zero(seed, shape, p):
    rng, (X, y) = np.random.default_rng(seed), case("plain", shape)
    X = np.c_[X + 1000, np.ones(len(X))] * 10 ** rng.uniform(-4, 4, shape[1] + 1)
    X *= 10 ** rng.uniform(-4, 4, (len(X), 1))
    found = max_margin(X, y, Lp(p))
    weights, shares = found.weights.numpy(), found.multipliers.numpy()
    assert (np.linalg.norm(weights, p), shares.sum(), shares.min() >= 0) == pytest.approx((1, 1, True))
    # The margin and Hölder's bound, each to within the rounding of its sums.
    assert (y * (X @ weights) + 1e-15 * np.abs(X) @ np.abs(weights)).min() >= found.margin > 0
    point = (np.abs(shares * y @ X) - 3e-15 * shares @ np.abs(X)).clip(0)
    assert np.linalg.norm(point, 1 / (1 - 1 / p) if p > 1 else math.inf) < found.margin * (1 + 1e-6)
    assert p > 1 or np.count_nonzero(weights) <= len(X)


def test_a_solver_that_stops_short_does_not_call_the_data_inseparable(monkeypatch):
    monkeypatch.setattr(hull, "_STEPS", 1)
    with pytest.raises(NotConvergedError, match="the margin lies between"):
        max_margin(*case("crowded"), Lp(3))


def test_features_far_from_zero_reach_the_l1_vertex():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        X, y = 300 + rng.standard_normal((40, 50)), rng.choice([-1.0, 1.0], 40)
        found = max_margin(X, y, Lp(1))
        assert np.abs(found.multipliers.numpy() * y @ X).max() == pytest.approx(found.margin, rel=1e-6)
        assert found.weights.count_nonzero() <= 40


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("p", [1, 1.5, 2, 4, math.inf])
def test_other_solvers_find_the_same_classifier(p, device):
    X, y = case("wide")
    found = max_margin(torch.tensor(X, device=device, requires_grad=True), y, Lp(p))
    assert found.weights.device.type == device
    for solver in separators(p).values():
        weights = solver(X, y)
        assert found.margin == pytest.approx(1 / np.linalg.norm(weights, p), rel=1e-6)
        assert_close(found.weights.cpu().numpy(), weights * found.margin, rtol=0, atol=1e-3)
    if p == 1:
        assert np.array_equal(found.weights.cpu().numpy() != 0, weights != 0)


@pytest.mark.parametrize("p", [1, 3, math.inf])
def test_labels_and_units_may_come_in_any_usual_form(p):
    X, y = case("wide")
    expected = max_margin(X, y, Lp(p))
    for labels in (y > 0, (y > 0).astype(int)[:, None], y.tolist()):
        assert_close(max_margin(X, labels, Lp(p)).weights, expected.weights, rtol=0, atol=0)
    for unit in (1e-100, 1e100):
        assert max_margin(X * unit, y, Lp(p)).margin == pytest.approx(expected.margin * unit, rel=1e-7, abs=0)


@pytest.mark.parametrize("p", [1, 2, math.inf])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda X, y: (np.vstack([X, X[:1]]), np.append(y, -y[0])),
        lambda X, y: (X[:, :5], y),
        lambda X, y: (X * (np.arange(len(X)) != 3)[:, None], y),
        lambda X, y: ([[1.0], [2.0]], [0, 1]),
        lambda X, y: ([[1, 0], [-1, 0], [0, 1]], [1, 1, 1]),
        lambda X, y: (case("tall")[0], case("tall")[1] * (1 - 2 * (np.arange(3000) == 1234))),
        lambda X, y: ((X[:, :5] @ X[:5]).astype(np.float32), y),
        lambda X, y: (X[:, :5] * np.logspace(-8, 8, 5) * np.logspace(-6, 6, 30)[:, None], y),
    ],
    ids=[
        "opposite twins",
        "too few features",
        "zeros",
        "needs an intercept",
        "touching",
        "one wrong in 3,000",
        "only by the rounding of float32",
        "in any units",
    ],
)
def test_data_that_cannot_be_separated_are_refused(spoil, p):
    with pytest.raises(NotSeparableError, match="not separable"):
        max_margin(*spoil(*case("wide")), Lp(p))


@pytest.mark.parametrize(
    ("X", "y", "potential", "message"),
    [
        ([[1.0], [2.0]], [1, 2], Lp(2), "labels -1 and 1, or 0 and 1, got 1, 2"),
        ([[1.0], [2.0], [3.0]], [-1, 0, 1], Lp(2), "got -1, 0, 1"),
        ([[1.0], [math.nan]], [1, 0], Lp(2), "X holds NaN"),
        ([[1.0], [2.0]], [1], Lp(2), "one label for each"),
        ([[1.0], [2.0]], [[1, 0], [0, 1]], Lp(2), "one column of labels"),
        ([[1.0]], [1], ElasticNet(1), "needs Lp"),
    ],
)
def test_a_mistake_is_named(X, y, potential, message):
    with pytest.raises((ValueError, TypeError), match=message):
        max_margin(X, y, potential)
