"""Where a tensor's elements lie in memory."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from smd._engine.shards import local


class Blocks(NamedTuple):
    """Runs of `size` neighbouring elements along a dimension."""

    dim: int
    size: int

    def last(self, tensor: Tensor) -> Tensor:
        """Return a view whose last dimension runs over one block."""
        return torch.unflatten(tensor, self.dim, (-1, self.size)).movedim(self.dim + 1, -1)


def _laid_out_alike(one: Tensor, other: Tensor) -> bool:
    """Return whether two tensors hold each element at the same offset on the same device."""
    return (
        one.layout == other.layout == torch.strided
        and one.device == other.device
        and one.shape == other.shape
        and all(
            a == b for size, a, b in zip(one.shape, one.stride(), other.stride(), strict=True) if size > 1
        )
    )


def laid_out_as(model: Tensor, tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Return a tensor in a dtype and in the layout of `model`: itself if it is so already, else a copy."""
    tensor = tensor.to_dense() if tensor.layout != torch.strided else tensor
    same_kind = (
        tensor.dtype == dtype and type(tensor.detach()) is type(model.detach()) and not tensor.is_neg()
    )
    if same_kind and _laid_out_alike(local(tensor), local(model)):
        return tensor
    return torch.empty_like(model, dtype=dtype).copy_(tensor.detach())


def is_flat(tensor: Tensor) -> bool:
    """Return whether a kernel can treat a tensor as a flat array."""
    if type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.is_neg():
        return False
    return tensor.permute(sorted(range(tensor.ndim), key=tensor.stride, reverse=True)).is_contiguous()


def piece_size(tensor: Tensor) -> int:
    """Return how many elements to take at a time, so that temporaries stay small and in a CPU's cache."""
    return 2**17 if tensor.is_cpu else 2**25


def pieces(*tensors: Tensor, whole_last: bool = False) -> Iterator[tuple[Tensor, ...]]:
    """Cut tensors of one shape into matching views, on request leaving a short last dimension whole.

    The last tensor may be sparse, and its pieces are then dense copies.
    """
    first = tensors[0]
    limit = piece_size(first)
    if first.numel() <= limit:
        yield (*tensors[:-1], tensors[-1].to_dense())
        return
    outermost = max((dim for dim in range(first.ndim - whole_last) if first.size(dim) > 1), key=first.stride)
    rows = max(1, limit * first.size(outermost) // first.numel())
    for start in range(0, first.size(outermost), rows):
        span = outermost, start, min(rows, first.size(outermost) - start)
        parts = (x.narrow_copy(*span) if x.is_sparse else x.narrow(*span) for x in tensors)
        yield from pieces(*parts, whole_last=whole_last)


def overlapping(tensors: Mapping[int, Tensor]) -> set[int]:
    """Return the keys of the tensors that start inside another one, if none has gaps."""
    found, end = set(), 0
    for start, key in sorted((x.data_ptr(), key) for key, x in tensors.items() if x.numel()):
        if start < end:
            found.add(key)
        end = max(end, start + tensors[key].nbytes)
    return found
