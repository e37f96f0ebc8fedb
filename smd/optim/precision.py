"""The float32 state of 16-bit weights."""

from typing import Any, Self

import torch
from torch import Tensor

DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def state_dtype(dtype: torch.dtype) -> torch.dtype:
    """Return the dtype of the arithmetic and of the state, for weights of `dtype`."""
    return torch.promote_types(dtype, torch.float32)


class Float32State(Tensor):
    """A state tensor that `Optimizer.load_state_dict` does not round to its parameter's dtype.

    Our own loading undoes that rounding. But a wrapper that shares our state, as sharpness-aware
    minimisation does, saves and loads it with torch's methods alone. Operations give plain tensors.
    """

    __torch_function__ = torch.nn.Parameter.__torch_function__

    def __new__(cls, tensor: Tensor) -> Self:
        return tensor.as_subclass(cls)

    def to(self, *args: Any, **options: Any) -> Tensor:
        if not args and options.keys() == {"dtype", "device"}:  # the form of torch's call
            del options["dtype"]
        return super().to(*args, **options)

    def __deepcopy__(self, memo: Any) -> Self:
        return type(self)(self.clone())

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return type(self), (self.detach(),)


def protected(tensor: Tensor, param: Tensor) -> Tensor:
    """Return a state tensor that keeps its dtype if torch loads it for this parameter."""
    return Float32State(tensor) if type(tensor) is Tensor and tensor.dtype != param.dtype else tensor


torch.serialization.add_safe_globals([Float32State])
