"""One launch for many tensors: the tables that tell a kernel where they are.

A kernel works on blocks of `Kernel.block` elements, and is given:

    owners      int32, for each block the number of its tensor
    spans       int64, for each tensor its first block, its length, and the addresses of its
                weight, its state tensors and the kernel's `held` tensors
    grads       int64, for each tensor the address of its gradient, or 0 to leave it out
    scalings    for each tensor its `Scaling`

Gradients have their own table because `zero_grad` frees them, and they come back elsewhere.
"""

import importlib
import importlib.util
import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from smd.batch import Batch
from smd.fused.trace import Unfusable
from smd.layout import in_memory_order, laid_out_as, layout_check
from smd.rule import Coefficients, Rule, state_dtype
from smd.shards import local
from smd.watch import Live, picker

BACKENDS = {"cpu": "numba", "cuda": "triton"}
_INLINE_BYTES = 2**15  # CUDA puts a copy this small into its queue of commands, which is faster than pinning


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
    held: list[Tensor]  # the potential's numbers for each coordinate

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


def fits(weight: Tensor) -> bool:
    """Return whether a kernel can treat a tensor as a flat array."""
    plain = type(weight) in (Tensor, torch.nn.Parameter) and not weight.is_neg()
    return plain and in_memory_order(weight).is_contiguous()


def capturing() -> bool:
    """Return whether work for the GPU is being recorded into a CUDA graph."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


class FusedBatch(Batch):
    """A batch that one launch of a kernel updates."""

    def __init__(self, rule: Rule, kernel: Kernel, fresh: bool) -> None:
        super().__init__(rule, kernel.device, fresh)
        self._kernel = kernel
        self._kept: list[Tensor] = []  # memory that only the tables point to

    def prepare(self, live: Live) -> None:
        super().prepare(live)
        spans, blocks, first = [], [], 0
        for member in self.members:
            weight, state = live.weights[member], live.state[live.params[member]]
            held = [laid_out_as(weight, tensor, tensor.dtype) for tensor in self._kernel.held]
            self._kept += held
            tensors = [weight, *(local(state[key]) for key in self.rule.state_keys), *held]
            spans.append([first, weight.numel(), *map(Tensor.data_ptr, tensors)])
            blocks.append(-(-weight.numel() // self._kernel.block))
            first += blocks[-1]
        self._host = Tables(
            owners=torch.from_numpy(np.repeat(np.arange(len(blocks), dtype=np.int32), blocks)),
            spans=torch.from_numpy(np.array(spans, dtype=np.int64)),
            grads=torch.from_numpy(np.zeros(len(spans), dtype=np.int64)),
            scalings=torch.from_numpy(np.array(self.scalings)).to(state_dtype(self.rule.dtype)),
        )
        self._tables = Tables(*(torch.empty_like(table, device=self.device) for table in self._host))
        for host, table in zip(self._host, self._tables, strict=True):
            self._send(host, table)
        self._launch = self._kernel.bind(self._tables)
        self._pick: Callable[[Sequence[Any]], Sequence[Any]] = picker(self.members)
        grads_in_bytes = self._host.grads.numpy().data
        self._write_grads = partial(struct.Struct(f"{len(spans)}q").pack_into, grads_in_bytes, 0)
        self._grad_addresses: list[int] = []
        self._all_fit: Callable[..., bool] = lambda *_: False
        self._each_fits = [self._all_fit] * len(spans)

    def step(self, live: Live, numbers: Coefficients) -> None:
        grads = self._pick(live.grads)
        if self._all_fit(*grads):
            addresses = list(map(Tensor.data_ptr, grads))
        else:
            grads = self._conform(self._pick(live.weights), grads)
            addresses = [0 if grad is None else grad.data_ptr() for grad in grads]
        if addresses != self._grad_addresses:
            self._write_grads(*addresses)
            self._send(self._host.grads, self._tables.grads)
            self._grad_addresses = addresses
        self._launch(numbers)

    def _conform(self, weights: Sequence[Tensor], grads: Sequence[Tensor | None]) -> Sequence[Tensor | None]:
        """Return the gradients, with copies in place of those that are not laid out as their weights are."""
        conformed = list(grads)
        for place, (grad, fits_alone) in enumerate(zip(grads, self._each_fits, strict=True)):
            if grad is not None and not fits_alone(grad):
                grad = conformed[place] = laid_out_as(weights[place], grad, self.rule.grad_dtype)
                self._each_fits[place] = layout_check([grad])
        if len(present := [grad for grad in conformed if grad is not None]) == len(conformed):
            self._all_fit = layout_check(present)
        return conformed

    def _send(self, host: Tensor, table: Tensor) -> None:
        """Copy a table without waiting for the GPU."""
        if table.is_cuda and (host.nbytes > _INLINE_BYTES or capturing()):
            host = host.pin_memory()  # torch keeps this until the copy has run
            if capturing():
                self._kept.append(host)  # a graph copies it again at every replay
        table.copy_(host, non_blocking=True)
