"""Magnitude pruning and uniform quantisation of one tensor, which the theory and `smd.compress` share."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from torch import Tensor

from smd.potentials.coordinates import as_array

Array = NDArray[np.float64]
_MOST_BITS = 16


def prune(weights: Tensor, share: float) -> Tensor:
    """Return the weights with that share of them, the smallest in size, set to zero.

    Examples:
        >>> prune(torch.tensor([3.0, -0.5, 1.0, -2.0]), 0.5)
        tensor([ 3.,  0.,  0., -2.])
    """
    require_share(share)
    tensor = torch.as_tensor(weights).detach()
    return tensor.masked_fill(smallest([tensor], share)[0], 0)


def smallest(tensors: Sequence[Tensor], share: float) -> list[Tensor]:
    """Return a mask for each tensor, which together mark that share of all their entries, the smallest."""
    exact = (
        torch.float32 if all(x.is_floating_point() and x.itemsize <= 4 for x in tensors) else torch.float64
    )
    sizes = torch.cat([x.detach().cpu().to(exact).flatten() for x in tensors]).abs_().numpy()
    np.fmin(sizes, np.inf, out=sizes)  # NaN goes last
    count = round(share * len(sizes))
    # A selection, many times faster than a sort. Of the weights that tie at the cut, the first go.
    cut = np.partition(sizes, count - 1)[count - 1] if count else -1
    marked = sizes < cut
    marked[np.flatnonzero(sizes == cut)[: count - marked.sum()]] = True
    masks = torch.from_numpy(marked).split([x.numel() for x in tensors])
    return [mask.view(x.shape).to(x.device) for mask, x in zip(masks, tensors, strict=True)]


def quantize(weights: Tensor, bits: int) -> Tensor:
    """Return the weights rounded to the uniform grid of that many bits which gives the least squared change.

    From two bits up, the levels are a step times the signed integers −2^(bits − 1), …, 2^(bits − 1) − 1. The
    step may be negative, which puts the extra level above zero. One bit leaves each weight's sign, times the
    mean size of the non-zero weights. Exact zeros stay zero at any number of bits.

    Examples:
        >>> quantize(torch.tensor([3.0, 0.0, -1.0]), bits=1)
        tensor([ 2.,  0., -2.])
        >>> quantize(torch.tensor([4.0, 2.0, -0.1, -2.0]), bits=2)
        tensor([ 4.,  2.,  0., -2.])
    """
    tensor, values = torch.as_tensor(weights).detach(), as_array(weights)
    if not np.isfinite(values).all():
        raise ValueError("quantize needs finite weights, but they hold NaN or infinity.")
    step = best_step(values.ravel(), None, bits)
    dtype = torch.result_type(tensor, 1.0)
    if dtype != torch.float64:
        step = float(np.float32(step))  # so that a float32 scale and the codes give the weights exactly
    return torch.as_tensor(rounded(values, step, bits)).to(tensor.device, dtype)


def require_share(share: float) -> None:
    """Raise unless this is a share of the weights to prune."""
    if not 0 <= share <= 1:
        raise ValueError(f"The share of the weights to prune must be from 0 to 1, got {share}.")


def require_bits(bits: object) -> None:
    """Raise unless this is a number of bits to quantise to."""
    if not (isinstance(bits, int | np.integer) and 1 <= bits <= _MOST_BITS):
        raise ValueError(f"bits must be a whole number from 1 to {_MOST_BITS}, got {bits!r}.")


def rounded(values: Array, step: float, bits: int) -> Array:
    """Return the nearest level of `quantize`'s grid for each value."""
    half = 2 ** (bits - 1)
    codes = np.sign(values) if bits == 1 else np.rint(values / (step or 1)).clip(-half, half - 1)
    return np.asarray(step * codes + 0.0)  # the sum turns −0 into 0


def best_step(values: Array, mass: Array | None, bits: int) -> float:
    """Return the step of the grid that changes values with these probabilities, or equal ones, least."""
    require_bits(bits)
    if not (nonzero := values != 0).any():
        return 0.0
    values, mass = values[nonzero], None if mass is None else mass[nonzero]
    mean_size, largest = float(np.average(np.abs(values), weights=mass)), np.abs(values).max()
    if bits == 1:
        return mean_size
    half, ordered = 2 ** (bits - 1), np.sort(values) / largest
    mass = np.ones(len(values)) if mass is None else mass[np.argsort(values)]
    below = [np.concatenate([[0], np.cumsum(terms)]) for terms in (mass, mass * ordered)]

    def change(step: float) -> float:
        """Return the squared change, less a constant."""
        levels = abs(step) * (np.arange(-half, half) + (step < 0))
        ends = np.concatenate([[0], np.searchsorted(ordered, levels[1:] - abs(step) / 2), [len(ordered)]])
        counts, sums = (np.diff(running[ends]) for running in below)
        return float(counts @ levels**2 - 2 * (sums @ levels))

    # The change has many local minima, so search a grid first. The outermost level lies beyond the mean size.
    # The grid includes the steps that put the largest size on a level, as plain rounding does.
    sizes = np.geomspace(mean_size / largest / (1.1 * half), 1.5 / (half - 1), 100)
    sizes, steps = np.union1d(sizes, [1 / half, 1 / (half - 1)]), []
    for grid in (sizes, -sizes[::-1]):
        best = int(np.argmin([change(step) for step in grid]))
        bounds = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
        refined = minimize_scalar(change, bounds=bounds, options={"xatol": math.ulp(bounds[0])}).x
        steps += [grid[best], refined]
    return float(largest * min(steps, key=change))
