"""Independent equations in the well-conditioned form that the solvers work on, and the way back from it."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from smd.solvers.candidates import Candidate
from smd.solvers.cholesky import factor_if_well_conditioned, solve
from smd.solvers.qr import GradedQR
from smd.solvers.rank import SUM_ROUNDING, Independent
from smd.solvers.scaling import reciprocal

_NEARLY_OPTIMAL = 1e-7  # the gap from which a candidate is worth refining
_REFINED = 1e-12  # the residual at which it needs no more
_EVEN = 100  # the ratio of the rows' sizes up to which their units make little difference to a residual
_DAMPING = 1e-6  # the relative residual that is worth as much as a relative change of 1 in the weights


@dataclass(frozen=True, eq=False)
class Equations:
    """Well-conditioned equations `rows`·v = `labels`, with the solutions of X·w = y for w = `units`·v.

    Attributes:
        shortest: The solution with the least Euclidean norm.
        shortest_multipliers: The combination of the rows that it is.
        source: The equations that these were made from.
        scales: The factors on the source's rows.
        qr: The factorisation that made the rows orthonormal, if scaling them was not enough.
    """

    rows: Tensor
    labels: Tensor
    shortest: Tensor
    shortest_multipliers: Tensor
    source: Independent
    units: Tensor | float
    scales: Tensor
    qr: GradedQR | None

    @classmethod
    def of(cls, source: Independent, units: Tensor | None = None) -> list["Equations"]:
        """Return the equations for each column of the labels. They share one factorisation."""
        rows, labels, factor, qr = source.rows, source.labels, source.factor, None
        scales = torch.ones_like(labels[:, 0])
        if len(rows) and (factor is None or units is not None):
            rows = rows if units is None else rows * units
            even = reciprocal(rows.abs().amax(dim=1))
            if (factor := factor_if_well_conditioned(rows * even[:, None])) is not None:
                rows, labels, scales = rows * even[:, None], labels * even[:, None], even
            else:  # the source's rows are equilibrated, so only the columns are uneven
                qr = GradedQR.of(rows.T)
                rows, labels = qr.Q.T.contiguous(), qr.coordinates(labels)
        multipliers = (labels if factor is None else solve(factor, labels)).T
        sources = [source._replace(labels=column[:, None]) for column in source.labels.T]
        return [
            cls(rows, *parts, 1.0 if units is None else units, scales, qr)
            for parts in zip(labels.T, multipliers @ rows, multipliers, sources, strict=True)
        ]

    def in_units(self, units: Tensor) -> "Equations":
        """Return the equations for the weights over these units, one for each."""
        return self if (units == 1).all() else Equations.of(self.source, units)[0]

    def divided(self, size: Tensor) -> "Equations":
        """Return the equations whose solutions are smaller by this factor."""
        return replace(
            self,
            labels=self.labels / size,
            shortest=self.shortest / size,
            shortest_multipliers=self.shortest_multipliers / size,
            units=self.units * size,
        )

    @cached_property
    def graded(self) -> bool:
        """Whether X's rows or columns are so uneven that a tiny error in v can be a large one in X·w."""
        scales = self.source.scales[self.source.scales > 0]
        return self.qr is not None or bool(scales.max() > _EVEN * scales.min())

    def unscaled_residual(self, weights: Tensor) -> float:
        """Return the relative residual in the units of X's rows, less what float64's rounding explains."""
        rows, labels, scales, basis, *_ = self.source
        if not (self.graded and labels.any()):
            return 0.0
        misfit, errors = rows @ weights - labels[:, 0], 10 * SUM_ROUNDING * (rows.abs() @ weights.abs())
        both = torch.stack([misfit - misfit.clamp(-errors, errors), labels[:, 0]], dim=1)
        norms = ((both if basis is None else basis @ both) / scales[:, None])[scales > 0].norm(dim=0)
        return float(norms[0] / norms[1])

    def residual(self, weights: Tensor) -> float:
        """Return the relative residual of X's weights, which does not depend on the units of X's rows."""
        return relative_residual(self.source.rows, self.source.labels[:, 0], weights)

    def original(self, candidate: Candidate, domain: tuple[float, float]) -> Candidate:
        """Return a candidate as weights for X's columns, within a domain, and multipliers for its rows."""
        weights, multipliers, gap = candidate
        if self.graded and gap < _NEARLY_OPTIMAL and weights.any():
            seen, unscaled = relative_residual(self.rows, self.labels, weights), weights * self.units
            if max(self.residual(unscaled), self.unscaled_residual(unscaled)) > max(_REFINED, 10 * seen):
                refined = self._refined(weights).clamp(*domain)
                weights, gap = refined, gap + float((refined - weights).norm() / weights.norm())
        multipliers = multipliers * self.scales if self.qr is None else self.qr.combination(multipliers)
        multipliers = multipliers if self.source.basis is None else self.source.basis @ multipliers
        return Candidate(weights * self.units, multipliers * self.source.scales, gap)

    def _refined(self, weights: Tensor) -> Tensor:
        """Return the weights after iterative refinement, with their zeros kept.

        A solver's errors are small beside the largest weight. The tiny weight of a large column needs more.
        """
        free, labels = weights != 0, self.source.labels[:, 0]
        rows = (self.source.rows * self.units)[:, free]
        # The damping makes the correction unique, whether the free weights are too many or too few.
        damping = _DAMPING * (labels.norm() or (rows.abs() @ weights[free].abs()).norm()) / weights.norm()
        qr, moved = GradedQR.of(torch.cat([rows.T, damping.expand(len(rows)).diag()])), weights[free]
        for _ in range(3):
            moved = moved + qr.Q[: len(moved)] @ qr.coordinates(labels - rows @ moved)
        return weights.masked_scatter(free, moved)


def relative_residual(rows: Tensor, labels: Tensor, weights: Tensor) -> float:
    """Return |rows·weights − labels| / |labels|."""
    # Labels that are all zero give no scale, so the terms that have to cancel do.
    scale = labels.norm() or (rows.abs() @ weights.abs()).norm()
    return float((rows @ weights - labels).norm() / scale) if scale else 0.0
