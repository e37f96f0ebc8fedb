"""Where a tensor's elements lie in memory."""

import torch
from torch import Tensor


def laid_out_alike(one: Tensor, other: Tensor) -> bool:
    """Return whether two tensors of one shape hold each element at the same offset on the same device."""
    return (
        one.layout == other.layout == torch.strided
        and one.device == other.device
        and all(
            a == b for size, a, b in zip(one.shape, one.stride(), other.stride(), strict=True) if size > 1
        )
    )


def in_memory_order(tensor: Tensor) -> Tensor:
    """Return a view with the dimensions sorted by stride, which is contiguous if the tensor has no gaps."""
    return tensor.permute(sorted(range(tensor.ndim), key=tensor.stride, reverse=True))
