"""(K + λ·I)·α = y at any number of λ, from the spectrum of a symmetric K that may be singular."""

import numpy as np
import torch
from torch import Tensor

from smd.memory import require_memory

_CLEAR = 1e3  # times the rounding: a shift that makes a null space harmless
_FEW = 450  # samples, for which eigenvectors cost less than SciPy's threads waiting on torch's
_MOST_FOR_EIGH = 20_000  # samples. cuSOLVER's `eigh` is reported to fail from about 25,000
_NEGATIVE = 1e-6  # of the largest eigenvalue: more than a kernel's own rounding explains


def solve_path(gram: Tensor, labels: Tensor, shifts: Tensor, rounding: float) -> Tensor:
    """Return the least-norm least-squares solutions, as (shifts, n, columns). This may overwrite `gram`."""
    if len(gram) > _MOST_FOR_EIGH or (gram.is_cpu and len(shifts) > 1 and len(gram) > _FEW):
        require_memory(f"The spectrum of {len(gram):,} samples", (1 + (not gram.is_cpu)) * gram.nbytes)
        return _by_tridiagonal(gram.cpu(), labels.cpu(), shifts.cpu(), rounding).to(gram.device)
    return _by_spectrum(*eigen(gram), labels, shifts, rounding)


def needs_host(gram: Tensor) -> bool:
    """Return whether a matrix is on a GPU, and too large for its eigenvectors to be found there."""
    return not gram.is_cpu and len(gram) > _MOST_FOR_EIGH


def eigen(gram: Tensor) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues in ascending order, and the eigenvectors."""
    device = torch.device("cpu") if needs_host(gram) else gram.device
    require_memory(f"Finding the eigenvectors for {len(gram):,} samples", 3 * gram.nbytes, device)
    values, vectors = torch.linalg.eigh(gram.to(device))
    return values.to(gram.device), vectors.to(gram.device)


def noise_level(values: Tensor, rounding: float) -> float:
    """Return the eigenvalue up to which K counts as singular. A kernel's own errors show as negative ones."""
    least, largest = float(values[0]), float(values[-1])
    if least < -_NEGATIVE * abs(largest):
        raise ValueError(
            f"The kernel is not positive semidefinite on these samples: its eigenvalues run from {least:.3g} "
            f"to {largest:.3g}."
        )
    return max(rounding, -2 * least)


def safe_from(shift: float, rounding: float) -> float:
    """Return the least eigenvalue of K + shift·I above which `_by_spectrum` would drop nothing."""
    return 10 * rounding + min(shift, _CLEAR * rounding)


def _by_spectrum(values: Tensor, vectors: Tensor, labels: Tensor, shifts: Tensor, rounding: float) -> Tensor:
    # The null space adds nothing to the function, but its coefficients y/λ would amplify rounding.
    rounding = noise_level(values, rounding)
    dropped = (values <= rounding) & (shifts[:, None] <= _CLEAR * rounding)
    scaled = (vectors.T @ labels)[:, None] * torch.where(dropped, 0, 1 / (values + shifts[:, None])).T[
        ..., None
    ]
    return (vectors @ scaled.flatten(1)).view_as(scaled).transpose(0, 1)


def _by_tridiagonal(gram: Tensor, labels: Tensor, shifts: Tensor, rounding: float) -> Tensor:
    """Solve through K = Q·T·Qᵀ, where each shift is a tridiagonal system, without eigenvectors."""
    from scipy.linalg import eigh_tridiagonal, eigvalsh_tridiagonal, lapack

    n = len(gram)
    packed, diagonal, beside, tau, _ = lapack.dsytrd(gram.numpy().T, lower=1, lwork=64 * n, overwrite_a=1)
    reflectors = np.asfortranarray(packed[1:, :-1])

    def rotated(columns: np.ndarray, transposed: bool) -> np.ndarray:
        work = 64 * (columns.shape[1] + 65)
        rest = lapack.dormqr("L", "T" if transposed else "N", reflectors, tau, columns[1:], work)[0]
        return np.vstack([columns[:1], rest])

    right = rotated(labels.numpy(), transposed=True)
    ends = torch.from_numpy(
        np.hstack([eigvalsh_tridiagonal(diagonal, beside, "i", (i, i)) for i in (0, n - 1)])
    )
    if ends[0] + (lowest := float(shifts.min())) > safe_from(lowest, noise_level(ends, rounding)):
        inner = np.hstack([lapack.dptsv(diagonal + shift, beside, right)[2] for shift in shifts.tolist()])
    else:
        require_memory(f"Finding the eigenvectors for {n:,} samples", 2 * gram.nbytes)
        values, vectors = map(torch.from_numpy, eigh_tridiagonal(diagonal, beside))
        solved = _by_spectrum(values, vectors, torch.from_numpy(right), shifts, rounding)
        inner = solved.transpose(0, 1).flatten(1).numpy()
    return torch.from_numpy(rotated(inner, transposed=False)).reshape(n, len(shifts), -1).transpose(0, 1)
