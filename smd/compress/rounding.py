"""Rounding each row of a matrix to a uniform grid with a scale of its own."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from smd.potentials.compression import require_bits

Bits = int | Literal["ternary"]

_CLIPS = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3)  # of the largest size, for the outermost level to start at
_REFITS = 3
_CHUNK = 2**18  # weights rounded at a time, which stay in the cache


def require_grid(bits: object, by: str) -> None:
    """Raise unless these name a grid, and what shares a scale."""
    if isinstance(bits, str) and bits != "ternary":
        raise ValueError(f'bits must be a whole number or "ternary", got {bits!r}.')
    if bits != "ternary":
        require_bits(bits)
    if by not in ("channel", "tensor"):
        raise ValueError(f'by must be "channel" or "tensor", got {by!r}.')


def round_(weight: Tensor, bits: Bits, dim: int | None, symmetric: bool = False) -> None:
    """Round a tensor in place, with a scale for each index of `dim`, or with one."""
    rows = weight[None] if dim is None else weight.movedim(dim, 0)
    for chunk in rows.split(max(1, _CHUNK // rows[0].numel())):
        chunk.copy_(_round_rows(chunk.flatten(1).float().contiguous(), bits, symmetric).view(chunk.shape))


def _round_rows(rows: Tensor, bits: Bits, symmetric: bool = False) -> Tensor:
    """Return float32 rows as a scale times integers, with a small squared change.

    The search starts from the best of a few clipping ranges, and then alternates between the nearest levels
    and the least-squares scale (Lloyd, 1982). The integers are the signs for one bit; -1, 0 and 1 for
    "ternary"; and else -2^(bits - 1), ..., 2^(bits - 1) - 1. If `symmetric`, one and two bits have no zero:
    their integers are ±1, and ±1 and ±3.
    """
    if bits == 1:
        signs = torch.ones_like(rows).copysign_(rows) if symmetric else rows.sign()
        return _scaled(signs, _least_squares(rows, signs))
    nearest, outermost = _grid(bits, symmetric)
    low, high = rows.aminmax(dim=1, keepdim=True)
    # The sign of the scale puts the extra negative level on the side of the largest size.
    unclipped = torch.where(high > -low, -high, -low) / outermost

    def codes_at(scales: Tensor) -> Tensor:
        return nearest(rows / scales.masked_fill(scales == 0, 1))

    def change(scales: Tensor) -> Tensor:
        return codes_at(scales).mul_(scales).sub_(rows).square_().sum(1)

    # From a typical size, too: in a long row with outliers, every share of the largest is too coarse.
    typical = (
        3 * rows.abs().sum(1, keepdim=True) / rows.count_nonzero(1)[:, None].clamp_min(1) / (outermost + 1)
    )
    starts = torch.stack([*(clip * unclipped for clip in _CLIPS), typical.copysign(unclipped)])
    scales = starts[torch.stack(list(map(change, starts))).argmin(0), torch.arange(len(rows))]
    for _ in range(_REFITS):
        scales = _least_squares(rows, codes_at(scales))
    return _scaled(codes_at(scales), scales)


def _grid(bits: Bits, symmetric: bool) -> tuple[Callable[[Tensor], Tensor], int]:
    """Return the map to the nearest integer of a grid, which works in place, and the largest size."""
    if bits == "ternary":
        return lambda x: x.round_().clamp_(-1, 1), 1
    if bits == 2 and symmetric:
        return lambda x: x.div_(2).floor_().clamp_(-2, 1).mul_(2).add_(1), 3
    half = 2 ** (bits - 1)
    return lambda x: x.round_().clamp_(-half, half - 1), half


def _least_squares(rows: Tensor, codes: Tensor) -> Tensor:
    return (rows * codes).sum(1, keepdim=True) / codes.square().sum(1, keepdim=True).clamp_min(1)


def _scaled(codes: Tensor, scales: Tensor) -> Tensor:
    return codes.mul_(scales).add_(0.0)  # the sum turns −0 into 0
