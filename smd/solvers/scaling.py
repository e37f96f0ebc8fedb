"""Equilibration (Sinkhorn, 1964): factors on a matrix's rows and columns that remove their units."""

import torch
from torch import Tensor

_BLOCK = 2**16  # entries
_SWEEPS = 200
_SETTLED = 1.2  # the ratio within a sweep's changes to the squared row factors
_TRACE = 1e-6  # of both its row and its column: an entry that may be a zero's rounding


def reciprocal(sizes: Tensor) -> Tensor:
    """Return the factors that bring sizes to 1. A size of zero gets the factor of the largest."""
    return 1 / torch.where(sizes > 0, sizes, sizes.max() or 1)


def column_squares(matrix: Tensor) -> Tensor:
    """Return each column's squared norm. Blocks of rows stay in the cache, and need no copy of the matrix."""
    first, *rest = matrix.split(max(1, _BLOCK // max(1, matrix.shape[1])))
    squares: Tensor = first.square().sum(dim=0)
    for block in rest:
        squares += block.square().sum(dim=0)
    return squares


def equilibrate(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Return the factors on the rows and the columns that even out the entries, and give the rows norm 1.

    Sinkhorn's iteration gives the non-zero entries of every row and column a mean square of 1. Equal norms
    would not do: for many patterns of zeros no factors give those, and the iteration diverges.
    """
    sizes = matrix.abs()
    row_sizes, column_sizes = sizes.amax(dim=1, keepdim=True), sizes.amax(dim=0)
    counted = (sizes > _TRACE * row_sizes) | (sizes > _TRACE * column_sizes)
    row_counts, column_counts = (counted.sum(dim=dim).clamp(min=1) for dim in (1, 0))
    # The largest entries go to 1 first, so that the squares stay within range.
    first_rows = reciprocal(row_sizes)
    first_columns = reciprocal(sizes.mul_(first_rows).amax(dim=0))
    squares, rows, filled = (
        sizes.mul_(first_columns).square_(),
        torch.ones_like(sizes[:, 0]),
        counted.any(dim=1),
    )
    for _ in range(_SWEEPS):
        columns = column_counts * reciprocal(rows @ squares)
        sums = squares @ columns
        rows, before = row_counts * reciprocal(sums), rows
        change = (rows / before)[filled]
        if not len(change) or change.max() < _SETTLED * change.min():
            break
    rows = first_rows[:, 0] * reciprocal(sums).sqrt()
    return rows.where(filled, rows[row_sizes.argmax()]), first_columns * columns.sqrt()
