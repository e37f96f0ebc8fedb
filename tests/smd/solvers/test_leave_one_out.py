"""The leave-one-out estimate against true refits, and the fits for which it is refused."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from smd import NoEstimateError, interpolate, regress
from smd.potentials import ElasticNet, Entropy, Lp, Potential, Weighted
from tests.cases import OPTIMAL, distance, name_of, slow

pytestmark = pytest.mark.usefixtures("one_thread")


def correlated(m, n):
    """Return features whose neighbours have a correlation of 0.6, and labels from a sparse truth."""
    places = torch.arange(n, dtype=torch.float64)
    mixing = torch.linalg.cholesky(0.6 ** (places - places[:, None]).abs())
    features = torch.randn(m, n, dtype=torch.float64) @ mixing.T / math.sqrt(n)
    return features, 3 * features[:, ::10].sum(dim=1) + 0.3 * torch.randn(m, dtype=torch.float64)


def refitted(features, labels, potential, penalty, sample_weight=None, **options):
    """Return each sample's residual under a fit to the others."""
    residuals = []
    for left_out in torch.eye(len(labels), dtype=torch.bool):
        shares = None if sample_weight is None else sample_weight[~left_out]
        fit = regress(
            features[~left_out], labels[~left_out], potential, penalty, sample_weight=shares, **options
        )
        residuals.append(labels[left_out] - fit.predict(features[left_out]))
    return torch.cat(residuals)


def assert_near(found, truth):
    assert np.corrcoef(found.leave_one_out_residuals, truth)[0, 1] > 0.97
    assert found.leave_one_out.item() == pytest.approx(truth.square().mean().item(), rel=0.2)


@pytest.mark.parametrize("shape", [(12, 30), (12, 11), (20, 5)], ids=str)
@pytest.mark.parametrize("penalty", [0, 1e-9, 0.3])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_it_is_exact_for_ridge(weighted, intercept, penalty, shape):
    features, labels = correlated(*shape)
    features, shares = features + 1, torch.arange(shape[0]).double() % 7 if weighted else None
    options = {"intercept": intercept, "sample_weight": shares}
    found, truth = (
        regress(features, labels, Lp(2), penalty, **options),
        refitted(features, labels, Lp(2), penalty, **options),
    )
    assert distance(found.leave_one_out_residuals, truth) < 1e-6
    assert found.leave_one_out.item() == pytest.approx(np.average(truth.square(), weights=shares), rel=1e-6)


def test_it_is_exact_for_a_quadratic_whose_factors_span_many_orders():
    features, labels = correlated(12, 30)
    potential = Weighted(Lp(2), torch.logspace(-14, 16, 30, dtype=torch.float64))
    # In these units the potential is ℓ2's, and a pseudo-inverse is accurate.
    scaled, truth = features / potential.factors.sqrt(), []
    for left_out in torch.eye(12, dtype=torch.bool):
        weights = torch.linalg.pinv(scaled[~left_out]) @ labels[~left_out]
        truth.append(labels[left_out] - scaled[left_out] @ weights)
    assert distance(interpolate(features, labels, potential).leave_one_out_residuals, torch.cat(truth)) < 1e-6


@pytest.mark.parametrize("potential", [Lp(1.5), *slow(Lp(3), ElasticNet(0.5))], ids=name_of)
def test_it_is_near_the_refits_of_an_interpolator(potential):
    features, labels = correlated(80, 300)
    assert_near(interpolate(features, labels, potential), refitted(features, labels, potential, 0))


@pytest.mark.parametrize("shape", [(80, 200), (80, 30)], ids=str)
@pytest.mark.parametrize(
    "potential", [Lp(1), ElasticNet(1), *slow(Lp(1.2), Lp(4), OPTIMAL, Entropy())], ids=name_of
)
def test_it_is_near_the_refits_with_a_penalty(potential, shape):
    features, labels = correlated(*shape)
    found = regress(features + 1, labels + 5, potential, 0.3, intercept=True)
    assert_near(found, refitted(features + 1, labels + 5, potential, 0.3, intercept=True))


def test_straight_and_curved_pieces_together_are_the_limit_of_a_slight_curvature():
    class Huber(Potential):
        def __init__(self, curvature):
            self.curvature = curvature

        def value(self, w):
            return torch.where(w.abs() < 1, w * w / 2, w.abs() - 0.5) + self.curvature * w * w / 2

        def mirror(self, w):
            return w.clamp(-1, 1) + self.curvature * w

    features, labels = correlated(40, 80)
    straight, curved = (regress(features, labels, Huber(own), 0.2, intercept=True) for own in (0, 1e-6))
    assert 3 < (straight.weights.abs() > 1).sum() < 30
    assert distance(straight.leave_one_out_residuals, curved.leave_one_out_residuals) < 1e-4


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("penalty", [0, 1e-6, 0.3])
def test_centred_features_count_as_an_intercept(penalty, dtype):
    features, labels = correlated(20, 60)
    features[:, 0] = 0.1
    truth = refitted(features, labels, Lp(2), penalty, intercept=True)
    features, labels = (own.to(dtype) - own.to(dtype).mean(dim=0) for own in (features + 3, labels))
    found = regress(features, labels, Lp(2), penalty) if penalty else interpolate(features, labels, Lp(2))
    assert distance(found.leave_one_out_residuals, truth) < 1e-4


def test_repeated_and_empty_columns_change_nothing_for_the_lasso():
    features, labels = correlated(40, 60)
    repeated = torch.cat([features, features, 0 * features[:, :1]], dim=1)
    found, expected = (regress(own, labels, Lp(1), 0.2).leave_one_out for own in (repeated, features))
    assert found.item() == pytest.approx(expected.item(), rel=1e-6)


def test_a_path_has_an_estimate_for_each_penalty_and_column_and_infinity_where_none_holds():
    features, labels = correlated(30, 90)
    columns, penalties = torch.stack([labels, -2 * labels], dim=1), [0.3, 1e-6, 100]
    found = regress(features, columns, Lp(1), penalties)
    assert found.leave_one_out_residuals.shape == (3, 30, 2)
    assert found.leave_one_out[1].tolist() == [math.inf] * 2
    assert_close(found.leave_one_out[0, 1], regress(features, -2 * labels, Lp(1), 0.3).leave_one_out)
    assert_close(found.leave_one_out[2], columns.square().mean(dim=0))  # all the weights are zero


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda X, y: interpolate(X, y, Lp(1)), r"interpolator of Lp\(1\), which is straight"),
        (lambda X, y: interpolate(X, y, Lp(math.inf)), "which is straight"),
        (lambda X, y: interpolate(X, y, ElasticNet(1e3)), "degrees of freedom"),
        (lambda X, y: interpolate(X, y, Lp(1.01)), "degrees of freedom"),
        (lambda X, y: interpolate(X[[0, 0, 1]], y[[0, 0, 1]], Lp(3)), "rows depend on one another"),
        (lambda X, y: regress(X, y, Lp(1), 1e-6), "60 of the 60 samples have leverage 1"),
        (lambda X, y: regress(X, y, Lp(1), [1e-6, 1e-5]), "leverage 1"),
        (lambda X, y: regress(X, y, Lp(1), 0.015), "degrees of freedom"),
        (lambda X, y: regress(X[:1], y[:1], Lp(2), 1, intercept=True), "at least two samples"),
    ],
)
def test_it_is_refused_where_it_does_not_hold(fit, message):
    found = fit(*correlated(60, 200))
    with pytest.raises(NoEstimateError, match=message):
        _ = found.leave_one_out
