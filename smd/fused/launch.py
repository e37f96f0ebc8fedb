"""One launch for many tensors: the tables that tell a kernel where they are.

A kernel works on blocks of `Kernel.block` elements, and is given:

    owners      int32, for each block the number of its tensor
    spans       int64, for each tensor its first block, its length, and the addresses of its
                weight and state tensors
    grads       int64, for each tensor the address of its gradient
    scalings    for each tensor its `Scaling`

Gradients have their own table because `zero_grad` frees them, and they come back elsewhere.
"""

import importlib
import importlib.util
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from smd.batch import Batch, Live
from smd.fused.trace import Unfusable
from smd.layout import in_memory_order, laid_out_alike
from smd.rule import Coefficients, Rule, state_dtype

BACKENDS = {"cpu": "numba", "cuda": "triton"}


class Tables(NamedTuple):
    """The tables above, on the kernel's device."""

    owners: Tensor
    spans: Tensor
    grads: Tensor
    scalings: Tensor


class Kernel(Protocol):
    """A compiled rule."""

    block: int
    device: torch.device

    def bind(self, tables: Tables) -> Callable[[Coefficients], None]:
        """Return a function that takes one step on whatever the tables point to at the time."""


def build(rule: Rule, device: torch.device) -> Kernel:
    """Return the kernel for a rule on a device, or raise `Unfusable`."""
    compiler = BACKENDS.get(device.type)
    if compiler is None:
        raise Unfusable(f"there is no kernel for {device.type} tensors")
    if importlib.util.find_spec(compiler) is None:
        raise Unfusable(f"{compiler} is not installed")
    kernel: Kernel = importlib.import_module(f"smd.fused.{compiler}_kernel").CompiledRule(rule, device)
    return kernel


def fits(param: Tensor, grad: Tensor) -> bool:
    """Return whether a kernel can treat a parameter and its gradient as two flat arrays."""
    return (
        {type(param), type(grad)} <= {Tensor, torch.nn.Parameter}
        and grad.dtype == param.dtype
        and laid_out_alike(param, grad)
        and in_memory_order(param).is_contiguous()
    )


class FusedBatch(Batch):
    """A batch that one launch of a kernel updates."""

    def __init__(self, rule: Rule, fresh: bool, kernel: Kernel) -> None:
        super().__init__(rule, fresh)
        self._kernel = kernel

    def prepare(self, live: Live) -> None:
        super().prepare(live)
        spans, blocks, first = [], [], 0
        for member in self.members:
            param, state = live.params[member], live.states[member]
            addresses = [state[key].data_ptr() for key in self.rule.state_keys]
            spans.append([first, param.numel(), param.data_ptr(), *addresses])
            blocks.append(-(-param.numel() // self._kernel.block))
            first += blocks[-1]
        host = Tables(
            owners=torch.from_numpy(np.repeat(np.arange(len(blocks), dtype=np.int32), blocks)),
            spans=torch.from_numpy(np.array(spans, dtype=np.int64)),
            grads=torch.from_numpy(np.zeros(len(spans), dtype=np.int64)),
            scalings=torch.from_numpy(np.array(self.scalings)).to(state_dtype(self.rule.dtype)),
        )
        # Tensors made in inference mode could not be rewritten by a later step outside it.
        with torch.inference_mode(False):
            device = self._kernel.device
            self._tables = Tables(*(_send(table, torch.empty_like(table, device=device)) for table in host))
        self._launch = self._kernel.bind(self._tables)
        self._grad_addresses: list[int] = []

    def step(self, live: Live, numbers: Coefficients) -> None:
        params, grads = live.params, live.grads
        if len(self.members) < len(params):
            params, grads = [params[i] for i in self.members], [grads[i] for i in self.members]
        addresses = list(map(Tensor.data_ptr, grads))
        if addresses != self._grad_addresses:
            if set(map(Tensor.get_device, grads)) != {params[0].get_device()}:
                raise RuntimeError(f"A gradient is not on its parameter's device, {params[0].device}.")
            _send(torch.from_numpy(np.array(addresses, dtype=np.int64)), self._tables.grads)
            self._grad_addresses = addresses
        self._launch(numbers)
        torch.autograd.graph.increment_version(params)


def _send(host: Tensor, target: Tensor) -> Tensor:
    # From pinned memory the copy is queued without waiting, and torch keeps that memory until it has run.
    return target.copy_(host.pin_memory() if target.is_cuda else host, non_blocking=True)
