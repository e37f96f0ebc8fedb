"""A user's features, standardised and decomposed once for every ridge regression on them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh

from smd.theory.priors.base import Array

_ROUNDING = 8 * np.finfo(np.float64).eps  # a column's standard deviation over its mean, if it is constant
_MOST_CORRELATION = 0.1  # up to which `predict` is within a few percent
_NULL = 1e-13  # an eigenvalue over the largest, below which it is the rounding of the Gram matrix


class Design:
    """The columns of an m × n matrix that vary, centred and scaled to variance 1, and their thin SVD U·S·Vᵀ.

    The SVD comes from the Gram matrix of the shorter side, which is several times faster.

    Attributes:
        means: Each given column's mean.
        stds: Each given column's standard deviation, or 1 for a constant one.
        varies: Whether each given column is among the `features`.
        features: The standardised columns.
        eigenvalues: The squares of the singular values that are not zero.
        basis: U, with a column for each of those.
    """

    def __init__(self, X: NDArray[Any]) -> None:
        self.means: Array = X.mean(axis=0, dtype=np.float64)
        features = np.subtract(X, self.means, dtype=np.float64, order="C")
        leftover = features.mean(axis=0)  # the rounding of a large mean, which could pass for variation
        features -= leftover
        self.means += leftover
        stds = np.sqrt(np.einsum("ij,ij->j", features, features) / len(X))
        if not np.isfinite(stds).all():
            raise ValueError("X has numbers so large that their squares overflow. Rescale it.")
        self.varies = stds > _ROUNDING * np.abs(self.means)
        self.stds: Array = np.where(self.varies, stds, 1.0)
        features /= self.stds
        self.features: Array = features if self.varies.all() else features[:, self.varies]

        # S·Vᵀ is kept as a product of two matrices, which saves multiplying them.
        if self.m <= self.n:
            self.eigenvalues, self.basis = _decompose(self.features @ self.features.T)
            self._outer, self._inner = self.basis.T, self.features
        else:
            self.eigenvalues, vectors = _decompose(self.features.T @ self.features)
            self.basis = self.features @ (vectors / np.sqrt(self.eigenvalues))
            self._outer, self._inner = np.diag(np.sqrt(self.eigenvalues)), vectors.T

    @property
    def m(self) -> int:
        """The number of samples."""
        return len(self.features)

    @property
    def n(self) -> int:
        """The number of features that vary."""
        return int(self.features.shape[1])

    def forward(self, weights: Array) -> Array:
        """Return the weights' predictions in the basis: S·Vᵀ·w."""
        return np.asarray(self._outer @ (self._inner @ weights))

    def adjoint(self, coordinates: Array) -> Array:
        """Return the transpose of `forward` at a vector of the basis: V·S·c."""
        return np.asarray((coordinates @ self._outer) @ self._inner)

    def penalties(self, per_decade: int) -> Array:
        """Return increasing ridge penalties, from one that is all but 0 to one that leaves no weights."""
        low, high = np.log10(self.eigenvalues[[0, -1]]) + np.array([-4, 3])
        return np.logspace(low, high, round(per_decade * (high - low)))

    def ridge(self, labels: Array, penalty: float) -> Array:
        """Return the weights of ridge regression on centred labels."""
        return self.adjoint(labels @ self.basis / (self.eigenvalues + penalty))

    def ridge_leave_one_out(self, labels: Array, penalties: Array) -> Array:
        """Return ridge's exact leave-one-out residuals, with an intercept, in a column for each penalty."""
        coordinates, squares = labels @ self.basis, self.basis**2
        lost = penalties / (self.eigenvalues[:, None] + penalties)
        residuals, spare = self.basis @ (lost * coordinates[:, None]), squares @ lost
        if len(self.eigenvalues) < self.m - 1:  # otherwise these terms are only rounding
            residuals += (labels - self.basis @ coordinates)[:, None]
            spare += np.maximum(1 - 1 / self.m - squares.sum(axis=1), 0)[:, None]
        return np.asarray(residuals / spare)

    @property
    def correlation(self) -> float:
        """The sum of a feature's squared correlations with the others, on average, beyond chance."""
        squares = float(self.eigenvalues @ self.eigenvalues) / self.m**2
        return max(squares / self.n - 1 - (self.n - 1) / (self.m - 1), 0.0)

    @property
    def is_correlated(self) -> bool:
        """Whether the `correlation` is too high for the theory of independent features."""
        return self.correlation > _MOST_CORRELATION + 8 / self.m  # its standard error is about 2/m


def _decompose(gram: Array) -> tuple[Array, Array]:
    values, vectors = eigh(gram, overwrite_a=True, check_finite=False, driver="evd")
    first = np.searchsorted(values, _NULL * values.max(initial=0), side="right")
    return values[first:], vectors[:, first:]
