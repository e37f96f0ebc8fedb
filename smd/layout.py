"""Where a tensor's elements lie in memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import torch
from torch import Tensor

from smd.shards import local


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
    same_kind = tensor.dtype == dtype and type(tensor) is type(model.detach()) and not tensor.is_neg()
    if same_kind and _laid_out_alike(local(tensor), local(model)):
        return tensor
    return torch.empty_like(model, dtype=dtype).copy_(tensor.detach())


def in_memory_order(tensor: Tensor) -> Tensor:
    """Return a view with the dimensions sorted by stride, which is contiguous if the tensor has no gaps."""
    return tensor.permute(sorted(range(tensor.ndim), key=tensor.stride, reverse=True))


def pieces(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Cut tensors of one shape into matching views, so that temporaries stay small and in a CPU's cache."""
    first = tensors[0]
    limit = 2**17 if first.is_cpu else 2**25
    if first.numel() <= limit:
        yield tensors
        return
    outermost = max((dim for dim in range(first.ndim) if first.size(dim) > 1), key=first.stride)
    rows = max(1, limit * first.size(outermost) // first.numel())
    for parts in zip(*(tensor.split(rows, outermost) for tensor in tensors), strict=True):
        yield from pieces(*parts)


def overlapping(tensors: Mapping[int, Tensor]) -> set[int]:
    """Return the keys of the tensors that start inside another one, if none has gaps."""
    found, end = set(), 0
    for start, key in sorted((x.data_ptr(), key) for key, x in tensors.items() if x.numel()):
        if start < end:
            found.add(key)
        end = max(end, start + tensors[key].nbytes)
    return found


def layout_check(tensors: Sequence[Tensor]) -> Callable[..., bool]:
    """Return a test of whether its arguments have these tensors' types, dtypes, devices, shapes and strides.

    It keeps none of them alive. This is torch.compile's own check, which does them all in one call.
    """
    guards: type = torch._C._dynamo.guards.TensorGuards
    check: Callable[..., bool] = guards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
    return check
