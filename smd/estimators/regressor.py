"""Linear regression with a learned potential, as a scikit-learn estimator."""

import math
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from smd.estimators import selection
from smd.potentials import Lp, Potential, Rescaled
from smd.potentials.base import require_potential
from smd.theory.inference.design import Design
from smd.theory.priors.base import Array


class MirrorRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Linear regression that learns the best convex penalty, ψ*, from the data.

        minimise ‖y − Xw − b‖² / 2 + penalty·Σ ψ(sⱼ·wⱼ)        sⱼ is feature j's standard deviation

    Message passing estimates the weights' prior and the noise, which give ψ* and its penalty with no
    cross-validation. For dense weights ψ* is ridge's parabola, and for sparse ones like the elastic net.
    Ridge takes its place where the leave-one-out estimate prefers ridge. If message passing does not settle,
    the fit is never worse than the best ridge by that estimate. Nothing is random.

    The message passing is VAMP (Rangan, Schniter and Fletcher, 2019), and the leave-one-out estimate is that
    of Rahnama Rad and Maleki (2020).

    Args:
        potential: The ψ to use for the standardised features' weights. By default it is learned.
        penalty: The factor of a given potential. By default it has the least leave-one-out error.

    Attributes:
        coef_: The n weights, in the features' own units. A constant feature's is 0.
        intercept_: b.
        potential_: The potential in the features' own units, so that the fit is
            `regress(X, y, potential_, penalty_, intercept=True)`. Its `.potential` is ψ.
        penalty_: Its factor.
        estimated_risk_: The leave-one-out estimate of the squared error on a new sample, or NaN where
            `regress` has none.

    If y has several columns, each is fitted separately, and every attribute has an entry for each.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(100, 300))
        >>> y = 3 * X[:, 0] - 2 * X[:, 1] + rng.normal(size=100)
        >>> model = MirrorRegressor().fit(X, y)
        >>> model.coef_[:2].round().tolist()
        [3.0, -2.0]
    """

    def __init__(self, potential: Potential | None = None, penalty: float | None = None) -> None:
        self.potential = potential
        self.penalty = penalty

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit m × n features to m labels, or to a column of them for each target."""
        self._check_parameters()
        features, labels = validate_data(self, X, y, multi_output=True, y_numeric=True, ensure_min_samples=2)
        design, targets = Design(features), np.asarray(labels, dtype=np.float64).reshape(len(labels), -1).T
        fits = [self._fit_target(design, target) for target in targets]
        weights = np.zeros((len(fits), len(design.stds)))
        weights[:, design.varies] = [fit.weights for fit in fits]
        weights /= design.stds

        def by_target(values: Any) -> Any:
            return values[0] if labels.ndim == 1 else values

        self.coef_: Array = by_target(weights)
        self.intercept_: float | Array = by_target(targets.mean(axis=1) - weights @ design.means)
        self.potential_: Rescaled | list[Rescaled] = by_target(
            [Rescaled(fit.potential, design.stds) for fit in fits]
        )
        self.penalty_: float | Array = by_target(np.array([fit.penalty for fit in fits]))
        self.estimated_risk_: float | Array = by_target(np.array([fit.risk for fit in fits]))
        return self

    def predict(self, X: ArrayLike) -> Array:
        """Return X·coef_ + intercept_."""
        check_is_fitted(self)
        return np.asarray(validate_data(self, X, reset=False) @ self.coef_.T + self.intercept_)

    def _fit_target(self, design: Design, target: Array) -> selection.Fit:
        labels = target - target.mean()
        if not design.n or np.ptp(target) == 0:
            return selection.constant(design, labels, Lp(2), 1.0)
        if self.potential is None:
            return selection.learn(design, labels)
        if self.penalty is None:
            return selection.tune(design, labels, self.potential)
        return selection.solve(design, labels, self.potential, float(self.penalty))

    def _check_parameters(self) -> None:
        if self.potential is not None:
            require_potential(self.potential)
            if self.potential.coordinate_shape():
                raise ValueError(
                    f"MirrorRegressor needs one ψ for all standardised features, but {self.potential} varies "
                    "by coordinate. smd.regress takes that, on the features as they are."
                )
        if self.penalty is None:
            return
        if self.potential is None:
            raise ValueError("A penalty needs a potential to multiply. Pass both, or let both be learned.")
        if not (isinstance(self.penalty, Real) and 0 <= float(self.penalty) < math.inf):
            raise ValueError(f"penalty must be a finite number that is not negative, got {self.penalty!r}.")
