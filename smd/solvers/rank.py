"""The numerical rank of X·w = y: which equations are constraints, and which are rounding error.

The rank is that of X with its rows and columns equilibrated, so it does not depend on their units. A row or a
column that is within rounding of zero beside the largest could be rounding itself, which equilibration would
magnify. It counts only if the solution without it does not fit the data.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor

from smd.memory import require_memory
from smd.solvers.cholesky import factor_if_well_conditioned
from smd.solvers.errors import InconsistentError
from smd.solvers.scaling import equilibrate, reciprocal

PROMISED = 1e-6  # the relative residual and duality gap that a result is within
SUM_ROUNDING = 1e-15  # of a sum in float64, as a share of the total size of its terms
_GATHERED = 10  # a label's error over an entry's, as the label is a sum over a row
_GAP = 10  # the least ratio of two singular values between which rounding can be seen to begin


class Rounding(NamedTuple):
    """The relative errors that data may hold.

    Attributes:
        entry: In an entry, from its dtype and from the sums that it came from or goes into.
        mean: In the mean of centred data. That is the rounding of the offset, which may have been large.
    """

    entry: float
    mean: float

    @classmethod
    def of(cls, epsilon: float, shape: torch.Size) -> "Rounding":
        """Return the errors of a matrix whose dtype has this machine epsilon."""
        # Half precision is too coarse to tell a dependent row from an ordinary one, so it counts as float32.
        single, double = (torch.finfo(dtype).eps for dtype in (torch.float32, torch.float64))
        return cls(4 * max(min(epsilon, single), double * max(shape)), min(math.sqrt(epsilon), 1e-2))


class Independent(NamedTuple):
    """Independent equations `rows`·w = `labels` of comparable sizes, with a column of labels for each of y's.

    Attributes:
        scales: The factor on each of X's rows, which is 0 for one that is no constraint.
        basis: The combinations of the scaled rows that the equations are, or None for those rows themselves.
        factor: The Cholesky factor of rows·rowsᵀ, if that is at hand and well conditioned.
        centred: Whether the rounding that centring leaves was found, and taken out.
        provisional: Whether some small rows or columns were taken for rounding, which `fits` must confirm.
    """

    rows: Tensor
    labels: Tensor
    scales: Tensor
    basis: Tensor | None = None
    factor: Tensor | None = None
    centred: bool = False
    provisional: bool = False


def constraints(features: Tensor, labels: Tensor, of_x: Rounding, of_y: Rounding) -> Iterator[Independent]:
    """Yield growing sets of the equations to use as constraints. All but the last are provisional.

    Raises:
        InconsistentError: In place of the last, if its equations contradict one another.
    """
    sizes = features.abs().amax(dim=1)
    if (negligible := negligible_rows(sizes, labels, of_x, of_y)).any():
        with suppress(InconsistentError):
            for choice in _choices(features, labels, reciprocal(sizes) * ~negligible, of_x, of_y):
                yield choice._replace(provisional=True)
    yield from _choices(features, labels, reciprocal(sizes), of_x, of_y)


def fits(choice: Independent, misfit: Tensor, labels: Tensor, of_x: Rounding, of_y: Rounding) -> bool:
    """Return whether X·w − y is only rounding. A small entry is more than that if it meets a large weight."""
    # A row that was left out is measured beside the largest.
    scales = choice.scales.where(choice.scales > 0, choice.scales[choice.scales > 0].min())[:, None]
    misfit, allowed = misfit * scales, max(PROMISED, _GATHERED * max(of_x.entry, of_y.entry))
    shares = torch.where(_is_mean(misfit) | choice.centred, max(allowed, of_x.mean, of_y.mean), allowed)
    return bool((misfit.norm(dim=0) <= shares * (labels * scales).norm(dim=0)).all())


def negligible_rows(sizes: Tensor, labels: Tensor, of_x: Rounding, of_y: Rounding) -> Tensor:
    """Return which rows of these sizes are, with their labels, within rounding of zero beside the largest."""
    small = (sizes > 0) & (sizes <= of_x.entry * sizes.max())
    allowed = _GATHERED * max(of_x.entry, of_y.entry) * labels.abs().amax(dim=0)
    return small & (labels.abs() <= allowed).all(dim=1)


def _choices(
    features: Tensor, labels: Tensor, scales: Tensor, of_x: Rounding, of_y: Rounding
) -> Iterator[Independent]:
    """Yield the constraints among the scaled rows: without the negligible columns, and then with them."""
    rows = features * scales[:, None]
    if (factor := factor_if_well_conditioned(rows, of_x.mean)) is not None:
        yield Independent(rows, labels * scales[:, None], scales, None, factor)
        return
    require_memory(f"Finding the rank of X of shape {tuple(rows.shape)}", 5 * rows.nbytes, rows.device)
    sizes = rows.abs().amax(dim=0)
    # Centring leaves of a constant column the rounding of its mean.
    remnants = (features == features[0]).all(dim=0) & (sizes <= of_x.mean)
    if (negligible := (sizes > 0) & ((sizes <= of_x.entry) | remnants)).any():
        with suppress(InconsistentError):
            choice = _reduced(features, labels, scales > 0, ~negligible, of_x, of_y)
            yield choice._replace(provisional=choice.basis is not None)
    yield _reduced(features, labels, scales > 0, sizes > 0, of_x, of_y)


def _reduced(
    features: Tensor, labels: Tensor, kept: Tensor, columns: Tensor, of_x: Rounding, of_y: Rounding
) -> Independent:
    """Return as many combinations of the `kept` rows as their rank within these columns."""
    balanced = features * kept[:, None] * columns
    scales, column_factors = equilibrate(balanced)
    balanced, scales = balanced.mul_(scales[:, None]).mul_(column_factors), scales * kept
    rows, labels = features * scales[:, None], labels * scales[:, None]
    if factor_if_well_conditioned(balanced, of_x.mean) is not None:
        return Independent(rows, labels, scales)
    basis, singular, centred = row_space(balanced, of_x)
    inner = basis.T @ labels
    misfit, label_sizes = labels - basis @ inner, labels.norm(dim=0)
    # The labels have the rounding of the terms of X·w, which may have cancelled.
    terms = label_sizes + singular.norm() * (inner / singular[:, None]).norm(dim=0)
    mean_error = max(of_x.mean, of_y.mean) * label_sizes
    allowed = (max(of_x.entry, of_y.entry) * terms).minimum(mean_error)
    allowed = torch.where(_is_mean(misfit) | centred, mean_error, allowed).maximum(PROMISED * label_sizes)
    if not (failing := misfit.norm(dim=0) > allowed).any():
        return Independent(basis.T @ rows, inner, scales, basis, centred=centred)
    column = int(failing.nonzero()[0])
    row = int(misfit[:, column].abs().argmax())
    causes = "equal rows with different labels, a row of zeros, or more rows than columns"
    raise InconsistentError(
        f"No weights fit {f'column {column} of y' if labels.shape[1] > 1 else 'the data'}: X·w = y has "
        f"{len(labels)} equations of rank {len(singular)}, and they contradict one another. Row {row} is "
        f"missed most, by {abs(misfit[row, column] / scales[row]):.3g}. "
        + ("If X is centred, centre y too. Otherwise look" if _is_mean(misfit)[column] else "Look")
        + f" for {causes}."
    )


def row_space(balanced: Tensor, rounding: Rounding) -> tuple[Tensor, Tensor, bool]:
    """Return the left singular vectors and values beyond rounding, and whether centring left any."""
    m, n = balanced.shape
    # A wide matrix has the left singular vectors of its small triangular factor.
    left, singular, _ = torch.linalg.svd(
        torch.linalg.qr(balanced.T, mode="r").R.T if n > m else balanced, full_matrices=False
    )
    total = singular.norm()
    # Independent errors in the entries have a spectral norm of √m + √n times their size.
    rank = int((singular > rounding.entry * total * (m**-0.5 + n**-0.5)).sum())
    # Centring, of all the rows or within groups, makes an error that many rows share. That is far larger, but
    # it shows: as a few singular values after a gap, whose vectors make up a mean of the rows.
    larger, smaller = singular[:rank][:-1], singular[1:rank]
    gaps = (smaller < rounding.mean * total) & (_GAP * smaller < larger)
    for start in (gaps.nonzero()[:, 0] + 1).tolist():
        if 2 * start >= rank and _is_mean((last := left[:, start:rank]) @ last.sum(dim=0)):
            return left[:, :start], singular[:start], True
    return left[:, :rank], singular[:rank], False


def _is_mean(combination: Tensor) -> Tensor:
    """Return whether a combination of the rows is a weighted mean: of one sign, and spread over many."""
    total = combination.abs().sum(dim=0)
    diffuse = total > 0.3 * math.sqrt(len(combination)) * combination.norm(dim=0)
    return torch.logical_and(diffuse, combination.sum(dim=0).abs() > 0.95 * total)
