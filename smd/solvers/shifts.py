"""(K + λ·I)·α = y for a symmetric K that may be singular, at any number of λ with one factorisation."""

import numpy as np
import torch
from torch import Tensor

from smd.memory import require_memory
from smd.solvers.cholesky import least_eigenvalue, solve

_CLEAR = 1e3  # times the rounding: a shift that makes a null space harmless
_FEW = 450  # samples, for which eigenvectors cost less than SciPy's threads waiting on torch's
_NEGATIVE = 1e-6  # of the largest eigenvalue: more than a kernel's own rounding explains


def solve_shifted(gram: Tensor, labels: Tensor, shifts: Tensor) -> Tensor:
    """Return the least-norm least-squares solutions, as (shifts, n, columns), by the cheapest safe method."""
    n = len(gram)
    rounding = n * torch.finfo(gram.dtype).eps * _largest_eigenvalue(gram)
    if len(shifts) == 1:
        diagonal = gram.diagonal().clone()
        gram.diagonal().add_(shifts[0])
        factor, failed = torch.linalg.cholesky_ex(gram)
        if not failed and least_eigenvalue(factor) > _safe_from(float(shifts[0]), rounding):
            return solve(factor, labels)[None]
        del factor
        gram.diagonal().copy_(diagonal)
    elif gram.is_cpu and n > _FEW:
        return _by_tridiagonal(gram, labels, shifts, rounding)
    require_memory(f"Finding the eigenvectors for {n:,} samples", 3 * gram.nbytes, gram.device)
    values, vectors = torch.linalg.eigh(gram)
    return _by_spectrum(values, vectors, labels, shifts, rounding)


def _largest_eigenvalue(gram: Tensor) -> float:
    """Estimate it from below, by the diagonal and by a step of the power method."""
    return float(gram.diagonal().abs().max().maximum(gram.sum(dim=1).norm() / len(gram) ** 0.5))


def _safe_from(shift: float, rounding: float) -> float:
    """Return the least eigenvalue of K + shift·I above which `_by_spectrum` would drop nothing."""
    return 10 * rounding + min(shift, _CLEAR * rounding)


def _by_spectrum(values: Tensor, vectors: Tensor, labels: Tensor, shifts: Tensor, rounding: float) -> Tensor:
    _require_semidefinite(float(values[0]), float(values[-1]))
    # The null space adds nothing to the function, but its coefficients y/λ would amplify rounding.
    rounding = max(rounding, -2 * float(values[0]))
    dropped = (values <= rounding) & (shifts[:, None] <= _CLEAR * rounding)
    scaled = (vectors.T @ labels)[:, None] * torch.where(dropped, 0, 1 / (values + shifts[:, None])).T[
        ..., None
    ]
    return (vectors @ scaled.flatten(1)).view_as(scaled).transpose(0, 1)


def _by_tridiagonal(gram: Tensor, labels: Tensor, shifts: Tensor, rounding: float) -> Tensor:
    """Stop halfway to the eigenvectors: with K = Q·T·Qᵀ, each shift is a tridiagonal system."""
    from scipy.linalg import eigh_tridiagonal, eigvalsh_tridiagonal, lapack

    n = len(gram)
    packed, diagonal, beside, tau, _ = lapack.dsytrd(gram.numpy().T, lower=1, lwork=64 * n, overwrite_a=1)
    reflectors = np.asfortranarray(packed[1:, :-1])

    def rotated(columns: np.ndarray, transposed: bool) -> np.ndarray:
        work = 64 * (columns.shape[1] + 65)
        rest = lapack.dormqr("L", "T" if transposed else "N", reflectors, tau, columns[1:], work)[0]
        return np.vstack([columns[:1], rest])

    right = rotated(labels.numpy(), transposed=True)
    least, largest = (
        float(eigvalsh_tridiagonal(diagonal, beside, "i", (index, index))[0]) for index in (0, n - 1)
    )
    _require_semidefinite(least, largest)
    if least + (lowest := float(shifts.min())) > _safe_from(lowest, max(rounding, -2 * least)):
        inner = np.hstack([lapack.dptsv(diagonal + shift, beside, right)[2] for shift in shifts.tolist()])
    else:
        require_memory(f"Finding the eigenvectors for {n:,} samples", 2 * gram.nbytes)
        values, vectors = map(torch.from_numpy, eigh_tridiagonal(diagonal, beside))
        solved = _by_spectrum(values, vectors, torch.from_numpy(right), shifts, rounding)
        inner = solved.transpose(0, 1).flatten(1).numpy()
    return torch.from_numpy(rotated(inner, transposed=False)).reshape(n, len(shifts), -1).transpose(0, 1)


def _require_semidefinite(least: float, largest: float) -> None:
    if least < -_NEGATIVE * abs(largest):
        raise ValueError(
            f"The kernel is not positive semidefinite on these samples: its eigenvalues run from {least:.3g} "
            f"to {largest:.3g}."
        )
