"""The choice of a solver for each penalty of a regression, with the work that all penalties share."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import torch
from torch import Tensor

from smd.potentials import Potential
from smd.solvers.active_set import Coefficients, active_set
from smd.solvers.candidates import Candidate, best_of
from smd.solvers.compression import Compression
from smd.solvers.conjugate import conjugate_gradients
from smd.solvers.errors import NotConvergedError
from smd.solvers.jacobian import Jacobian
from smd.solvers.lagrangian import newton_steps
from smd.solvers.objective import Objective
from smd.solvers.proximal import minimiser
from smd.solvers.rank import PROMISED, Rounding
from smd.solvers.scaling import column_squares

_AIM = 1e-16  # the weights err by about the gap's square root
_SOLVED = 1e-9  # the gap at which no other method is tried. At a kink it is linear in the weights' error
_WELL_CONDITIONED = 50  # a column's squared norm over its ridge, up to which conjugate gradients are quick
_CANCELLATION = 1e7  # which leaves nine digits
_REFINEMENTS = 10


class Penalised:
    """The features and the potential of a regression, to be solved for any labels and positive penalties."""

    def __init__(self, rows: Tensor, potential: Potential, compressed: bool = False) -> None:
        self._rows, self._potential, self._compressed = rows, potential, compressed
        self._argmin = minimiser(potential, rows.new_empty(rows.shape[1]))
        self._coefficients = Coefficients.of(potential, self._argmin)
        self._sparse = self._coefficients is not None and bool(self._coefficients.l1.any())
        self._jacobian = Jacobian(rows)

    def solve_path(self, labels: Tensor, penalties: Sequence[float], start: Tensor | None) -> list[Candidate]:
        """Return the minimiser for each penalty, each from the last, and the first from any given weights.

        Raises:
            NotConvergedError: If no method reaches the promised gap.
        """
        fit = Candidate(self._argmin, torch.zeros_like(labels), math.inf)
        if start is not None:
            weights = start.clamp(*self._potential.domain)
            fit = Candidate(weights, (labels - self._rows @ weights) / penalties[0], math.inf)
        # An active set reads few of the columns, and only a path repays compressing them all.
        if len(labels) > len(self._argmin) and (len(penalties) > 2 or not self._sparse):
            fits = self._by_compression(labels, penalties, fit)
        else:
            fits = self._in_turn(labels, penalties, fit)
            if self._cancels(fits[-1].multipliers) and self._smaller is not None:
                fits = self._by_compression(labels, penalties, fit)
        for penalty, fit in zip(penalties, fits, strict=True):
            if fit.gap > PROMISED:
                raise NotConvergedError(
                    f"regress has not converged for {self._potential} at penalty {penalty:g}: its gap is "
                    f"{fit.gap:.1e}. The penalty may be too small, the potential too steep, or X's columns "
                    "too uneven, for float64. Try standardising the columns."
                )
        return fits

    @cached_property
    def _squares(self) -> Tensor:
        """The columns' squared norms, with a typical one for a column of zeros, which may take any step."""
        squares = column_squares(self._rows)
        if squares.all():
            return squares
        return squares.where(squares > 0, squares[squares > 0].median().nan_to_num(1))

    @cached_property
    def _narrow(self) -> Tensor:
        return self._rows.float()

    @cached_property
    def _smaller(self) -> "tuple[Compression, Penalised] | None":
        """The same problem on independent rows, unless these are well conditioned already."""
        rounding = Rounding.of(torch.finfo(torch.float64).eps, self._rows.shape)._replace(mean=0.0)
        if self._compressed or (compression := Compression.of(self._rows, rounding)) is None:
            return None
        return compression, Penalised(compression.rows, self._potential, compressed=True)

    def _cancels(self, multipliers: Tensor) -> bool:
        """Return whether Xᵀ·ν is too small beside its terms to be accurate, as where equal rows disagree."""
        size = float((multipliers @ self._rows).square() @ self._squares.reciprocal())
        return 0 < _CANCELLATION**2 * size < len(self._argmin) * float(multipliers @ multipliers)

    def _by_compression(
        self, labels: Tensor, penalties: Sequence[float], start: Candidate
    ) -> list[Candidate]:
        assert self._smaller is not None
        compression, smaller = self._smaller
        inner, start = (
            compression.project(labels),
            start._replace(multipliers=compression.project(start.multipliers)),
        )
        fits = smaller._in_turn(inner, penalties, start)
        fitted, *lifted = compression.lift(torch.stack([inner, *(fit.multipliers for fit in fits)], dim=1)).T
        return [
            fit._replace(multipliers=multipliers + (labels - fitted) / penalty)
            for fit, multipliers, penalty in zip(fits, lifted, penalties, strict=True)
        ]

    def _in_turn(self, labels: Tensor, penalties: Sequence[float], fit: Candidate) -> list[Candidate]:
        fits = []
        for penalty in penalties:
            objective = Objective(self._rows, labels, self._potential, penalty, self._argmin)
            fit = fit._replace(gap=math.inf)
            for method in self._methods(objective):
                found = method(fit)
                if (fit := found if found.gap < fit.gap else fit).gap < _SOLVED:
                    break
            fits.append(fit)
        return fits

    def _methods(self, objective: Objective) -> Iterator[Callable[[Candidate], Candidate]]:
        """Yield the methods to try, the quickest first. Each takes a start, and returns its best."""
        coefficients, (m, n) = self._coefficients, self._rows.shape
        if coefficients is not None and self._sparse:
            ridges = objective.penalty * coefficients.l2
            if m < n and (self._squares < _WELL_CONDITIONED * ridges).all():
                yield lambda start: conjugate_gradients(
                    objective, coefficients, self._narrow, start.multipliers
                )
            yield partial(self._by_active_set, objective, coefficients)
        if m <= n:
            yield partial(self._by_newton, objective)
        if self._smaller is not None:
            yield lambda start: self._by_compression(objective.labels, [objective.penalty], start)[0]

    def _by_active_set(self, objective: Objective, coefficients: Coefficients, start: Candidate) -> Candidate:
        (l1, l2), (rows, labels, _, penalty, _) = coefficients, objective
        weights, residuals, products = active_set(
            rows, labels, self._squares.sqrt(), penalty * l1, penalty * l2, start.weights
        )
        dual = products / penalty
        subgradient = torch.where(weights == 0, dual.clamp(-l1, l1), l1 * weights.sign() + l2 * weights)
        return objective.certify(weights, residuals, residuals / penalty, dual, subgradient)

    def _by_newton(self, objective: Objective, start: Candidate) -> Candidate:
        if self._coefficients is not None and not self._sparse:
            steps = _ridge_steps(objective, self._jacobian, self._coefficients.l2)
        else:
            steps = newton_steps(objective, self._jacobian, self._squares, start)
        best, _ = best_of(((each, each.gap, each.gap) for each in steps), _AIM)
        return start if best is None else best


def _ridge_steps(objective: Objective, jacobian: Jacobian, curvatures: Tensor) -> Iterator[Candidate]:
    """Yield the solution for a quadratic potential, which one Newton step finds, and then refinements."""
    rows, labels, _, penalty, weights = objective
    multipliers, residuals = torch.zeros_like(labels), labels
    for _ in range(_REFINEMENTS):
        change = jacobian.solve(1 / curvatures, penalty, residuals - penalty * multipliers)
        multipliers, weights = multipliers + change, weights + change @ rows / curvatures
        residuals = labels - rows @ weights
        yield objective.certify(weights, residuals, multipliers, multipliers @ rows, curvatures * weights)
