"""The equations X·w = y: checking them, making them independent, and solving their normal equations."""

import copy
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

PROMISED = 1e-6  # the relative residual and duality gap that a result is within
_BLOCK = 128


class Candidate(NamedTuple):
    """A solver's weights, the multipliers of its equations, and their relative duality gap."""

    weights: Tensor
    multipliers: Tensor
    gap: float


def as_equations(X: ArrayLike | Tensor, y: ArrayLike | Tensor) -> tuple[Tensor, Tensor, float]:
    """Return X and y as finite float64 tensors on one device, and the rounding that X has had."""
    features, labels = as_matrix(X), as_tensor("y", y)
    if labels.shape not in ((len(features),), (len(features), 1)):
        raise ValueError(
            f"y must have one label for each of X's {len(features)} rows, got shape {tuple(labels.shape)}."
        )
    narrow = features.is_floating_point() and features.dtype != torch.float64
    rounding = (
        torch.finfo(torch.float32).eps if narrow else torch.finfo(torch.float64).eps * max(features.shape)
    )
    device = labels.device if features.is_cpu else features.device
    return features.to(device, torch.float64), labels.to(device, torch.float64).flatten(), rounding


def as_matrix(X: ArrayLike | Tensor) -> Tensor:
    """Return X as a finite matrix."""
    features = as_tensor("X", X)
    if features.ndim != 2 or not features.numel():
        raise ValueError(f"X must be a matrix with a row for each sample, got shape {tuple(features.shape)}.")
    return features


def as_tensor(name: str, given: ArrayLike | Tensor) -> Tensor:
    """Return an argument as a dense, finite tensor."""
    if not isinstance(given, Tensor):
        if (array := np.asarray(given)).dtype.kind not in "biuf":
            raise TypeError(
                f"{name} must be a dense array of real numbers, got a {type(given).__name__} of "
                f"{array.dtype}."
            )
        given = torch.from_numpy(
            np.array(array, dtype=np.float32 if array.dtype == np.float32 else np.float64)
        )
    if given.is_complex():
        raise TypeError(f"{name} must be a dense array of real numbers, got {given.dtype}.")
    dense = given.detach().to_dense()
    if not (finite := dense.isfinite()).all():
        raise ValueError(f"{name} holds NaN or infinity, first at {(~finite).nonzero()[0].tolist()}.")
    return dense


class Equations:
    """Independent, well-conditioned equations `rows`·w = `labels` with the solutions of X·w = y.

    Attributes:
        shortest: The solution with the least Euclidean norm.
        shortest_multipliers: The combination of the rows that it is.
    """

    def __init__(self, features: Tensor, labels: Tensor, rounding: float) -> None:
        sizes = features.abs().amax(dim=1)
        self._scales = torch.where(sizes > 0, 1 / sizes, 0)
        self.rows, self.labels = features * self._scales[:, None], labels * self._scales
        self._mixing: Tensor | None = None
        factor = _factor_if_well_conditioned(self.rows)
        if factor is None:
            # The transpose is tall, which LAPACK is faster at.
            right, singular, left = torch.linalg.svd(self.rows.T, full_matrices=False)
            kept = singular > rounding * singular[0]
            self._mixing = left[kept] / singular[kept, None]
            self.rows, self.labels = right[:, kept].T.contiguous(), self._mixing @ self.labels
        self.shortest_multipliers = self.labels if factor is None else solve(factor, self.labels)
        self.shortest = self.shortest_multipliers @ self.rows
        misses = features @ self.shortest - labels
        if misses.norm() > PROMISED * labels.norm():
            raise ValueError(
                f"No weights fit the data: X·w = y has {len(labels)} equations of rank {len(self.rows)}, and "
                f"they contradict one another. Row {int(misses.abs().argmax())} is missed most, by "
                f"{misses.abs().max():.3g}. Look for equal rows with different labels, a row of zeros, "
                "or more rows than columns."
            )

    def divided(self, size: Tensor) -> "Equations":
        """Return the equations whose solutions are smaller by this factor."""
        twin = copy.copy(self)
        twin.labels, twin.shortest = self.labels / size, self.shortest / size
        twin.shortest_multipliers = self.shortest_multipliers / size
        return twin

    def original(self, multipliers: Tensor) -> Tensor:
        """Return the multipliers of X's rows that give the same dual."""
        return self._scales * (multipliers if self._mixing is None else multipliers @ self._mixing)


def _factor_if_well_conditioned(rows: Tensor) -> Tensor | None:
    if len(rows) > rows.shape[1]:
        return None
    gram = _lower_gram(rows)
    factor, failed = torch.linalg.cholesky_ex(gram)
    return factor if not failed and gram.diagonal().max() < 1e5 * least_eigenvalue(factor) else None


def least_eigenvalue(factor: Tensor) -> float:
    """Estimate it from a Cholesky factor, by inverse iteration: the pivots can miss it."""
    probe = torch.arange(1, len(factor) + 1, dtype=factor.dtype, device=factor.device).square().cos()
    for _ in range(3):
        probe = solve(factor, probe / probe.norm())
    return float(1 / probe.norm())


def factorise(rows: Tensor, weights: Tensor, extra: Tensor | float = 0.0) -> Tensor:
    """Return the Cholesky factor of rows·diag(weights)·rowsᵀ + diag(extra), with the least ridge needed."""
    gram = _lower_gram(rows * weights.sqrt())
    diagonal = gram.diagonal() + extra
    for ridge in (1e-15, 1e-13, 1e-10, 1e-7, 1e-4):
        gram.diagonal().copy_(diagonal * (1 + ridge))
        factor, failed = torch.linalg.cholesky_ex(gram)
        if not failed:
            break
    result: Tensor = factor
    return result


def solve(factor: Tensor, right_side: Tensor) -> Tensor:
    """Return the solution of the equations that have this Cholesky factor."""
    half = torch.linalg.solve_triangular(factor, right_side[:, None], upper=False)
    result: Tensor = torch.linalg.solve_triangular(factor.T, half, upper=True)[:, 0]
    return result


def _lower_gram(rows: Tensor) -> Tensor:
    """Return rows·rowsᵀ, of which only the lower triangle is sure to be filled. Torch has no such product."""
    block = max(_BLOCK, len(rows) // 8) if rows.is_cpu else max(len(rows), 1)
    gram = rows.new_zeros(len(rows), len(rows))
    for start in range(0, len(rows), block):
        end = start + block
        gram[start:end, :end] = rows[start:end] @ rows[:end].T
    return gram
