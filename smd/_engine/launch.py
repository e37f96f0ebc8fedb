"""One launch for many tensors: filling the tables that tell a kernel where they are."""

import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from smd._codegen.program import FIRST_BLOCK, LENGTH, Kernel, Tables
from smd._engine.batch import Batch, Coefficients
from smd._engine.graphs import capturing
from smd._engine.guards import Operands, picker
from smd._engine.layout import laid_out_as
from smd._engine.shards import local
from smd._engine.update import Update
from smd._torch import address_guard, layout_guard

_INLINE_BYTES = 2**15  # CUDA puts a copy this small into its queue of commands, which is faster than pinning


class FusedBatch(Batch):
    """A batch whose every pass is one launch of a kernel. Only the last kernel may hold tensors."""

    def __init__(self, update: Update, device: torch.device, first: bool, kernels: Sequence[Kernel]) -> None:
        super().__init__(update, device, first)
        self._kernels = kernels
        self._kept: list[Tensor] = []  # memory that only the tables point to

    @property
    def runs_ahead(self) -> bool:
        return self.device.type != "cpu" and not self._sharding

    def prepare(self, operands: Operands) -> None:
        super().prepare(operands)
        kernel, program, key = self._kernels[-1], self.update.passes[-1], self.update.scalars_key
        starts, strides, counts, state_keys = [], [], [], self.update.state_keys
        for member in self.members:
            weight, state = operands.weights[member], operands.state[operands.params[member]]
            held = [laid_out_as(weight, tensor, tensor.dtype) for tensor in kernel.held]
            scalars = [state[key].detach()] if key else []  # an alias, which a new `.data` leaves in place
            self._kept += held + scalars
            tensors = [weight, *(local(state[name]) for name in state_keys), *held]
            counts.append(max(1, len(weight)) if self.update.by_row else 1)
            length = weight.numel() // counts[-1]
            stride = weight.stride(self.update.blocks.dim) if self.update.blocks else 0
            starts.append(
                [0, length, scalars[0].data_ptr() if key else 0, stride, *map(Tensor.data_ptr, tensors)]
            )
            strides.append(
                [
                    0,
                    0,
                    len(program.scalars) * program.dtype.itemsize,
                    0,
                    *(length * x.itemsize for x in tensors),
                ]
            )

        # A span is a tensor, or one of its rows.
        self._member_of = np.repeat(np.arange(len(counts)), counts)
        row = np.arange(len(self._member_of)) - (np.cumsum(counts) - counts)[self._member_of]
        spans = (
            np.array(starts, np.int64)[self._member_of] + row[:, None] * np.array(strides)[self._member_of]
        )
        self._grad_offsets = row * spans[:, LENGTH] * program.tensors["grad"].itemsize
        blocks = -(-spans[:, LENGTH] // kernel.block)
        spans[:, FIRST_BLOCK] = np.cumsum(blocks) - blocks
        owners = np.repeat(np.arange(len(blocks), dtype=np.int32), blocks)
        arrays = owners, spans, np.zeros(len(spans), dtype=np.int64)
        hosts = list(map(torch.from_numpy, arrays))
        reductions = max(len(each.reductions) for each in self.update.passes)
        self._tables = Tables(
            *(torch.empty_like(host, device=self.device) for host in hosts),
            *(
                torch.empty(size, dtype=program.dtype, device=self.device)
                for size in (len(owners) * reductions, len(spans) * len(program.scalars))
            ),
        )
        for host, table in zip(hosts, self._tables, strict=False):
            self._send(host, table)
        self._launches = [each.bind(self._tables) for each in self._kernels]
        self._pick: Callable[[list[Any]], list[Any]] = picker(self.members)
        self._host_grads = hosts[-1]
        self._write_grads = partial(struct.Struct(f"{len(spans)}q").pack_into, arrays[-1].data, 0)
        self._grad_addresses: list[int] = []
        self._unmoved: Callable[[list[Any]], bool] | None = None
        self._all_fit: Callable[..., bool] = lambda *_: False
        self._each_fits = [self._all_fit] * len(self.members)

    def step(self, operands: Operands, coefficients: Coefficients) -> None:
        grads = self._pick(operands.grads)
        if not self._all_fit(*grads):
            grads = self._conform(self._pick(operands.weights), grads)
            self._point_to([0 if grad is None else grad.data_ptr() for grad in grads])
        elif not (self._unmoved and self._unmoved(grads)):
            moved = self._point_to(list(map(Tensor.data_ptr, grads)))
            self._unmoved = None if moved else address_guard(grads)  # quicker, while they stay in place
        super().step(operands, coefficients)

    def _point_to(self, addresses: list[int]) -> bool:
        """Put the gradients' addresses into their table, and return whether they are new."""
        if addresses == self._grad_addresses:
            return False
        if self.update.by_row:
            starts = np.array(addresses, np.int64)[self._member_of]
            self._host_grads.numpy()[:] = np.where(starts, starts + self._grad_offsets, 0)
        else:
            self._write_grads(*addresses)
        self._send(self._host_grads, self._tables.grads)
        self._grad_addresses, self._unmoved = addresses, None
        return True

    def _run(self, number: int, operands: Operands, coefficients: Sequence[float | Tensor]) -> None:
        self._launches[number](coefficients)

    def _conform(self, weights: Sequence[Tensor], grads: Sequence[Tensor | None]) -> list[Tensor | None]:
        """Return the gradients, with copies in place of those that are not laid out as their weights are."""
        conformed, dtype = list(grads), self.update.passes[0].tensors["grad"]
        for place, (grad, fits_alone) in enumerate(zip(grads, self._each_fits, strict=True)):
            if grad is not None and not fits_alone(grad):
                grad = conformed[place] = laid_out_as(weights[place], grad, dtype)
                self._each_fits[place] = layout_guard([grad])
        if len(present := [grad for grad in conformed if grad is not None]) == len(conformed):
            self._all_fit = layout_guard(present)
        return conformed

    def _send(self, host: Tensor, table: Tensor) -> None:
        """Copy a table without waiting for the GPU."""
        if table.is_cuda and (host.nbytes > _INLINE_BYTES or capturing()):
            host = host.pin_memory()  # torch keeps this until the copy has run
            if capturing():
                self._kept.append(host)  # a graph copies it again at every replay
        table.copy_(host, non_blocking=True)
