"""Least squares with any potential as the penalty, by a semismooth Newton augmented Lagrangian method.

    minimise |y − X·w|² / 2 + λ·Σ ψ(w),    whose multipliers ν solve    X·w + λ·ν = y and ψ′(w) = Xᵀ·ν

The method is that of Li, Sun and Toh for the lasso (2018), with the prox of any potential. As in
`newton.py`, the centre of the proximal term follows the weights, and its step t grows.
"""

import math
from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor

from smd.potentials import Potential
from smd.solvers.equations import Candidate
from smd.solvers.jacobian import Jacobian
from smd.solvers.proximal import fenchel_gap, line_search, minimiser, prox_slopes, typical_step

_STEPS = 1000
# t is a multiple of the labels' size over the multipliers'. Past the last, rounding in t·z would show.
_FIRST_BOOST, _GROWTH, _LAST_BOOST = 10.0, 10.0, 1e7
_SETTLED = 0.1  # the centre moves once the residual is this share of the distance to it
_EVEN = 30  # the ratio of the columns' squared norms up to which they share one t


class Penalised:
    """The features and the potential of a regression, with what its labels and penalties share."""

    def __init__(self, rows: Tensor, potential: Potential) -> None:
        self.rows, self.potential = rows, potential
        self.bottom = minimiser(potential, rows.new_empty(rows.shape[1]))
        self._least_values = potential.value(self.bottom)
        self._jacobian = Jacobian(rows)

    @cached_property
    def _squared_norms(self) -> Tensor:
        """Those of the columns, or their mean if that will do, as a prox is faster for a single t."""
        squares = torch.einsum("ij,ij->j", self.rows, self.rows)
        if not len(filled := squares[squares > 0]):
            return squares.new_ones(())
        return (
            filled.mean() if filled.max() < _EVEN * filled.min() else squares.where(squares > 0, filled.min())
        )

    def certified(
        self,
        penalty: float,
        weights: Tensor,
        residuals: Tensor,
        multipliers: Tensor,
        dual: Tensor,
        own: Tensor,
    ) -> Candidate:
        """Return a candidate with its duality gap, given y − X·w, Xᵀ·ν, and the weights' `own` duals."""
        shrink, fenchel = fenchel_gap(self.potential, weights, own, dual)
        gap = (residuals - penalty * shrink * multipliers).square().sum() / 2 + penalty * fenchel
        # A formula for ψ may cancel near its minimum, where the slopes still tell how far it has risen.
        rise = (self.potential.value(weights) - self._least_values).sum()
        objective = residuals @ residuals / 2 + penalty * rise.maximum(own @ (weights - self.bottom) / 1e3)
        return Candidate(weights, multipliers, float(gap / objective) if gap else 0.0)

    def iterates(
        self, labels: Tensor, penalty: float, centre: Tensor, multipliers: Tensor
    ) -> Iterator[Candidate]:
        """Yield the candidate after each Newton step from these weights and multipliers."""
        rows, potential, squares = self.rows, self.potential, self._squared_norms
        if not (scale := float((labels - rows @ self.bottom).norm())):
            yield Candidate(self.bottom, torch.zeros_like(labels), 0.0)
            return
        norms = squares.sqrt()
        sizes, boost, settled = scale / math.sqrt(len(centre)) / norms, _FIRST_BOOST, math.inf
        if multipliers.any():
            unit = scale / float(multipliers.norm())
        else:
            unit = penalty + typical_step(potential, self.bottom, sizes.median()) * float(squares.median())
        dual, stride, residual = multipliers @ rows, boost * unit, math.inf
        for _ in range(_STEPS):
            t = stride / squares if squares.ndim else stride / float(squares)
            v = centre + t * dual
            weights = potential.prox(v, t).flatten()
            misses = labels - rows @ weights - penalty * multipliers
            # At a kink the slope is zero, and with a tiny penalty too many of those leave a singular system.
            damping = 1e-6 * stride * min(float(misses.norm()) / scale, 1)
            slopes = t * prox_slopes(potential, t, v, weights, sizes)
            change = self._jacobian.solve(slopes, max(penalty, damping), misses)
            direction, step = change @ rows, 0.0
            if (ascent := float(change @ misses)) > 0:
                curvature = penalty * float(change @ change)
                step, weights = line_search(potential, t, v, weights, direction, ascent, curvature)
            multipliers, dual = multipliers + step * change, dual + step * direction
            residuals = labels - rows @ weights
            dual = multipliers @ rows
            yield self.certified(
                penalty, weights, residuals, multipliers, dual, dual - (weights - centre) / t
            )

            previous, residual = residual, float((residuals - penalty * multipliers).norm()) / scale
            unit = scale / (float(multipliers.norm()) or scale / unit)
            moved = float(((weights - centre) * norms).norm()) / scale
            if residual < min(_SETTLED * moved, max(settled / 2, 1e-8)):
                centre, boost, settled = weights, min(_GROWTH * boost, _LAST_BOOST), residual
                stride = boost * unit
            elif step == 0 or previous / 2 < residual < 1e-6:  # only rounding is left, which grows with t
                centre = weights
            elif stride > 10 * boost * unit:
                stride = boost * unit
