"""Magnitude pruning and uniform quantisation, for real weights and for their predicted distribution."""

import math

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from smd.potentials.coordinates import as_array
from smd.theory.prior import Array

_MOST_BITS = 16


def prune(weights: Tensor, share: float) -> Tensor:
    """Return the weights with that share of them, the smallest in size, set to zero.

    Examples:
        >>> prune(torch.tensor([3.0, -0.5, 1.0, -2.0]), 0.5)
        tensor([ 3.,  0.,  0., -2.])
    """
    require_share(share)
    tensor = torch.as_tensor(weights).detach()
    flat = tensor.flatten()
    if not (count := round(share * len(flat))):
        return tensor.clone()
    # A selection, many times faster than a sort. Of the weights that tie at the cut, the first go.
    sizes = np.fmin(np.abs(as_array(flat)), np.inf)  # NaN goes last
    cut = np.partition(sizes, count - 1)[count - 1]
    smallest = sizes < cut
    smallest[np.flatnonzero(sizes == cut)[: count - smallest.sum()]] = True
    return flat.masked_fill(torch.from_numpy(smallest).to(flat.device), 0).view(tensor.shape)


def quantize(weights: Tensor, bits: int) -> Tensor:
    """Return the weights rounded to 2^bits even levels about zero, spaced to give the least squared change.

    One bit leaves each weight's sign, times their mean size. Zero rounds upwards.

    Examples:
        >>> quantize(torch.tensor([3.0, -1.0]), bits=1)
        tensor([ 2., -2.])
    """
    tensor, values = torch.as_tensor(weights).detach(), as_array(weights)
    if not np.isfinite(values).all():
        raise ValueError("quantize needs finite weights, but they hold NaN or infinity.")
    step = best_step(values.ravel(), None, bits)
    return torch.as_tensor(rounded(values, step, bits)).to(tensor.device, torch.result_type(tensor, 1.0))


def require_share(share: float) -> None:
    """Raise unless this is a share of the weights to prune."""
    if not 0 <= share <= 1:
        raise ValueError(f"The share of the weights to prune must be from 0 to 1, got {share}.")


def rounded(values: Array, step: float, bits: int) -> Array:
    """Return the nearest of the levels ±step/2, ±3·step/2 and so on."""
    half = 2 ** (bits - 1)
    return np.asarray(step * (np.floor(values / (step or 1)).clip(-half, half - 1) + 0.5))


def best_step(values: Array, mass: Array | None, bits: int) -> float:
    """Return the spacing of the levels that changes values with these probabilities, or equal ones, least."""
    if not (isinstance(bits, int | np.integer) and 1 <= bits <= _MOST_BITS):
        raise ValueError(f"bits must be a whole number from 1 to {_MOST_BITS}, got {bits!r}.")
    if not values.any():
        return 0.0
    sizes = np.sort(np.abs(values))
    mass = np.ones(len(sizes)) if mass is None else mass[np.argsort(np.abs(values))]
    below = [np.concatenate([[0], np.cumsum(terms)]) for terms in (mass, mass * sizes)]
    levels = np.arange(2 ** (bits - 1)) + 0.5

    def change(step: float) -> float:
        """Return the squared change, less a constant."""
        ends = np.append(np.searchsorted(sizes, step * (levels - 0.5)), len(sizes))
        counts, sums = (np.diff(running[ends]) for running in below)
        return float(step**2 * (counts @ levels**2) - 2 * step * (sums @ levels))

    # The change has many local minima, so search a grid first. The top level lies beyond the mean size.
    grid = np.geomspace(below[1][-1] / below[0][-1] / 1.1, 1.5 * sizes[-1], 100) / levels[-1]
    best = int(np.argmin([change(step) for step in grid]))
    bounds = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    return float(minimize_scalar(change, bounds=bounds, options={"xatol": math.ulp(bounds[0])}).x)
