"""The Newton system of a penalised regression, X·diag(slopes)·Xᵀ + λ·I."""

import torch
from torch import Tensor

from smd.solvers.cholesky import columns_at, factorise, solve, solve_triangular
from smd.solvers.hull import norm

_ROWS_FOR_ITERATION = 30  # a new factor costs about as much as one iteration for each this many rows
_LEAST_ITERATIONS = 8  # with fewer to spend, it is not worth starting
_FORCING = 1e-2  # the relative error that a Newton step may have


class Jacobian:
    """Solves the systems of one matrix of rows, for slopes and penalties that change from step to step.

    Forming the matrix is most of a large problem's time, so the last factor serves as a preconditioner for
    conjugate gradients, until they have cost as much as a new one would.
    """

    def __init__(self, rows: Tensor) -> None:
        self._rows = rows
        self._factor: Tensor | None = None
        self._iterations = 0  # since that factor was made

    def solve(self, slopes: Tensor, penalty: float, right_side: Tensor) -> Tensor:
        """Return the x for which (rows·diag(slopes)·rowsᵀ + penalty·I)·x = right_side."""
        if (iterated := self._iterate(slopes, penalty, right_side)) is not None:
            return iterated
        rows, active = self._rows, slopes.nonzero()[:, 0]
        if len(active) < len(slopes):
            rows, slopes = columns_at(rows, active), slopes[active]
        self._factor, self._iterations = factorise(rows, slopes, penalty), 0
        return solve(self._factor, right_side)

    def decrement(self, right_side: Tensor) -> float:
        """Estimate √(right_side·x), for the x that `solve` would return, from the last factor."""
        assert self._factor is not None
        return float(norm(solve_triangular(self._factor, right_side, upper=False), 2))

    def _iterate(self, slopes: Tensor, penalty: float, right_side: Tensor) -> Tensor | None:
        """Solve by preconditioned conjugate gradients, or return None once they fall behind their budget."""
        budget = len(self._rows) // _ROWS_FOR_ITERATION
        if self._factor is None or budget < max(_LEAST_ITERATIONS, self._iterations):
            return None
        solution, residual = torch.zeros_like(right_side), right_side
        direction = solve(self._factor, residual)
        first = product = float(residual @ direction)
        for done in range(1, budget + 1):
            image = self._rows @ (slopes * (direction @ self._rows)) + penalty * direction
            length = product / (direction @ image)
            solution, residual = solution + length * direction, residual - length * image
            preconditioned = solve(self._factor, residual)
            previous, product = product, float(residual @ preconditioned)
            if product < _FORCING**2 * first:
                self._iterations += done
                return solution
            if done >= budget / 4 and not product < _FORCING ** (2 * done / budget) * first:
                break
            direction = preconditioned + product / previous * direction
        return None
