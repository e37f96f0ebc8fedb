"""(K + λ·I)·α = y for a symmetric K that may be singular, at any number of λ, by the cheapest safe method.

Whether K is singular is judged with its diagonal scaled to 1, so it does not depend on the samples' sizes.
"""

import torch
from torch import Tensor

from smd.memory import require_memory
from smd.solvers import spectral
from smd.solvers.cholesky import least_eigenvalue, solve
from smd.solvers.qr import GradedQR
from smd.solvers.scaling import reciprocal

_EVEN = 100  # the ratio within K's diagonal up to which scaling it makes little difference
_AMPLE = 1e6  # times the rounding: a shift beside which K's errors do not show, whatever its diagonal
_PARALLEL = 1 - 1e-13  # the cosine in feature space from which two samples are one


def solve_shifted(gram: Tensor, labels: Tensor, shifts: Tensor) -> Tensor:
    """Return the least-norm least-squares solutions, as (shifts, n, columns). This may overwrite `gram`."""
    diagonal, rounding = gram.diagonal(), _rounding(gram, torch.ones_like(gram[0]))
    # The shifts can share a factorisation of K only unscaled, as scaling would make λ·I another matrix.
    graded = (diagonal.max() + shifts > _EVEN * (diagonal.min() + shifts)) & (shifts < _AMPLE * rounding)
    graded &= diagonal.min() >= 0
    singly = graded | (len(shifts) == 1 or spectral.needs_host(gram))
    solutions, unsolved = labels.new_empty(len(shifts), *labels.shape), torch.ones_like(graded)
    for index in singly.nonzero()[:, 0].tolist():
        if (solution := _by_cholesky(gram, labels, float(shifts[index]))) is not None:
            solutions[index], unsolved[index] = solution, False
    if (chosen := unsolved & graded).any():
        solutions[chosen] = _singular_and_graded(gram, labels, shifts[chosen])
    if (chosen := unsolved & ~graded).any():
        solutions[chosen] = spectral.solve_path(gram, labels, shifts[chosen], rounding)
    return solutions


def _rounding(gram: Tensor, scales: Tensor) -> float:
    """Return the eigenvalue that rounding explains, once the rows and the columns have these factors."""
    # The diagonal and a step of the power method each estimate the largest eigenvalue from below.
    by_diagonal = (gram.diagonal() * scales.square()).abs().max()
    by_power = ((gram @ scales * scales) / (by_diagonal or 1)).norm() * by_diagonal / len(gram) ** 0.5
    return len(gram) * torch.finfo(gram.dtype).eps * float(by_diagonal.maximum(by_power))


def _by_cholesky(gram: Tensor, labels: Tensor, shift: float) -> Tensor | None:
    """Return the solution, unless K has a null space that the shift is too small to make harmless."""
    diagonal = gram.diagonal().clone()
    gram.diagonal().add_(shift)
    factor, failed = torch.linalg.cholesky_ex(gram)
    gram.diagonal().copy_(diagonal)
    if failed:
        return None
    scales = (diagonal + shift).rsqrt()
    least = least_eigenvalue(factor.mul_(scales[:, None]))
    if not least > spectral.safe_from(shift * float(scales.max()) ** 2, _rounding(gram, scales)):
        return None
    return scales[:, None] * solve(factor, scales[:, None] * labels)


def _singular_and_graded(gram: Tensor, labels: Tensor, shifts: Tensor) -> Tensor:
    """Return the solutions without their parts in K's null space, which is found with the diagonal at 1."""
    require_memory(f"Finding the eigenvectors for {len(gram):,} samples", 4 * gram.nbytes, gram.device)
    sizes = gram.diagonal().sqrt()
    cosines = (gram * reciprocal(sizes)).mul_(reciprocal(sizes)[:, None])
    firsts, group = (
        (cosines > _PARALLEL).fill_diagonal_(True).byte().argmax(dim=1).unique(return_inverse=True)
    )
    if len(firsts) < len(gram):
        # Merge repeated samples exactly. In a factorisation, a large one's rounding would drown the rest.
        merged = sizes.new_zeros(len(firsts)).index_add(0, group, sizes.square()).sqrt()
        shares = (sizes * reciprocal(merged)[group])[:, None]
        sums = labels.new_zeros(len(firsts), labels.shape[1]).index_add(0, group, shares * labels)
        cosines = cosines[firsts[:, None], firsts]
        return shares * solve_shifted(cosines.mul_(merged).mul_(merged[:, None]), sums, shifts)[:, group]

    values, vectors = spectral.eigen(cosines)
    kept = values > spectral.noise_level(values, _rounding(gram, reciprocal(sizes)))
    # This is ridge regression on features F with K = F·Fᵀ, whose weights are Fᵀ·α.
    vectors, roots, weights = vectors[:, kept], values[kept].sqrt(), []
    for root in shifts.sqrt():
        qr = GradedQR.of(torch.cat([sizes[:, None] * vectors * roots, root.expand(len(roots)).diag()]))
        weights.append(qr.combination(qr.Q[: len(labels)].T @ labels))
    return (reciprocal(sizes)[:, None] * vectors / roots) @ torch.stack(weights)
