"""The host's memory while a model trains on it. A GPU raises by itself when it runs out."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.nn.parameter import is_lazy

from smd.memory import free_memory, require_memory

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # options of glibc's mallopt
_WORTH_KEEPING = 2**26  # bytes a batch


@contextmanager
def counting_weights(device: torch.device) -> Iterator[None]:
    """Raise while a model is being built, as soon as its weights would not fit in memory."""
    total = 0

    def count(module: nn.Module, name: str, param: Tensor) -> None:
        nonlocal total
        size = 0 if is_lazy(param) else param.nbytes
        total += size
        # Each weight will have a gradient, and a copy from the start.
        require_memory("The model", size + 2 * total * (device.type == "cpu"))

    with register_module_parameter_registration_hook(count):
        yield


def reserve_memory(model: nn.Module, shape: tuple[int, ...], batch_size: int, bfloat16: bool) -> None:
    """Raise if a batch cannot fit, and else keep its memory from one step to the next if there is plenty."""
    size = batch_size * (_saved_bytes(model, 3, shape) - _saved_bytes(model, 2, shape)) / (1 + bfloat16)
    require_memory(f"A batch of {batch_size:,}", size)
    if _WORTH_KEEPING < size < free_memory(torch.device("cpu")) / 4 and platform.libc_ver()[0] == "glibc":
        # By default each large tensor goes back to the system, whose new pages cost over a third of a step.
        library = ctypes.CDLL(None)
        library.mallopt(_M_MMAP_MAX, 0)
        library.mallopt(_M_TRIM_THRESHOLD, -1)


def _saved_bytes(model: nn.Module, count: int, shape: tuple[int, ...]) -> int:
    """Return the size of what a forward pass on so many images keeps for the backward one."""
    saved: list[Tensor] = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.detach()), lambda x: x):
        model.eval()(torch.zeros(count, *shape))
    storages = (x.untyped_storage() for x in saved if x.layout == torch.strided)
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())
