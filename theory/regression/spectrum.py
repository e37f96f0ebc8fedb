"""The distribution of the features' variances."""

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from smd.potentials.coordinates import as_array
from smd.theory.priors.base import Array, as_shares


class Spectrum:
    """The eigenvalues Σᵢᵢ of a diagonal covariance, which the paper calls Λ².

    Args:
        values: A few levels, or a sample of any size, such as the variances of real features.
        weights: The share of the features that has each value. By default they are equal.

    Attributes:
        values: The distinct eigenvalues, in increasing order.
        weights: Their shares.

    Examples:
        >>> Spectrum([4.0, 0.1, 0.1, 0.1])
        Spectrum([0.1, 4.0], weights=[0.75, 0.25])
    """

    def __init__(self, values: ArrayLike | Tensor, weights: ArrayLike | Tensor | None = None) -> None:
        given = np.atleast_1d(as_array(values))
        if given.ndim != 1 or not len(given):
            raise ValueError(
                f"Spectrum needs a flat list of eigenvalues, not a matrix, got shape {given.shape}."
            )
        if not (valid := np.isfinite(given) & (given > 0)).all():
            raise ValueError(f"Spectrum needs positive, finite eigenvalues, got {given[~valid][0]:g}.")
        shares = np.full(len(given), 1 / len(given)) if weights is None else as_shares("A spectrum", weights)
        if shares.shape != given.shape:
            raise ValueError(f"Spectrum needs one weight for each of {len(given)} values, got {shares.size}.")
        distinct, places = np.unique(given[shares > 0], return_inverse=True)
        self.values: Array = distinct
        self.weights: Array = np.bincount(places, shares[shares > 0]).astype(np.float64)

    def __repr__(self) -> str:
        if len(self.values) > 8:
            return f"Spectrum({len(self.values)} values from {self.values[0]:.3g} to {self.values[-1]:.3g})"
        return f"Spectrum({self.values.tolist()}, weights={self.weights.tolist()})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spectrum) and np.array_equal(
            [self.values, self.weights], [other.values, other.weights]
        )

    def __hash__(self) -> int:
        return hash(self.values.tobytes())


ISOTROPIC = Spectrum(1.0)
