"""The leave-one-out attributes that the results of `regress` and `interpolate` share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from smd.potentials import Potential
from smd.solvers.candidates import Candidate
from smd.solvers.errors import NoEstimateError
from smd.solvers.leave_one_out import left_out_residuals
from smd.solvers.samples import Samples
from smd.solvers.scaling import column_squares


@dataclass(frozen=True, eq=False)
class Fitted:
    """The data and the fits to them, kept until an estimate is asked for.

    Attributes:
        features: X, which the caller can no longer change.
        labels: y, likewise.
        samples: The sample weights and the intercept.
        potential: ψ.
        penalties: One penalty, or a path of them.
        fits: For each penalty, a fit to each column of y, with multipliers in the basis of `samples`.
        rounding: The relative error that the mean of a centred column may have.
    """

    features: Tensor
    labels: Tensor
    samples: Samples
    potential: Potential
    penalties: Tensor
    fits: Sequence[Sequence[Candidate]]
    rounding: float

    @cached_property
    def residuals(self) -> Tensor:
        """The leave-one-out residuals, indexed by penalty, sample and column of y."""
        columns, samples = self.labels.reshape(len(self.labels), -1), self.samples
        rows, means = samples.reduce(self.features)
        # The other rows of centred features sum to minus the one left out, and would give its label away.
        if centred := not samples.intercept and self._is_centred(rows):
            samples = samples._replace(intercept=True)
            rows, means = samples.reduce(self.features)
        labels, offsets = samples.reduce(columns)
        found, refusals = [], []
        for penalty, fits in zip(self.penalties.flatten().tolist(), self.fits, strict=True):
            for index, fit in enumerate(fits):
                # A sample of weight zero is left out already.
                residuals = columns[:, index] - self.features @ fit.weights
                if centred:
                    fit = fit._replace(multipliers=samples.reflect(fit.multipliers))
                try:
                    inner = left_out_residuals(rows, labels[:, index], samples, self.potential, penalty, fit)
                except NoEstimateError as refusal:
                    refusals.append(refusal)
                    found.append(torch.full_like(residuals, math.inf))
                    continue
                shift = offsets[index] - means @ fit.weights
                residuals = samples.scatter(inner, residuals - shift)
                found.append(residuals + shift if centred else residuals)
        if len(refusals) == len(found) or (refusals and not self.penalties.ndim):
            raise refusals[0]
        return torch.stack(found).view(len(self.fits), columns.shape[1], -1).transpose(1, 2)

    def _is_centred(self, rows: Tensor) -> bool:
        roots = self.samples.roots
        sums, squares = roots @ rows / roots.norm(), column_squares(rows)
        # Of a constant column, centring leaves only the rounding of its mean.
        return len(rows) > 1 and bool(
            (sums.square() <= self.rounding**2 * squares.maximum(squares.median())).all()
        )


class LeaveOneOut:
    """A result that estimates its test error from its one fit. The estimate is computed on first use."""

    _fitted: Fitted

    @property
    def leave_one_out(self) -> Tensor:
        """The estimated test error, which is the mean square of `leave_one_out_residuals`.

        Sample weights count in the mean. Where the estimate does not hold, this raises `NoEstimateError`.
        On a path of penalties it is infinite there instead, unless it holds at none.
        """
        fitted = self._fitted
        errors = torch.stack([fitted.samples.mean(each.square()) for each in fitted.residuals])
        return errors.view(fitted.penalties.shape + fitted.labels.shape[1:])

    @property
    def leave_one_out_residuals(self) -> Tensor:
        """Each label, less an estimate of its prediction by a fit to the other samples."""
        fitted = self._fitted
        return fitted.residuals.reshape(fitted.penalties.shape + fitted.labels.shape).clone()
