"""Every private torch API that this package uses, each with a fallback for a release that lacks it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from importlib import import_module
from typing import Any, cast

import torch
from torch import Tensor


def layout_guard(tensors: Sequence[Tensor]) -> Callable[..., bool]:
    """Return a test of whether its arguments have these tensors' types, dtypes, devices, shapes and strides.

    It keeps none of them alive. torch.compile's guard does all that in one call, and Python is the fallback.
    """
    try:
        guards: type = torch._C._dynamo.guards.TensorGuards
        check: Callable[..., bool] = guards(
            *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
        ).check
    except (AttributeError, TypeError):
        layouts = list(map(_layout, tensors))
        return lambda *others: list(map(_layout, others)) == layouts
    return check


def _layout(tensor: Tensor | None) -> tuple[Any, ...] | None:
    if tensor is None or tensor.layout != torch.strided:
        return None
    return type(tensor), tensor.dtype, tensor.device, tensor.shape, tensor.stride(), tensor.is_neg()


def address_guard(tensors: Sequence[Tensor]) -> Callable[[list[Any]], bool]:
    """Return a test of whether a list as long as this holds tensors at these addresses.

    It keeps none of them alive. CUDA builds of torch have it in one call, which is slow for subclasses.
    """
    addresses, places = list(map(Tensor.data_ptr, tensors)), list(range(len(tensors)))
    plain = {Tensor, torch.nn.Parameter}.issuperset(map(type, tensors))
    compare = getattr(torch._C, "_tensors_data_ptrs_at_indices_equal", None) if plain else None
    no_overrides = nullcontext if plain else getattr(torch._C, "DisableTorchFunctionSubclass", nullcontext)

    def check(others: list[Any]) -> bool:
        try:
            if compare:
                return bool(compare(others, addresses, places))
            with no_overrides():
                return list(map(Tensor.data_ptr, others)) == addresses
        except (RuntimeError, TypeError):  # one is no tensor, or has no address
            return False

    return check


def outside_compiler[Function: Callable[..., Any]](function: Function) -> Function:
    """Keep torch.compile out of a function. The public decorator would import the compiler at once."""
    disable = _find("torch._compile", "_disable_dynamo") or torch.compiler.disable
    return cast(Function, disable(function))


def version_of(tensor: Tensor) -> object:
    """Return something that changes when a tensor is edited in place: its count of edits, or its content."""
    return tensor._version if hasattr(tensor, "_version") else tensor.tolist()


def dispatch_mode() -> Any:
    """Return the base class of a context that sees every operation. Without it, no kernel can be traced."""
    if mode := _find("torch.utils._python_dispatch", "TorchDispatchMode"):
        return mode
    raise ImportError("this version of torch has no TorchDispatchMode")


def decompositions() -> Mapping[Any, Callable[..., Any]]:
    """Return torch's definitions of operations by simpler ones. Without them, fewer potentials are fused."""
    return _find("torch._decomp", "decomposition_table") or {}


def _find(module: str, name: str) -> Any:
    try:
        return getattr(import_module(module), name, None)
    except ImportError:
        return None
