"""The choice of a method for each penalty of a regression, and what its labels and penalties share."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property

import torch
from torch import Tensor

from smd.potentials import Potential
from smd.solvers.active_set import Coefficients, active_set
from smd.solvers.candidates import Candidate, best_of
from smd.solvers.compression import Compression
from smd.solvers.errors import NotConvergedError
from smd.solvers.jacobian import Jacobian
from smd.solvers.lagrangian import newton_steps
from smd.solvers.objective import Objective
from smd.solvers.proximal import minimiser
from smd.solvers.rank import PROMISED, Rounding
from smd.solvers.scaling import column_squares

_AIM = 1e-16  # the weights err by about the gap's square root
_SOLVED = 1e-9  # the gap of a finished active set. At a kink the gap is linear in the error, not quadratic
_REFINEMENTS = 10


class Penalised:
    """The features and the potential of a regression, to be solved for any labels and positive penalties."""

    def __init__(self, rows: Tensor, potential: Potential) -> None:
        self._rows, self._potential = rows, potential
        self.bottom = minimiser(potential, rows.new_empty(rows.shape[1]))
        self._coefficients = Coefficients.of(potential, self.bottom)
        squares = column_squares(rows)
        if not squares.all():  # a column of zeros may take any step
            squares = squares.where(squares > 0, squares[squares > 0].median().nan_to_num(1))
        self._squares = squares
        self._jacobians: dict[bool, Jacobian] = {}

    def solve(self, labels: Tensor, penalty: float, start: Candidate) -> Candidate:
        """Return the minimiser, from a start whose gap is not used.

        Raises:
            NotConvergedError: If no method reaches the promised gap.
        """
        objective = Objective(self._rows, labels, self._potential, penalty, self.bottom)
        if self._coefficients is not None and self._coefficients.l1.any():
            start = self._by_active_set(objective, self._coefficients, start.weights)
            if start.gap < _SOLVED:
                return start
        else:
            start = start._replace(gap=math.inf)
        tall = len(self._rows) > len(self.bottom)
        best = min(start, self._by_newton(objective, start, compress=tall), key=lambda each: each.gap)
        if best.gap > _SOLVED and not tall and self._compression is not None:
            best = min(best, self._by_newton(objective, start, compress=True), key=lambda each: each.gap)
        if best.gap > PROMISED:
            raise NotConvergedError(
                f"regress has not converged for {self._potential} at penalty {penalty:g}: its gap is "
                f"{best.gap:.1e}. The penalty may be too small, the potential too steep, or X's columns too "
                "uneven, for float64. Try standardising the columns."
            )
        return best

    @cached_property
    def _compression(self) -> Compression | None:
        rounding = Rounding.of(torch.finfo(torch.float64).eps, self._rows.shape)
        return Compression.of(self._rows, rounding._replace(mean=0.0))

    def _by_active_set(self, objective: Objective, coefficients: Coefficients, start: Tensor) -> Candidate:
        (l1, l2), (rows, labels, _, penalty, _) = coefficients, objective
        weights, residuals, products = active_set(
            rows, labels, self._squares.sqrt(), penalty * l1, penalty * l2, start
        )
        dual = products / penalty
        own = torch.where(weights == 0, dual.clamp(-l1, l1), l1 * weights.sign() + l2 * weights)
        return objective.certify(weights, residuals, residuals / penalty, dual, own)

    def _by_newton(self, objective: Objective, start: Candidate, compress: bool) -> Candidate:
        """Solve on the dual, which has an unknown for each row. With `compress`, only independent rows."""
        if not compress or (compression := self._compression) is None:
            return _best(self._steps(objective, start, False), start)
        labels = compression.project(objective.labels)
        inner = objective._replace(rows=compression.rows, labels=labels)
        start = start._replace(multipliers=compression.project(start.multipliers))
        found = _best(self._steps(inner, start, True), start)
        outside = objective.labels - compression.lift(labels)
        return found._replace(multipliers=compression.lift(found.multipliers) + outside / objective.penalty)

    def _steps(self, objective: Objective, start: Candidate, compressed: bool) -> Iterator[Candidate]:
        jacobian = self._jacobians.setdefault(compressed, Jacobian(objective.rows))
        if self._coefficients is not None and not self._coefficients.l1.any():
            return _ridge_steps(objective, jacobian, self._coefficients.l2)
        return newton_steps(objective, jacobian, self._squares, start)


def _best(candidates: Iterable[Candidate], start: Candidate) -> Candidate:
    best, _ = best_of(((each, each.gap, each.gap) for each in candidates), _AIM)
    return start._replace(gap=math.inf) if best is None else best


def _ridge_steps(objective: Objective, jacobian: Jacobian, curvatures: Tensor) -> Iterator[Candidate]:
    """Yield the solution for a quadratic potential, which one Newton step finds, and then refinements."""
    rows, labels, _, penalty, weights = objective
    multipliers, residuals = torch.zeros_like(labels), labels
    for _ in range(_REFINEMENTS):
        change = jacobian.solve(1 / curvatures, penalty, residuals - penalty * multipliers)
        multipliers, weights = multipliers + change, weights + change @ rows / curvatures
        residuals = labels - rows @ weights
        yield objective.certify(weights, residuals, multipliers, multipliers @ rows, curvatures * weights)
