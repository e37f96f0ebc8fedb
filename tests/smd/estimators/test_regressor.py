"""`MirrorRegressor` against scikit-learn's models and checks, and against `regress`."""

import math
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_diabetes
from sklearn.linear_model import ElasticNetCV, Lasso, LassoCV, RidgeCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler, scale
from sklearn.utils.estimator_checks import check_estimator

from smd import SMD, NotConvergedError, regress
from smd.estimators import MirrorRegressor, selection
from smd.experiments.bench.regression_data import simulate
from smd.potentials import (
    ByVariance,
    ElasticNet,
    Entropy,
    Lp,
    Potential,
    Rescaled,
    Weighted,
    load_potential,
    save_potential,
)
from smd.theory.inference import message_passing
from tests.cases import distance

SPARSE = simulate(80, 160, 0.04, 0.6, 0.1, seed=0)
ALPHAS = np.logspace(-3, 5, 81)


def held_out_error(model, split):
    return np.mean((model.fit(split.X, split.y).predict(split.test_X) - split.test_y) ** 2)


def uneven(X):
    rng = np.random.default_rng(0)
    return (X + rng.uniform(-50, 50, X.shape[1])) * 10 ** rng.uniform(-5, 5, X.shape[1])


@pytest.mark.slow
@pytest.mark.parametrize("model", [MirrorRegressor(), MirrorRegressor(Lp(1.5), 0.1)], ids=repr)
def test_scikit_learns_checks(model):
    check_estimator(model)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Objective did not converge")
@pytest.mark.parametrize(("density", "correlation"), [(0.03, 0), (0.1, 0.7), (1, 0.7)])
def test_the_error_is_near_the_best_rivals_and_its_own_estimate(density, correlation):
    splits = [simulate(150, 250, density, correlation, 0.1, seed) for seed in range(6)]
    rivals = RidgeCV(ALPHAS), LassoCV(alphas=30, eps=1e-2), ElasticNetCV(alphas=30, eps=1e-2)
    best = min(
        np.mean([held_out_error(make_pipeline(StandardScaler(), x), s) for s in splits]) for x in rivals
    )
    models = [MirrorRegressor() for _ in splits]
    error = np.mean(list(map(held_out_error, models, splits)))
    assert error < 1.03 * best
    assert np.mean([model.estimated_risk_ for model in models]) == pytest.approx(error, rel=0.15)


def test_weights_of_one_sign_are_fitted_far_better_than_by_the_lasso():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(150, 300)), rng.uniform(1, 2, 300) * (np.arange(300) < 40)
    y = X @ weights + rng.normal(size=150)
    ours, lasso = (
        np.square(x.fit(X, y).coef_ - weights).sum() for x in (MirrorRegressor(), LassoCV(alphas=30))
    )
    assert ours < 0.7 * lasso


@pytest.mark.parametrize("model", [MirrorRegressor(), MirrorRegressor(ElasticNet(1))], ids=repr)
def test_regress_reproduces_the_fit_from_a_saved_potential(model, tmp_path):
    X = uneven(SPARSE.X)
    model.fit(X, SPARSE.y)
    save_potential(model.potential_, tmp_path / "psi.json")
    fit = regress(X, SPARSE.y, load_potential(tmp_path / "psi.json"), model.penalty_, intercept=True)
    assert fit.weights.numpy() * X.std(axis=0) == pytest.approx(model.coef_ * X.std(axis=0), abs=1e-6)
    assert fit.intercept.item() == pytest.approx(model.intercept_, abs=1e-4)
    assert fit.leave_one_out.item() == pytest.approx(model.estimated_risk_, rel=1e-4)


def test_smd_ends_at_the_fit():
    X, y, *_ = simulate(60, 30, 0.2, 0.3, 0.3, seed=0)
    X = (X - X.mean(axis=0)) * np.geomspace(0.01, 100, 30)
    model = MirrorRegressor().fit(X, y)
    assert not model.potential_.potential.is_euclidean()
    X, y, w = torch.from_numpy(X), torch.from_numpy(y - y.mean()), torch.zeros(30, dtype=torch.float64)
    optimizer = SMD(
        [w], 0.01, 0.9, potential=model.potential_, weight_decay=model.penalty_, scale=None, fused=False
    )
    for _ in range(500):
        w.grad = (X @ w - y) @ X
        optimizer.step()
    assert distance(X @ w, X @ torch.from_numpy(model.coef_)) < 1e-6


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_offsets_and_constant_columns_change_nothing(unit):
    expected = MirrorRegressor().fit(SPARSE.X, SPARSE.y)
    X = np.hstack([uneven(SPARSE.X), np.full((80, 2), [0.0, 0.1])])
    model = MirrorRegressor().fit(X, unit * (SPARSE.y + 100))
    assert model.predict(X) / unit - 100 == pytest.approx(expected.predict(SPARSE.X), abs=1e-4)
    assert model.estimated_risk_ / unit**2 == pytest.approx(expected.estimated_risk_, rel=1e-3)
    assert model.coef_[-2:].tolist() == [0, 0]


def test_duplicated_columns_share_their_weight():
    model = MirrorRegressor()
    doubled = SPARSE._replace(X=SPARSE.X.repeat(2, axis=1), test_X=SPARSE.test_X.repeat(2, axis=1))
    assert held_out_error(model, doubled) < 1.1 * held_out_error(MirrorRegressor(), SPARSE)
    assert model.coef_[::2] == pytest.approx(model.coef_[1::2], abs=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(60, 5), (60, 120)])
@pytest.mark.parametrize("weights", [[1, 1, 1], [2, -0.5, 0]])
def test_noiseless_labels_give_the_true_weights(shape, weights):
    X = np.random.default_rng(0).normal(size=shape)
    model = MirrorRegressor().fit(X, X[:, :3] @ weights + 4)
    assert model.coef_ == pytest.approx(np.pad(weights, (0, shape[1] - 3)), abs=1e-3)


def test_constant_labels_or_features_leave_the_mean():
    assert MirrorRegressor().fit(SPARSE.X, np.full(80, 0.1)).predict(SPARSE.test_X[:2]) == pytest.approx(0.1)
    model = MirrorRegressor().fit(np.ones((3, 2)), [0, 1, 5])
    assert model.predict([[4, 2]]) == pytest.approx(2)
    assert model.estimated_risk_ == pytest.approx((3**2 + 1.5**2 + 4.5**2) / 3)


@pytest.mark.parametrize("seed", range(4))
def test_an_unsettled_fit_is_no_worse_than_ridge_by_leave_one_out(seed, monkeypatch):
    monkeypatch.setattr(message_passing, "_MOST_STEPS", 1)
    X, y, *_ = simulate(50, 100, 1, 0.9, 0.2, seed)
    ridge = RidgeCV(ALPHAS[::10]).fit(scale(X), y)
    assert MirrorRegressor().fit(X, y).estimated_risk_ <= -ridge.best_score_ * (1 + 1e-9)


def test_a_solver_that_fails_leaves_ridge(monkeypatch):
    def fail(*_, **__):
        raise NotConvergedError

    monkeypatch.setattr(selection, "regress", fail)
    model = MirrorRegressor().fit(SPARSE.X, SPARSE.y)
    ridge = RidgeCV([model.penalty_]).fit(scale(SPARSE.X), SPARSE.y)
    assert model.predict(SPARSE.X) == pytest.approx(ridge.predict(scale(SPARSE.X)), abs=1e-8)
    assert model.estimated_risk_ == pytest.approx(-ridge.best_score_)


def test_with_l1_and_a_penalty_it_is_the_standardised_lasso():
    lasso = make_pipeline(StandardScaler(), Lasso(3 / 80, tol=1e-12, max_iter=10**5)).fit(SPARSE.X, SPARSE.y)
    model = MirrorRegressor(Lp(1), penalty=3).fit(SPARSE.X, SPARSE.y)
    assert model.predict(SPARSE.test_X) == pytest.approx(lasso.predict(SPARSE.test_X), abs=1e-6)


@pytest.mark.parametrize("potential", [Lp(1.2), Lp(2), Lp(4), Entropy()], ids=repr)
def test_a_given_potential_gets_the_penalty_with_the_least_estimate(potential):
    X, y, *_ = simulate(40, 20, 0.3, 0.5, 0.3, seed=1)
    path = regress(scale(X), y, potential, np.logspace(-2, 5, 30), intercept=True).leave_one_out
    assert MirrorRegressor(potential).fit(X, y).estimated_risk_ == pytest.approx(path.min().item(), rel=0.01)


def test_several_targets_in_a_data_frame_are_fitted_one_by_one_and_repeatably():
    X = pd.DataFrame(SPARSE.X).add_prefix("x")
    targets = pd.DataFrame({"sparse": SPARSE.y, "dense": X.sum(axis=1)})
    model = pickle.loads(pickle.dumps(MirrorRegressor().fit(X, targets)))
    assert list(model.feature_names_in_) == list(X.columns)
    for place, name in enumerate(targets):
        single = MirrorRegressor().fit(X, targets[name])
        assert model.predict(X)[:, place] == pytest.approx(single.predict(X), abs=1e-7)
        assert model.penalty_[place] == pytest.approx(single.penalty_)
        assert np.array_equal(single.coef_, MirrorRegressor().fit(X, targets[name]).coef_)


def test_a_grid_search_over_a_pipeline_finds_the_better_potential():
    X, y = load_diabetes(return_X_y=True)
    pipeline = make_pipeline(PolynomialFeatures(2), MirrorRegressor())
    grid = [{"mirrorregressor__potential": [None]}, {"mirrorregressor": [MirrorRegressor(Lp(2), 1e-3)]}]
    search = GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(X, y)
    assert search.best_index_ == 0
    assert search.best_score_ > 0.45


class Boxed(Potential):
    domain = (-1, 1)

    def value(self, w):
        return w * w


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MirrorRegressor(1.5).fit(*SPARSE[:2]), "must be a Potential"),
        (lambda: MirrorRegressor(penalty=1).fit(*SPARSE[:2]), "needs a potential"),
        (lambda: MirrorRegressor(Lp(1), -1).fit(*SPARSE[:2]), "penalty must be"),
        (lambda: MirrorRegressor(Lp(1), [1, 2]).fit(*SPARSE[:2]), "penalty must be"),
        (lambda: MirrorRegressor(Lp(math.inf)).fit(*SPARSE[:2]), "maximum norm"),
        (lambda: MirrorRegressor(ByVariance(ElasticNet)).fit(*SPARSE[:2]), "bind"),
        (lambda: MirrorRegressor(Weighted(Lp(2), torch.ones(160))).fit(*SPARSE[:2]), "varies by coordinate"),
        (lambda: MirrorRegressor().fit(SPARSE.X, SPARSE.y * math.nan), "NaN"),
        (lambda: MirrorRegressor().fit(SPARSE.X[:1], SPARSE.y[:1]), "1 sample"),
        (lambda: Rescaled(Boxed(), 2), "cannot be rescaled"),
        (lambda: Rescaled(Lp(2), [1, 0]), "scales must be finite and positive"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_without_scikit_learn_the_import_names_the_extra():
    code = "import sys; sys.modules['sklearn'] = None; import smd.estimators"
    assert (
        "smd-torch[estimators]"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
