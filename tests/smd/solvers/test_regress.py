"""`regress` against other solvers, closed forms, `SMD`, and the conditions for an optimum."""

import math
import pickle

import numpy as np
import pytest
import torch
from scipy.optimize import nnls
from torch.testing import assert_close

from smd import SMD, NotConvergedError, interpolate, regress
from smd.experiments.bench.rivals import coordinate_descents, elastic_net_gap, penalised_clarabel
from smd.potentials import ElasticNet, Entropy, Hypentropy, Lp, Potential, Weighted
from smd.solvers import lagrangian
from tests.cases import EVERY_KIND, OPTIMAL, SKEWED, Powers, ValueOnly, distance, name_of, slow

pytestmark = pytest.mark.usefixtures("one_thread")
WIDE, TALL = (20, 60), (60, 15)
every_shape = pytest.mark.parametrize("shape", [WIDE, TALL], ids=["wide", "tall"])
METHODS = [Lp(1), ElasticNet(0.5), Lp(2), Lp(1.5)]  # one for each way of solving


def noisy(m, n):
    features = torch.randn(m, n, dtype=torch.float64)
    return features, features[:, :3].sum(dim=1) + torch.randn(m, dtype=torch.float64)


def ridge(features, labels, penalty):
    """Return ridge's weights from an SVD, which is accurate for any conditioning."""
    left, singular, right = torch.linalg.svd(features, full_matrices=False)
    return (labels @ left * singular / (singular.square() + penalty)) @ right


def assert_stationary(features, labels, potential, penalty, weights):
    dual = (labels - features @ weights) @ features / penalty
    # Where one map is steep, the other is the fair test.
    by_weight = (potential.inverse(dual) - weights).abs() / weights.abs().max()
    by_dual = (potential.mirror(weights) - dual).abs() / dual.abs().max()
    assert by_weight.minimum(by_dual).max() < 1e-6


@every_shape
@pytest.mark.parametrize("p", [1, 1.1, 1.5, 3, 10])
def test_it_agrees_with_clarabel(p, shape):
    features, labels = noisy(*shape)
    labels = 5 * labels  # or a high power leaves an objective below Clarabel's absolute tolerance
    found = regress(features, labels, Lp(p), 2.0)
    other = torch.from_numpy(penalised_clarabel(p, 2.0, features.numpy(), labels.numpy())[0])
    ours, theirs = (
        (labels - features @ w).square().sum() / 2 + 2 * w.abs().pow(p).sum() / p
        for w in (found.weights, other)
    )
    assert theirs * (1 - 1e-6) < ours < theirs * (1 + 1e-12)
    assert distance(found.weights, other) < 2e-3
    assert found.gap < 1e-9


@pytest.mark.parametrize("shape", [WIDE, TALL, (100, 300)], ids=str)
@pytest.mark.parametrize("l1", [math.inf, 100, 1, 0.01])
def test_the_lasso_and_the_elastic_net_agree_with_scikit_learn(l1, shape):
    features, labels = (x.numpy() for x in noisy(*shape))
    thresholds, ratio = np.abs(labels @ features).max() * np.geomspace(1.1, 0.01, 6), 1 / (1 + 1 / l1)
    potential, penalties = (Lp(1), thresholds) if l1 == math.inf else (ElasticNet(l1), thresholds / l1)
    expected = coordinate_descents()["scikit-learn"](thresholds, ratio, 1e-14, features, labels)
    path = regress(features, labels, potential, penalties).weights.numpy()
    alone = regress(features, labels, potential, penalties[-1]).weights.numpy()
    assert not path[0].any()
    assert np.array_equal(path != 0, expected != 0)
    assert max(distance(path, expected), distance(alone, expected[-1])) < 1e-5
    for threshold, weights in zip(thresholds, path, strict=True):
        assert elastic_net_gap(features, labels, ratio, threshold, weights) < 1e-10


@every_shape
@pytest.mark.parametrize("penalty", [1e-12, 1e-4, 1, 1e12])
def test_ridge_has_its_closed_form(penalty, shape):
    features, labels = noisy(*shape)
    assert (
        distance(regress(features, labels, Lp(2), penalty).weights, ridge(features, labels, penalty)) < 1e-9
    )


@every_shape
@pytest.mark.parametrize(
    "potential", [*EVERY_KIND, OPTIMAL, *slow(ValueOnly()), ElasticNet(50), Powers], ids=name_of
)
def test_the_gradient_of_the_objective_is_zero(potential, shape):
    potential = Powers(torch.linspace(1.2, 5, shape[1]).double()) if potential is Powers else potential
    features, labels = noisy(*shape)
    labels = 5 * labels  # or a high power leaves residuals that are only rounding
    assert_stationary(features, labels, potential, 0.1, regress(features, labels, potential, 0.1).weights)


@pytest.mark.parametrize("potential", [Lp(1.2), Lp(2), OPTIMAL, ElasticNet(30)], ids=name_of)
def test_a_path_that_is_large_enough_to_reuse_its_factors(potential):
    features, labels = noisy(250, 500)
    penalties = [1.0, 0.7, 0.1]
    for penalty, weights in zip(
        penalties, regress(features, labels, potential, penalties).weights, strict=True
    ):
        assert_stationary(features, labels, potential, penalty, weights)


@every_shape
@pytest.mark.parametrize("potential", [Lp(1.5), Lp(3), ElasticNet(0.5), Hypentropy(0.3), SKEWED], ids=name_of)
def test_smd_with_weight_decay_ends_at_the_same_weights(potential, shape):
    features, labels = noisy(*shape)
    features = features / math.sqrt(max(shape))
    weights, bias = (torch.zeros(n, dtype=torch.float64, requires_grad=True) for n in (shape[1], 1))
    groups = [{"params": [weights]}, {"params": [bias], "weight_decay": 0, "potential": Lp(2), "lr": 0.01}]
    optimizer = SMD(groups, lr=0.03, weight_decay=2, potential=potential, scale=None, fused=False)
    for _ in range(400):
        optimizer.zero_grad()
        ((features @ weights + bias - labels).square().sum() / 2).backward()
        optimizer.step()
    found = regress(features, labels, potential, 2, intercept=True)
    assert distance(weights, found.weights) < 1e-6
    assert bias.item() == pytest.approx(found.intercept.item(), abs=1e-6)


@every_shape
@pytest.mark.parametrize("potential", METHODS, ids=repr)
def test_an_intercept_is_the_same_as_centring(potential, shape):
    features, labels = noisy(*shape)
    features, labels = features + 100 * torch.rand(shape[1]), labels + 50
    found = regress(features, labels, potential, 1, intercept=True)
    centred = regress(features - features.mean(dim=0), labels - labels.mean(), potential, 1)
    assert distance(found.weights, centred.weights) < 1e-6
    assert (labels - found.predict(features)).mean().abs() < 1e-10
    assert centred.intercept == 0


@every_shape
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("potential", METHODS, ids=repr)
def test_a_sample_weight_is_the_same_as_repeats(potential, intercept, shape):
    (features, labels), counts = noisy(*shape), torch.arange(shape[0]) % 4
    found = regress(features, labels, potential, 1, intercept=intercept, sample_weight=counts)
    repeats = (x.repeat_interleave(counts, dim=0) for x in (features, labels))
    expected = regress(*repeats, potential, 1, intercept=intercept)
    assert distance(found.weights, expected.weights) < 1e-6
    assert_close(found.intercept, expected.intercept, rtol=0, atol=1e-6)


@every_shape
@pytest.mark.parametrize("potential", METHODS, ids=repr)
def test_each_penalty_and_column_gets_the_answer_that_it_would_alone(potential, shape):
    features, labels = noisy(*shape)
    columns, penalties = torch.stack([labels, 0 * labels, 3 - labels.flip(0)], dim=1), [0.5, 0, 8, 0.5, 2]
    found = regress(features, columns, potential, penalties, intercept=True)
    assert (found.weights.shape, found.intercept.shape) == ((5, shape[1], 3), (5, 3))
    predictions = found.predict(features[:4])
    for place, penalty in enumerate(penalties):
        for index, column in enumerate(columns.T):
            alone = regress(features, column, potential, penalty, intercept=True)
            assert (found.weights[place, :, index] - alone.weights).norm() <= 1e-6 * alone.weights.norm()
            expected = features[:4] @ alone.weights + alone.intercept
            assert_close(predictions[place, :, index], expected, rtol=0, atol=1e-5)


@every_shape
@pytest.mark.parametrize("potential", [*METHODS, Entropy(), OPTIMAL], ids=name_of)
def test_a_start_does_not_change_the_answer(potential, shape):
    features, labels = noisy(*shape)
    expected = regress(features, labels, potential, 0.3).weights
    for start in (expected, 0 * expected, 1e3 * torch.randn(shape[1])):
        assert distance(regress(features, labels, potential, 0.3, start=start).weights, expected) < 1e-6


def test_a_path_takes_fewer_steps_than_its_penalties_alone(monkeypatch):
    steps, search = [], lagrangian.line_search
    monkeypatch.setattr(lagrangian, "line_search", lambda *given: steps.append(1) or search(*given))
    data, penalties = noisy(*WIDE), np.geomspace(10, 0.1, 15)
    regress(*data, Lp(1.2), penalties)
    together = len(steps)
    for penalty in penalties:
        regress(*data, Lp(1.2), penalty)
    assert together < 0.8 * (len(steps) - together)


@pytest.mark.parametrize("penalty", [0, 1e-10])
@pytest.mark.parametrize("potential", [*METHODS, Lp(4), OPTIMAL], ids=name_of)
def test_without_a_penalty_it_is_the_interpolator_or_least_squares(potential, penalty):
    wide, labels = noisy(*WIDE)
    expected = interpolate(wide, labels, potential).weights
    assert distance(regress(wide, labels, potential, penalty).weights, expected) < 1e-6
    # A repeated row with another label is fitted at the labels' mean.
    repeated = regress(torch.cat([wide, wide]), torch.cat([labels + 1, labels - 1]), potential, penalty)
    assert distance(repeated.weights, expected) < 1e-6
    tall, labels = noisy(*TALL)
    assert distance(regress(tall, labels, potential, penalty).weights, ridge(tall, labels, 0)) < 1e-6


def test_a_tiny_penalty_on_the_entropy_is_non_negative_least_squares():
    features, labels = noisy(*TALL)
    assert distance(regress(features, labels, Entropy(), 1e-8).weights, nnls(features, labels)[0]) < 1e-6


def uncleaned(kind, m, n):
    features, labels = noisy(m, n)
    left, singular, right = torch.linalg.svd(features, full_matrices=False)
    extra = [features[:, :9], -2 * features[:, :3], 0 * features[:, :3], 0 * features[:, :2] + 0.1]
    return {
        "repeated and constant columns": (torch.cat([features, *extra], dim=1), labels),
        "repeated rows": (torch.cat([features, features[:7]]), torch.cat([labels, labels[:7] + 1])),
        "uneven columns": (features * torch.logspace(-3, 3, n), labels),
        "uneven rows": (features * torch.logspace(-2, 2, m)[:, None], labels),
        "far from zero": (features + 1e3, labels + 1e2),
        "ill conditioned": (left * torch.logspace(1, -6, len(singular)) @ right, labels),
        "low rank": (left[:, :4] @ right[:4], labels),
        "tiny labels": (features, 1e-8 * labels),
        "booleans": ((features > 1).double(), (labels > 0).double()),
        "one row": (features[:1], labels[:1]),
        "one column": (features[:, :1], labels),
    }[kind]


KINDS = ["repeated and constant columns", "repeated rows", "uneven columns", "uneven rows", "far from zero"]
KINDS += ["ill conditioned", "low rank", "tiny labels", "booleans", "one row", "one column"]


@every_shape
@pytest.mark.parametrize("p", [1, 1.5, 2, *slow(1.05, 3, 10)])
@pytest.mark.parametrize("kind", KINDS)
def test_uncleaned_data_are_solved_to_the_stated_gap(kind, p, shape):
    """Hold the objective against the bound of weak duality, at the best multiple of the residuals."""
    features, labels = uncleaned(kind, *shape)
    size = ridge(features, labels, 1e-2).abs().max()
    for share in (1e-3, 0.1, 10):
        penalty = float(share * labels.norm() * features.abs().median().clamp(min=0.1) / size ** (p - 1))
        weights = regress(features, labels, Lp(p), penalty).weights
        residuals = labels - features @ weights
        primal = residuals @ residuals / 2 + penalty * weights.abs().pow(p).sum() / p
        dual = (residuals @ features / penalty).abs()
        if p == 1:
            residuals, conjugate = residuals / dual.max().clamp(min=1), 0
        else:
            conjugate = dual.pow(p / (p - 1)).sum() * (p - 1) / p
        assert primal - (residuals @ (labels - residuals / 2) - penalty * conjugate) < 1e-6 * primal


@pytest.mark.parametrize("potential", [*METHODS, SKEWED], ids=name_of)
@pytest.mark.parametrize("penalty", [0, 1])
def test_where_the_features_say_nothing_the_weights_minimise_the_potential(potential, penalty):
    bottom = SKEWED.inverse(torch.zeros(3).double()) if potential is SKEWED else torch.zeros(3).double()
    for features, labels in (([[0.1, 2.0, 0.0]] * 7, [1, 2, 3, 4, 5, 6, 7]), ([[0.1, 2.0, 0.0]], [4])):
        found = regress(features, labels, potential, penalty, intercept=True)
        assert_close(found.weights, bottom)
        assert found.predict(features).tolist() == pytest.approx([4] * len(labels))


@pytest.mark.parametrize("p", [1, 2, 3])
def test_factors_act_as_scaled_columns(p):
    (features, labels), factors = noisy(*WIDE), torch.rand(1, 60).double() + 0.1
    plain = regress(features / factors ** (1 / p), labels, Lp(p), 1).weights
    found = regress(features, labels, Weighted(Lp(p), factors), 1).weights
    assert distance(found, plain / factors[0] ** (1 / p)) < 1e-6


@pytest.mark.slow
def test_a_users_potential_may_have_kinks_anywhere():
    class Shifted(Potential):
        def value(self, w):
            return (w - 0.5).abs()

    features, labels = noisy(8, 20)
    expected = regress(features, labels - features.sum(dim=1) / 2, Lp(1), 1).weights + 0.5
    assert distance(regress(features, labels, Shifted(), 1).weights, expected) < 1e-6


def test_a_result_outlives_its_data_and_can_be_pickled():
    features, labels = noisy(*WIDE)
    expected = regress(features.numpy(), labels.tolist(), Lp(3), 1).leave_one_out
    found = regress(features, labels, Lp(3), 1)
    features.zero_(), labels.zero_()
    assert pickle.loads(pickle.dumps(found)).leave_one_out == expected
    (torch.ones(60, requires_grad=True) * found.weights.mul_(2) + found.intercept.add_(1)).sum().backward()


@every_shape
@pytest.mark.parametrize("potential", [*METHODS, ElasticNet(100)], ids=repr)
def test_every_tensor_is_made_on_the_datas_device(potential, shape):
    features, labels = noisy(*shape)
    options = {"intercept": True, "sample_weight": torch.arange(shape[0]) % 7}
    penalties = torch.tensor([0, 0.1, 10])
    expected = regress(features, labels, potential, penalties, **options)
    with torch.device("meta"):  # a tensor made without a device would land here, and hold no numbers
        found = regress(features, labels, potential, penalties, **options)
        errors = found.leave_one_out
    assert found.weights.equal(expected.weights)
    assert errors.equal(expected.leave_one_out)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@every_shape
@pytest.mark.parametrize("potential", [*METHODS, OPTIMAL], ids=name_of)
def test_a_gpu_gives_the_same_fit(potential, shape):
    features, labels = noisy(*shape)
    options = {"intercept": True, "sample_weight": torch.arange(shape[0]) % 7}
    found, expected = (
        regress(own, labels, potential, [10, 20], **options) for own in (features.cuda(), features)
    )
    assert found.weights.is_cuda
    assert distance(found.weights, expected.weights) < 1e-5
    assert distance(found.leave_one_out, expected.leave_one_out) < 1e-4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": -1}, "penalty must be a number or a flat list of them, none negative"),
        ({"penalty": []}, "penalty must be"),
        ({"penalty": [[1]]}, "penalty must be"),
        ({"penalty": math.inf}, "penalty holds NaN or infinity"),
        ({"penalty": "auto"}, "penalty must hold real numbers"),
        ({"potential": Lp(math.inf)}, "the maximum norm is not one"),
        ({"potential": 1.5}, "must be a Potential"),
        ({"potential": ElasticNet(torch.ones(3))}, "X has 2 columns"),
        ({"sample_weight": [1, 2, 3]}, r"one number for each of X's 2 rows, got shape \(3,\)"),
        ({"sample_weight": [1, -1]}, "no negative number"),
        ({"sample_weight": [0, 0]}, "must not be all zero"),
        ({"sample_weight": [1, math.nan]}, "sample_weight holds NaN"),
        ({"start": [1, 2, 3]}, "one weight for each of X's 2 columns"),
        ({"intercept": 0.5}, "intercept must be True or False"),
        ({"y": [1, math.nan]}, "y holds NaN"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        regress(**{"X": [[1, 2], [3, 5]], "y": [1, 2], "potential": Lp(2), "penalty": 1} | options)


def test_predicting_from_other_columns_is_refused():
    with pytest.raises(ValueError, match="X has 3 columns, but the fit had 2"):
        regress([[1, 2]], [1], Lp(2), 1).predict([[1, 2, 3]])


def test_a_solver_that_has_not_converged_raises(monkeypatch):
    monkeypatch.setattr(lagrangian, "_STEPS", 2)
    with pytest.raises(NotConvergedError, match=r"has not converged for Lp\(10\) at penalty 0\.1"):
        regress(*noisy(*WIDE), Lp(10), 0.1)
