"""Kernel ridge regression, and the minimum-norm interpolant that it becomes without a ridge."""

from dataclasses import dataclass

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from smd.kernels import Kernel
from smd.memory import require_memory
from smd.solvers.inputs import as_matrix, as_tensor, epsilon, require_labels
from smd.solvers.rank import Rounding, negligible_rows
from smd.solvers.shifts import solve_shifted

MOST_SAMPLES = 30_000  # whose Gram matrix takes 7 GB
_HARMLESS = 1e-6  # an eigenvalue over the ridge, below which its direction takes no part in the fit
_PIECE = 2**22  # kernel values at a time


@dataclass(frozen=True, eq=False)
class KernelFit:
    """The function Σ coefficientsᵢ·k(xᵢ, ·), in float64 tensors on the data's device.

    Attributes:
        coefficients: In y's shape, after a first axis for the ridges if there are several.
        X: The training samples.
        kernel: The kernel.
    """

    coefficients: Tensor
    X: Tensor
    kernel: Kernel
    _axis: int

    @torch.no_grad()
    def predict(self, X: ArrayLike | Tensor) -> Tensor:
        """Return the function's values, shaped as the coefficients are but for the number of samples."""
        samples = as_matrix(X).to(self.X)
        if samples.shape[1] != self.X.shape[1]:
            raise ValueError(f"X has {samples.shape[1]} columns, but the fit had {self.X.shape[1]}.")
        columns = self.coefficients.movedim(self._axis, 0)
        flat = columns.reshape(len(columns), -1)
        values = [_values(self.kernel, piece, self.X) @ flat for piece in _pieces(samples, len(self.X))]
        return torch.cat(values).view(-1, *columns.shape[1:]).movedim(0, self._axis)


@torch.no_grad()
def kernel_ridge(
    X: ArrayLike | Tensor, y: ArrayLike | Tensor, kernel: Kernel, ridge: ArrayLike | Tensor = 0.0
) -> KernelFit:
    """Return the f with the least Σ (f(xᵢ) − yᵢ)² + ridge·‖f‖², in the kernel's norm.

    At ridge 0 it is the interpolant of least norm or, if none exists, the least-squares fit of least norm.

    Liang and Rakhlin (2020) study the interpolant as "ridgeless" regression.

    Args:
        X: The n × d samples, as a tensor on any device, an array, a data frame or a sparse matrix. They may
            repeat.
        y: The n labels, or an n × k matrix of them.
        kernel: One of `smd.kernels`, or a function like them.
        ridge: One value, or a path of them, which share one factorisation where that is accurate.

    Examples:
        >>> from smd.kernels import InnerProduct
        >>> fit = kernel_ridge([[1.0], [1.0]], [1.0, 3.0], InnerProduct(lambda t: t), ridge=[0, 2])
        >>> fit.predict([[1.0]])
        tensor([[2.0000],
                [1.0000]], dtype=torch.float64)
    """
    if isinstance(kernel, type) or not callable(kernel):
        raise TypeError(f"kernel must be such as InnerProduct() or NTK(), got {kernel!r}.")
    samples, labels, ridges = as_matrix(X), as_tensor("y", y), as_tensor("ridge", ridge)
    if (n := len(samples)) > MOST_SAMPLES:
        raise ValueError(f"kernel_ridge takes at most {MOST_SAMPLES:,} samples, got {n:,}.")
    require_labels(labels, n)
    if ridges.ndim > 1 or not ridges.numel() or (ridges < 0).any():
        raise ValueError(f"ridge must be a number or a flat list of them, none negative, got {ridge!r}.")
    device = labels.device if samples.is_cpu else samples.device
    require_memory(f"Kernel ridge on {n:,} samples", 8 * (2 * n * n + samples.numel()), device)
    samples, labels, ridges = (
        array.to(device, torch.float64, copy=True) for array in (samples, labels, ridges)
    )

    gram, columns = _fill(samples.new_empty(n, n), kernel, samples), labels.reshape(n, -1)
    # A sample that is only rounding, in feature space too, would become a constraint once K is scaled.
    of_x, of_y = (Rounding.of(epsilon(given), samples.shape) for given in (X, y))
    if (negligible := negligible_rows(gram.diagonal().sqrt(), columns, of_x, of_y)).any():
        negligible &= negligible_rows(samples.abs().amax(dim=1), columns, of_x, of_y)
    if negligible.any():
        _fill(gram, kernel, samples.masked_fill_(negligible[:, None], 0))
    _recentre(gram, of_x, float(ridges.min()))
    coefficients = solve_shifted(gram, columns, ridges.flatten())
    return KernelFit(coefficients.reshape(*ridges.shape, *labels.shape), samples, kernel, ridges.ndim)


def _recentre(gram: Tensor, rounding: Rounding, ridge: float) -> None:
    """Centre the samples in feature space exactly, if their mean there is rounding that the fit would use."""
    means = gram.mean(dim=0)
    eigenvalue = float(means.sum())  # along the constant vector
    if _HARMLESS * ridge < eigenvalue < rounding.mean**2 * gram.trace():
        gram.sub_(means).sub_(means[:, None] - means.mean())


def _fill(gram: Tensor, kernel: Kernel, samples: Tensor) -> Tensor:
    for piece, rows in zip(_pieces(samples, len(gram)), _pieces(gram, len(gram)), strict=True):
        rows.copy_(_values(kernel, piece, samples))
    return gram


def _pieces(rows: Tensor, columns: int) -> tuple[Tensor, ...]:
    return tuple(rows.split(max(1, _PIECE // columns)))


def _values(kernel: Kernel, X: Tensor, Z: Tensor) -> Tensor:
    values = torch.as_tensor(kernel(X, Z)).to(X)
    if values.shape != (len(X), len(Z)):
        raise ValueError(f"The kernel gave shape {tuple(values.shape)} for {len(X)} and {len(Z)} samples.")
    if not values.sum().isfinite():
        raise ValueError("The kernel's values overflow or are NaN. Scale the features to a size of about 1.")
    return values
