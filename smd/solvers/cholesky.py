"""The normal equations, which every step of the solvers forms, factorises and solves."""

import torch
from torch import Tensor

_BLOCK = 128
_CONDITION = 1e5  # of a Gram matrix that the solvers can start from


def least_eigenvalue(factor: Tensor) -> float:
    """Estimate it from a Cholesky factor, by inverse iteration: the pivots can miss it."""
    probe = torch.arange(1, len(factor) + 1, dtype=factor.dtype, device=factor.device).square().cos()
    for _ in range(3):
        probe = solve(factor, probe / probe.norm())
    return float(1 / probe.norm())


def factorise(rows: Tensor, weights: Tensor, extra: Tensor | float = 0.0) -> Tensor:
    """Return the Cholesky factor of rows·diag(weights)·rowsᵀ + diag(extra), with the least ridge needed."""
    gram = lower_gram(rows * weights.sqrt())
    gram.diagonal().add_(extra)
    return factor_with_ridge(gram)


def factor_with_ridge(gram: Tensor, least: float = 1e-15) -> Tensor:
    """Return the Cholesky factor of a Gram matrix, whose diagonal is raised by the least share needed."""
    diagonal = gram.diagonal()
    for ridge in (least, 1e-13, 1e-10, 1e-7, 1e-4):
        diagonal.mul_(1 + ridge)
        factor, failed = torch.linalg.cholesky_ex(gram)
        if not failed:
            break
    result: Tensor = factor
    return result


def factor_if_well_conditioned(rows: Tensor, error: float = 0.0) -> Tensor | None:
    """Return the Cholesky factor of rows·rowsᵀ, unless it is nearly singular, or within a relative error."""
    if len(rows) > rows.shape[1]:
        return None
    gram = lower_gram(rows)
    factor, failed = torch.linalg.cholesky_ex(gram)
    least = (gram.diagonal().max() / _CONDITION).maximum(error**2 * gram.trace())
    return factor if not failed and least_eigenvalue(factor) > least else None


def solve(factor: Tensor, right_side: Tensor) -> Tensor:
    """Return the solution of the equations that have this Cholesky factor."""
    half = solve_triangular(factor, right_side, upper=False)  # `cholesky_solve` copies the factor
    return solve_triangular(factor.T, half, upper=True)


def solve_triangular(matrix: Tensor, right_side: Tensor, upper: bool) -> Tensor:
    """Return the solution for a vector, or for each column of a matrix."""
    columns = right_side if right_side.ndim == 2 else right_side[:, None]
    result: Tensor = torch.linalg.solve_triangular(matrix, columns, upper=upper).view_as(right_side)
    return result


def columns_at(matrix: Tensor, places: Tensor) -> Tensor:
    """Return a copy of some columns, several times as fast as indexing does."""
    return matrix.gather(1, places.expand(len(matrix), -1))


def lower_gram(rows: Tensor) -> Tensor:
    """Return rows·rowsᵀ, of which only the lower triangle is sure to be filled. Torch has no such product."""
    if len(rows) <= _BLOCK or not rows.is_cpu:
        return rows @ rows.T
    block = max(_BLOCK, len(rows) // 8)
    gram = rows.new_zeros(len(rows), len(rows))
    for start in range(0, len(rows), block):
        end = start + block
        gram[start:end, :end] = rows[start:end] @ rows[:end].T
    return gram
