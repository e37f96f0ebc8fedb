"""The equations X·w = y, made independent and well conditioned."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor

from smd.solvers.cholesky import least_eigenvalue, lower_gram, solve

PROMISED = 1e-6  # the relative residual and duality gap that a result is within


class Candidate(NamedTuple):
    """A solver's weights, the multipliers of its equations, and their relative duality gap."""

    weights: Tensor
    multipliers: Tensor
    gap: float


class Equations:
    """Independent, well-conditioned equations `rows`·w = `labels` with the solutions of X·w = y.

    Attributes:
        shortest: The solution with the least Euclidean norm.
        shortest_multipliers: The combination of the rows that it is.
    """

    def __init__(self, features: Tensor, labels: Tensor, rounding: float) -> None:
        sizes = features.abs().amax(dim=1)
        self._scales = torch.where(sizes > 0, 1 / sizes, 0)
        self.rows, self.labels = features * self._scales[:, None], labels * self._scales
        self._mixing: Tensor | None = None
        factor = _factor_if_well_conditioned(self.rows)
        if factor is None:
            # The transpose is tall, which LAPACK is faster at.
            right, singular, left = torch.linalg.svd(self.rows.T, full_matrices=False)
            kept = singular > rounding * singular[0]
            self._mixing = left[kept] / singular[kept, None]
            self.rows, self.labels = right[:, kept].T.contiguous(), self._mixing @ self.labels
        self.shortest_multipliers = self.labels if factor is None else solve(factor, self.labels)
        self.shortest = self.shortest_multipliers @ self.rows
        misses = features @ self.shortest - labels
        if misses.norm() > PROMISED * labels.norm():
            raise ValueError(
                f"No weights fit the data: X·w = y has {len(labels)} equations of rank {len(self.rows)}, and "
                f"they contradict one another. Row {int(misses.abs().argmax())} is missed most, by "
                f"{misses.abs().max():.3g}. Look for equal rows with different labels, a row of zeros, "
                "or more rows than columns."
            )

    def divided(self, size: Tensor) -> "Equations":
        """Return the equations whose solutions are smaller by this factor."""
        twin = copy.copy(self)
        twin.labels, twin.shortest = self.labels / size, self.shortest / size
        twin.shortest_multipliers = self.shortest_multipliers / size
        return twin

    def original(self, multipliers: Tensor) -> Tensor:
        """Return the multipliers of X's rows that give the same dual."""
        return self._scales * (multipliers if self._mixing is None else multipliers @ self._mixing)


def _factor_if_well_conditioned(rows: Tensor) -> Tensor | None:
    if len(rows) > rows.shape[1]:
        return None
    gram = lower_gram(rows)
    factor, failed = torch.linalg.cholesky_ex(gram)
    return factor if not failed and gram.diagonal().max() < 1e5 * least_eigenvalue(factor) else None
