"""A solver's arguments as checked tensors."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from smd.memory import require_memory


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
    # The solvers hold a scaled X and its weighted form, and a Gram matrix and its factor.
    numbers = (2 + (features.dtype != torch.float64)) * features.numel() + 2 * min(features.shape) ** 2
    require_memory(f"Solving for X of shape {tuple(features.shape)}", 8 * numbers, device)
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
        dtype = np.dtype(np.float32 if array.dtype == np.float32 else np.float64)
        require_memory(f"A copy of {name}", array.size * dtype.itemsize)
        given = torch.from_numpy(np.array(array, dtype))
    if given.is_complex():
        raise TypeError(f"{name} must be a dense array of real numbers, got {given.dtype}.")
    if given.layout != torch.strided:
        require_memory(f"A dense copy of {name}", given.numel() * given.element_size(), given.device)
    dense = given.detach().to_dense()
    # A sum needs no memory, and is finite unless an entry is not or it overflows.
    if not (dense.sum().isfinite() or (finite := dense.isfinite()).all()):
        raise ValueError(f"{name} holds NaN or infinity, first at {(~finite).nonzero()[0].tolist()}.")
    return dense
