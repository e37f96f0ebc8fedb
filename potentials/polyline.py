"""Piecewise-linear functions on arbitrary knots, evaluated in constant time.

The real line is cut into cells that are numbered by the leading bits of a float, so they are evenly
spaced near zero and geometrically spaced further out. The cells are made fine enough to hold at
most one knot each, and a cell's row (x, y, slope to the left, slope to the right) then gives the
function in all of it. Knots too crowded for that cost a fixed number of bisections within the cell.
Several curves share one grid, and have their rows one after another.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import embedding

_MANTISSA_BITS = 23
# Cells on each side of zero, for one curve and for all. Out of the cache, a bisection is faster.
_CELL_BUDGET, _TOTAL_BUDGET = 2**13, 2**16


@dataclass(frozen=True)
class _Grid:
    """Cells 0 to 2·`half`, evenly spaced up to 2^`exponent`, with 2^`bits` of them in each octave."""

    exponent: int
    bits: int
    half: int = 2**30 - 1

    def cell(self, x: Tensor) -> Tensor:
        size = (x.abs().float() + 2.0**self.exponent).view(torch.int32)
        origin = (self.exponent + 127) << _MANTISSA_BITS
        # The clamp also keeps NaN and infinity inside the table.
        away = ((size - origin) >> (_MANTISSA_BITS - self.bits)).clamp(0, self.half)
        return torch.where(x < 0, self.half - away, self.half + away)

    @staticmethod
    def fit(knots: Tensor) -> tuple["_Grid", int]:
        """Return the grid that needs the fewest bisections, and then cells, and that number of bisections."""
        budget = max(min(_CELL_BUDGET, _TOTAL_BUDGET // len(knots)), 2 * knots.shape[1])
        curves = torch.arange(len(knots), device=knots.device)[:, None] << 32
        added = (knots != 0).all(dim=1).int()  # each curve gets a knot at zero
        sizes = knots.abs()[knots != 0].sort().values
        picks = torch.linspace(0, len(sizes) - 1, 8, dtype=torch.float64, device=knots.device).long()
        candidates = []
        for exponent in sizes[picks].log2().floor().clamp(-100, 100).unique().int().tolist():
            for bits in range(_MANTISSA_BITS):
                grid = _Grid(exponent, bits)
                cells = grid.cell(knots)
                half = int((cells - grid.half).abs().max())
                if half > budget:
                    break
                crowd = int((curves + cells).unique_consecutive(return_counts=True)[1].max())
                crowd = max(crowd, int(((cells == grid.half).sum(dim=1) + added).max()))
                candidates.append((replace(grid, half=half), (crowd - 1).bit_length()))
                if crowd == 1:
                    break
        return min(candidates, key=lambda candidate: (candidate[1], candidate[0].half))


class Polyline:
    """The functions through float64 points (x, y), continued in straight lines past both ends.

    x and y have a row for each curve. With several, `curve` holds the int32 row for each argument.
    """

    def __init__(self, x: Tensor, y: Tensor) -> None:
        self._x, self._y = x, y
        self._copies: dict[tuple[str, torch.dtype, torch.device], Tensor] = {}

    def __call__(self, x: Tensor, curve: Tensor | None) -> Tensor:
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        knot, height, left, right = self._read("rows", self._locate(wide, curve), wide.dtype)
        offset = wide - knot
        return (height + offset * torch.where(offset < 0, left, right)).to(torch.result_type(x, 1.0))

    def integral(self, x: Tensor, curve: Tensor | None) -> Tensor:
        """Return the area under the function from 0 to x."""
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        row = self._locate(wide, curve)
        knot, height, left, right = self._read("rows", row, wide.dtype)
        (area,), offset = self._read("areas", row, wide.dtype), wide - knot
        mean_height = height + offset * torch.where(offset < 0, left, right) / 2
        return (area + offset * mean_height).to(torch.result_type(x, 1.0))

    def _locate(self, x: Tensor, curve: Tensor | None) -> Tensor:
        """Return the row of a knot that has no other knot between itself and x."""
        grid, bisections, _ = self._layout
        row = grid.cell(x.detach())
        if curve is not None:
            row = row + curve.to(x.device) * (2 * grid.half + 1)
        if bisections:
            (row,) = self._read("start", row, torch.int32)
            for level in reversed(range(bisections)):
                ahead = row + 2**level
                (knot,) = self._read("knots", ahead, x.dtype)
                row = torch.where(x >= knot, ahead, row)
        return row

    def _read(self, name: str, row: Tensor, dtype: torch.dtype) -> tuple[Tensor, ...]:
        key = (name, dtype, row.device)
        if key not in self._copies:
            table = self._layout[2][name]
            self._copies[key] = table.reshape(len(table), -1).to(dtype).to(row.device)
        return embedding(row, self._copies[key]).unbind(-1)

    @cached_property
    def _layout(self) -> tuple[_Grid, int, dict[str, Tensor]]:
        """The grid, the number of bisections and the tables. The theory never needs them."""
        with torch.inference_mode(False):
            grid, bisections = _Grid.fit(self._x)
            parts = [_tables(x, y, grid, bisections) for x, y in zip(self._x, self._y, strict=True)]
            first = 0
            for part in parts if bisections else []:
                part["start"] += first
                first += len(part["rows"])
            return grid, bisections, {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def _tables(x: Tensor, y: Tensor, grid: _Grid, bisections: int) -> dict[str, Tensor]:
    """Return one curve's part of each table."""
    slopes = y.diff() / x.diff()
    left, right = torch.cat([slopes[:1], slopes]), torch.cat([slopes, slopes[-1:]])
    rows = _with_knot_at_zero(torch.stack([x, y, left, right], dim=1))
    x, y = rows[:, 0], rows[:, 1]

    # A cell starts at its first knot. An empty one takes the neighbour nearer to zero, which keeps
    # the rounding error relative to the result.
    cells = grid.cell(x)
    numbers = torch.arange(2 * grid.half + 1, dtype=torch.int32, device=x.device)
    start = torch.searchsorted(cells, numbers)
    start -= (~torch.isin(numbers, cells) & (numbers > grid.half)).long()

    # Sum the areas outwards from zero, for the same reason.
    pieces, zero = x.diff() * (y[1:] + y[:-1]) / 2, int((x < 0).sum())
    areas = torch.cat([-pieces[:zero].flip(0).cumsum(0).flip(0), x.new_zeros(1), pieces[zero:].cumsum(0)])

    if not bisections:
        return {"rows": rows[start], "areas": areas[start]}
    gap = rows.new_full([2**bisections, 4], torch.nan)  # no bisection steps onto it, or into the next curve
    rows, areas = torch.cat([rows, gap]), torch.cat([areas, gap[:, 0]])
    return {"rows": rows, "areas": areas, "start": start.int(), "knots": rows[:, 0]}


def _with_knot_at_zero(rows: Tensor) -> Tensor:
    """Add a knot on the line at x = 0, so that tiny arguments are measured from there."""
    x = rows[:, 0]
    nearest = int(x.abs().argmin())
    knot, height, left, right = rows[nearest].tolist()
    if knot == 0:
        return rows
    slope = left if knot > 0 else right
    place = nearest if knot > 0 else nearest + 1
    return torch.cat(
        [rows[:place], rows.new_tensor([[0, height - knot * slope, slope, slope]]), rows[place:]]
    )
