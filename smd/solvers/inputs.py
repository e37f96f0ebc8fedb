"""A solver's arguments as checked tensors."""

import math
from numbers import Number
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from smd.memory import require_memory
from smd.potentials import Potential
from smd.potentials.check import require_convex

_REAL_KINDS = "biuf"


def as_equations(X: ArrayLike | Tensor, y: ArrayLike | Tensor) -> tuple[Tensor, Tensor]:
    """Return X and y as finite float64 tensors on one device. y is a vector, or has several columns."""
    features, labels = as_matrix(X), as_tensor("y", y)
    require_labels(labels, len(features))
    device = labels.device if features.is_cpu else features.device
    # The solvers hold a scaled X and its weighted form, and a Gram matrix and its factor.
    numbers = (2 + (features.dtype != torch.float64)) * features.numel() + 2 * min(features.shape) ** 2
    require_memory(f"Solving for X of shape {tuple(features.shape)}", 8 * numbers, device)
    labels = labels.flatten() if labels.numel() == len(features) else labels
    return features.to(device, torch.float64), labels.to(device, torch.float64)


def require_labels(labels: Tensor, count: int) -> None:
    """Raise unless there is a label, or a row of labels, for each of this many samples."""
    if labels.ndim not in (1, 2) or len(labels) != count or not labels.numel():
        raise ValueError(
            f"y must have one label for each of X's {count} rows, or a row of labels, "
            f"got shape {tuple(labels.shape)}."
        )


def require_suitable(potential: Potential, n: int) -> None:
    """Raise unless a potential is convex, and has one ψ for all of n weights or one for each."""
    shape = potential.coordinate_shape()
    if shape.numel() not in (1, n) or shape.numel() != (shape[-1] if shape else 1):
        raise ValueError(
            f"{potential} varies over coordinates of shape {tuple(shape)}, but X has {n} columns."
        )
    require_convex(potential)


def unshared(checked: Tensor, given: object) -> Tensor:
    """Return a checked argument, as a copy if the caller still holds its memory."""
    shared = (
        isinstance(given, Tensor) and given.layout == torch.strided and given.data_ptr() == checked.data_ptr()
    )
    return checked.clone() if shared else checked


def as_matrix(X: ArrayLike | Tensor) -> Tensor:
    """Return X as a finite matrix."""
    features = as_tensor("X", X)
    if features.ndim != 2 or not features.numel():
        raise ValueError(f"X must be a matrix with a row for each sample, got shape {tuple(features.shape)}.")
    return features


def as_tensor(name: str, given: ArrayLike | Tensor) -> Tensor:
    """Return a tensor, an array, a list, a data frame or a SciPy sparse matrix as a dense, finite tensor."""
    if not isinstance(given, Tensor):
        given = torch.from_numpy(_as_array(name, given))
    if given.is_complex():
        raise TypeError(f"{name} must hold real numbers, got {given.dtype}.")
    if given.layout != torch.strided:
        require_memory(f"A dense copy of {name}", given.numel() * given.element_size(), given.device)
    dense = given.detach().to_dense()
    # A sum needs no memory, and is finite unless an entry is not or it overflows.
    if not (dense.sum().isfinite() or (finite := dense.isfinite()).all()):
        raise ValueError(f"{name} holds NaN or infinity, first at {(~finite).nonzero()[0].tolist()}.")
    return dense


def epsilon(given: object) -> float:
    """Return the machine epsilon of an argument's narrowest floating-point type, or else float64's."""
    if isinstance(given, Tensor):
        return torch.finfo(given.dtype if given.is_floating_point() else torch.float64).eps
    narrow = {dtype.type for dtype in _dtypes(given)} & {np.float16, np.float32}
    return max(float(np.finfo(kind).eps) for kind in (*narrow, np.float64))


def _dtypes(given: Any) -> set[Any]:
    """Return the dtypes of a data frame's columns, or the one dtype of anything else."""
    if hasattr(given, "iloc"):
        return set(given.dtypes) if given.ndim == 2 else {given.dtype}
    return {given.dtype if hasattr(given, "toarray") else np.asarray(given).dtype}


def _as_array(name: str, given: Any) -> NDArray[np.float64]:
    """Return a float64 copy. pandas and SciPy are recognised by their attributes, to spare their imports."""
    if not (hasattr(given, "iloc") or hasattr(given, "toarray")):
        given = np.asarray(given)
    require_memory(f"A dense copy of {name}", 8 * math.prod(given.shape))
    # NumPy would make objects of a frame that mixes booleans and floats.
    if hasattr(given, "iloc") and all(dtype.kind in _REAL_KINDS for dtype in _dtypes(given)):
        given = given.to_numpy(np.float64, na_value=np.nan)
    elif hasattr(given, "toarray") and given.dtype.kind in _REAL_KINDS:
        return np.ascontiguousarray(given.astype(np.float64).toarray())
    array = np.asarray(given.toarray() if hasattr(given, "toarray") else given)
    if array.dtype == object:
        _require_numbers(name, array, getattr(given, "columns", None))
    elif array.dtype.kind not in _REAL_KINDS:
        raise TypeError(f"{name} must hold real numbers, got {array.dtype}.")
    return np.array(array, np.float64, order="C")


def _require_numbers(name: str, objects: NDArray[np.object_], columns: Any) -> None:
    """Raise for the first object that is not a real number. NumPy would read a number out of a string."""
    others = {
        kind
        for kind in set(map(type, objects.flat))
        if not issubclass(kind, Number | np.bool_) or issubclass(kind, complex | np.complexfloating)
    }
    for place, value in np.ndenumerate(objects) if others else ():
        if type(value) in others:
            where = f"at {list(place)}" if columns is None else f"in column {columns[place[1]]!r}"
            raise TypeError(f"{name} must hold real numbers, got {value!r:.40} {where}.")
