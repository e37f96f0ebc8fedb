"""Sample weights and an intercept, turned into a plain least-squares problem."""

from typing import NamedTuple

import torch
from torch import Tensor


class Samples(NamedTuple):
    """The change of basis that scales each row by the root of its weight, and eliminates the intercept.

    A Householder reflection turns the intercept's column into the first axis, whose row is then dropped.
    Centring would give the same fit, but leave dependent rows, and so a singular system at a small penalty.

    Attributes:
        roots: The square roots of the sample weights, which are all positive.
        intercept: Whether there is one to eliminate.
    """

    roots: Tensor
    intercept: bool

    @property
    def axis(self) -> Tensor:
        """The intercept's column as a unit vector, or zeros if there is no intercept."""
        result: Tensor = self.roots * (self.intercept / self.roots.norm())
        return result

    def mean(self, columns: Tensor) -> Tensor:
        """Return each column's weighted mean, which is exact for a constant column."""
        means, first = self.roots.square() @ columns / self.roots.square().sum(), columns[0]
        suspects = ((means - first).abs() < 1e-9 * first.abs()).nonzero()[:, 0]
        constant = suspects[(columns[:, suspects] == first[suspects]).all(dim=0)]
        return means.index_copy(0, constant, first[constant])

    def reduce(self, columns: Tensor) -> tuple[Tensor, Tensor]:
        """Return a copy of the columns in the new basis, and the means that the intercept has absorbed."""
        if not self.intercept:
            return columns * self.roots[:, None], torch.zeros_like(columns[0])
        means, first = self.mean(columns), self.axis[0]
        reduced = columns[1:] - (means + first / (1 + first) * (columns[0] - means))
        return reduced if (self.roots == 1).all() else reduced.mul_(self.roots[1:, None]), means

    def expand(self, columns: Tensor) -> Tensor:
        """Return columns of the new basis with a row for each sample, still scaled by the roots."""
        if not self.intercept:
            return columns
        axis = self.axis
        along = axis[1:] @ columns
        return torch.cat([-along[None], torch.addr(columns, axis[1:] / (1 + axis[0]), along, alpha=-1)])
