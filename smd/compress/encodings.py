"""The lossless forms in which a tensor is stored, and the choice of the smallest. The manual defines them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from smd.compress.packing import pack, unpack
from smd.compress.scales import LARGEST_CODE, find_scales

_PATTERNS = {
    torch.float16: torch.int16,
    torch.bfloat16: torch.int16,
    torch.float32: torch.int32,
    torch.float64: torch.int64,
}
_MOST_LEVELS = 256
_HEADER_BYTES = 80  # what a part adds to the file's header, roughly
_SAMPLE = 4096  # entries, which show most tensors to have too many distinct values
_SAMPLE_ROWS = 8
_CHUNK = 2**18  # entries at a time, which stay in the cache


@dataclass(frozen=True)
class Encoded:
    """A tensor as it is stored.

    Attributes:
        encoding: "dense", "sparse", "grid" or "palette".
        parts: The tensors that hold it. A dense one has a single part, whose name is empty.
        layout: The few numbers that say how to read the parts.
    """

    encoding: str
    parts: Mapping[str, Tensor]
    layout: Mapping[str, Any] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        """The size of the parts."""
        return sum(part.nbytes for part in self.parts.values())


def encode(tensor: Tensor) -> Encoded:
    """Return the smallest form of a contiguous tensor on the CPU."""
    best = Encoded("dense", {"": tensor})
    if tensor.dtype not in _PATTERNS or tensor.nbytes <= _HEADER_BYTES:
        return best
    best = min([best, *_quantised_forms(tensor)], key=_cost)
    # The non-zeros alone may rule this out.
    if int(_zeros(tensor).logical_not_().count_nonzero()) * tensor.itemsize < best.nbytes:
        best = min(best, _sparse(tensor), key=_cost)
    return best


def decode(encoded: Encoded, dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
    """Return the tensor that was encoded, bit for bit."""
    parts, layout, count = encoded.parts, encoded.layout, math.prod(shape)
    if encoded.encoding == "dense":
        return parts[""]
    if encoded.encoding == "palette":
        codes = unpack(parts["codes"], layout["bits"], count)
        return _patterns(parts["palette"]).index_select(0, codes.int()).view(dtype).view(shape)
    if encoded.encoding == "sparse":
        tensor = torch.zeros(shape, dtype=dtype)
        mask = unpack(parts["mask"], 1, count).view(torch.bool).view(shape)
        _patterns(tensor).masked_scatter_(mask, _patterns(parts["values"]))
    else:
        codes = unpack(parts["codes"], layout["bits"], count).view(shape).float()
        codes.mul_(layout["stride"]).add_(layout["lowest"])
        tensor = _products(codes, _along(parts["scales"], layout["dim"], len(shape)), dtype)
        if "places" in parts:
            _patterns(tensor).view(-1)[parts["places"]] = _patterns(parts["values"])
    if "signs" in parts:
        zeros = _zeros(tensor)
        signs = unpack(parts["signs"], 1, int(zeros.count_nonzero())).to(_PATTERNS[dtype])
        _patterns(tensor).masked_scatter_(zeros, signs.mul_(torch.iinfo(signs.dtype).min))
    return tensor


def _cost(encoded: Encoded) -> int:
    return encoded.nbytes + _HEADER_BYTES * len(encoded.parts)


def _sparse(tensor: Tensor) -> Encoded:
    mask = ~_zeros(tensor)
    return Encoded("sparse", {"mask": pack(mask, 1), "values": _selected(tensor, mask), **_signs(tensor)})


def _quantised_forms(tensor: Tensor) -> Iterator[Encoded]:
    """Yield the grids and the palette that the tensor lies on, short of those that cannot be smaller."""
    if (values := _distinct(tensor)) is not None:
        if (scale := find_scales(values[None])).isfinite():
            yield (grid := _grid(tensor, scale, None))
            if (
                2 * grid.layout["levels"] > 2 ** grid.layout["bits"]
            ):  # no fewer bits can tell the levels apart
                return
        if len(values) <= _MOST_LEVELS:
            yield _palette(tensor, values)
    for dim in (0, 1) if tensor.ndim > 1 else ():
        rows = tensor.movedim(dim, 0)
        sample = find_scales(rows[:: -(-len(rows) // _SAMPLE_ROWS)].flatten(1))
        if (sample.abs() > 0).sum() >= sample.isnan().sum():
            chunks = rows.split(max(1, _CHUNK // max(rows[0].numel(), 2 * LARGEST_CODE)))
            scales = torch.cat([find_scales(chunk.flatten(1).contiguous()) for chunk in chunks])
            if 4 * scales.isnan().sum() < len(scales):
                yield _grid(tensor, scales.nan_to_num_(0), dim)


def _distinct(tensor: Tensor) -> Tensor | None:
    """Return the distinct values in the order of their bit patterns, or None if there are many."""
    flat = _patterns(tensor).flatten().numpy()
    for entries in (flat[:_SAMPLE], flat[:: len(flat) // _SAMPLE | 1], flat):
        ordered = np.sort(entries)
        values = np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
        if len(values) > 2 * _MOST_LEVELS:  # beside its levels, a grid may have −0 and a few exceptions
            return None
    return torch.from_numpy(values).view(tensor.dtype)


def _palette(tensor: Tensor, values: Tensor) -> Encoded:
    codes = torch.searchsorted(_patterns(values), _patterns(tensor), out_int32=True).byte()
    bits = max(1, (len(values) - 1).bit_length())
    return Encoded(
        "palette", {"codes": pack(codes, bits), "palette": values}, {"bits": bits, "levels": len(values)}
    )


def _grid(tensor: Tensor, scales: Tensor, dim: int | None) -> Encoded:
    """Return the nearest codes under these scales, with each entry that they do not give exactly."""
    codes, wrong = torch.empty_like(tensor, dtype=torch.int8), torch.empty_like(tensor, dtype=torch.bool)
    wholes = (tensor, _along(scales, dim, tensor.ndim).expand_as(tensor), codes, wrong)
    step = max(1, _CHUNK // tensor[0].numel())
    for chunk, chunk_scales, chunk_codes, chunk_wrong in zip(*(x.split(step) for x in wholes), strict=True):
        # Where the scale is 0 any code will do, and 1 is on every grid.
        nearest = (
            (chunk.float() / chunk_scales)
            .nan_to_num_(1, 1, 1)
            .round_()
            .clamp_(-LARGEST_CODE, LARGEST_CODE - 1)
        )
        chunk_codes.copy_(nearest)
        rebuilt = _products(nearest, chunk_scales, tensor.dtype)
        chunk_wrong.copy_((_patterns(rebuilt) != _patterns(chunk)) & ~(_zeros(rebuilt) & _zeros(chunk)))
    shifted = codes.view(torch.uint8).add_(LARGEST_CODE)
    used = shifted.flatten().bincount().nonzero().flatten()
    lowest, stride = int(used[0]), 2 if (used % 2).all() else 1
    bits = max(1, ((int(used[-1]) - lowest) // stride).bit_length())
    parts = {"codes": pack(shifted.sub_(lowest) >> stride - 1, bits), "scales": scales, **_signs(tensor)}
    if wrong.any():
        parts |= {"places": wrong.flatten().nonzero().flatten(), "values": _selected(tensor, wrong)}
    layout = {
        "bits": bits,
        "levels": len(used),
        "lowest": lowest - LARGEST_CODE,
        "stride": stride,
        "dim": dim,
    }
    return Encoded("grid", parts, layout)


def _products(codes: Tensor, scales: Tensor, dtype: torch.dtype) -> Tensor:
    return codes.mul_(scales).add_(0.0).to(dtype)  # the sum turns −0 into 0


def _along(scales: Tensor, dim: int | None, ndim: int) -> Tensor:
    return scales.view([-1 if axis == dim else 1 for axis in range(ndim)])


def _signs(tensor: Tensor) -> dict[str, Tensor]:
    """Return a part with a bit for each zero that says whether it is −0, if any is."""
    patterns = _patterns(tensor)
    if patterns.min() != torch.iinfo(patterns.dtype).min:
        return {}
    return {"signs": pack(_patterns(_selected(tensor, _zeros(tensor))) != 0, 1)}


def _selected(tensor: Tensor, mask: Tensor) -> Tensor:
    return torch.from_numpy(np.compress(mask.numpy().ravel(), _patterns(tensor).numpy().ravel())).view(
        tensor.dtype
    )


def _zeros(tensor: Tensor) -> Tensor:
    patterns = _patterns(tensor)
    return (patterns & torch.iinfo(patterns.dtype).max).bool().logical_not_()


def _patterns(tensor: Tensor) -> Tensor:
    """Return a view of the bits as integers, under which a NaN equals itself and keeps its payload."""
    return tensor.view(_PATTERNS[tensor.dtype])
