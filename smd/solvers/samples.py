"""Sample weights and an intercept, turned into a plain least-squares problem."""

from typing import NamedTuple

import torch
from torch import Tensor


class Samples(NamedTuple):
    """The change of basis that scales each row by the root of its weight, and eliminates the intercept.

    A Householder reflection turns the intercept's column into the first axis, whose row is then dropped.
    Centring would give the same fit, but leave dependent rows, and so a singular system at a small penalty.

    Attributes:
        roots: The square roots of the positive sample weights.
        intercept: Whether there is one to eliminate.
        kept: The places of the samples that have those weights, or None for all.
        weighted: Whether any root is not 1.
    """

    roots: Tensor
    intercept: bool = False
    kept: Tensor | None = None
    weighted: bool = False

    @classmethod
    def of(cls, weights: Tensor, intercept: bool) -> "Samples":
        """Return the change of basis for sample weights, of which some may be zero."""
        kept = None if weights.all() else weights.nonzero()[:, 0]
        return cls((weights if kept is None else weights[kept]).sqrt(), intercept, kept, weighted=True)

    @property
    def axis(self) -> Tensor:
        """The intercept's column as a unit vector, or zeros if there is no intercept."""
        result: Tensor = self.roots * (self.intercept / self.roots.norm())
        return result

    def mean(self, columns: Tensor) -> Tensor:
        """Return each column's weighted mean, which is exact for a constant column."""
        columns, weights = self._kept(columns), self.roots.square()
        means, first = weights @ columns / weights.sum(), columns[0]
        suspects = ((means - first).abs() < 1e-9 * first.abs()).nonzero()[:, 0]
        constant = suspects[(columns[:, suspects] == first[suspects]).all(dim=0)]
        return means.index_copy(0, constant, first[constant])

    def reduce(self, columns: Tensor) -> tuple[Tensor, Tensor]:
        """Return columns of data in the new basis, and the means that the intercept has absorbed."""
        kept = self._kept(columns)
        if not self.intercept:
            return kept * self.roots[:, None] if self.weighted else kept, torch.zeros_like(kept[0])
        means, first = self.mean(columns), self.axis[0]
        reduced = (kept[1:] - means).sub_(first / (1 + first) * (kept[0] - means))
        return reduced.mul_(self.roots[1:, None]) if self.weighted else reduced, means

    def reflect(self, vector: Tensor) -> Tensor:
        """Return a vector that is already scaled by the roots in the new basis."""
        return self._replace(kept=None).reduce((vector / self.roots)[:, None])[0][:, 0]

    def expand(self, columns: Tensor) -> Tensor:
        """Return columns of the new basis with a row for each kept sample, still scaled by the roots."""
        if not self.intercept:
            return columns
        axis = self.axis
        along = axis[1:] @ columns
        return torch.cat([-along[None], torch.addr(columns, axis[1:] / (1 + axis[0]), along, alpha=-1)])

    def scatter(self, values: Tensor, others: Tensor) -> Tensor:
        """Return a number for each sample: from `values` for the kept ones, and else from `others`."""
        return values if self.kept is None else others.index_copy(0, self.kept, values)

    def _kept(self, columns: Tensor) -> Tensor:
        return columns if self.kept is None else columns[self.kept]
