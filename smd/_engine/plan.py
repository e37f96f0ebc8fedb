"""The split of a parameter group into batches, cached until its tensors change."""

from collections import Counter
from collections.abc import Callable, Mapping
from itertools import compress, repeat
from operator import is_not
from typing import Any, NamedTuple

import torch
from torch import Tensor

from smd._engine.batch import Batch, Coefficients
from smd._engine.graphs import capturing
from smd._engine.guards import GroupGuard, Operands, State
from smd._engine.launch import FusedBatch
from smd._engine.layout import overlapping
from smd._engine.search import run_search
from smd._engine.shards import any_sharded, sharding
from smd._engine.update import Update


class Job(NamedTuple):
    """A parameter's update, and whether its next step is its first."""

    update: Update
    first: bool


class Plan:
    """The batches of one group, kept for as long as its tensors stay as they are.

    A parameter stays in its batch through steps that give it no gradient.
    """

    def __init__(self) -> None:
        self._batches: list[Batch] = []
        self._guard: GroupGuard | None = None  # None until the batches are prepared
        self._sharded = False
        self._captured: list[Batch] = []

    @property
    def prepared(self) -> bool:
        """Whether the batches know where their tensors are."""
        return self._guard is not None

    def operands(self, params: list[Tensor], state: State, keep: bool) -> Operands:
        """Collect the tensors for a step. The batches stay prepared if they are to be kept, and still fit."""
        operands = Operands.of(params, state, self._sharded)
        if keep and self._guard and self._guard.is_valid(operands):
            return operands
        self._guard, self._sharded = None, any_sharded(params)
        return Operands.of(params, state, self._sharded)

    def split(self, operands: Operands, jobs: Mapping[int, Job], fused: bool | None) -> None:
        """Make the batches for the parameters at these positions, and their kernels. No tensor changes."""
        flat = {
            member: operands.weights[member]
            for member, job in jobs.items()
            if job.update.suits_a_kernel(operands.weights[member], operands.grads[member])
        }
        fusable = set() if fused is False else flat.keys() - overlapping(flat)  # threads would race on those

        batches: dict[tuple[Any, ...], Batch] = {}
        repeats = Counter[int]()
        for member, (update, first) in jobs.items():
            device = operands.weights[member].device
            kernels = update.kernels(device, required=bool(fused)) if member in fusable else ()
            repeats[id(param := operands.params[member])] += (
                1  # one that is listed twice steps twice, in turn
            )
            key = (update, device, first, bool(kernels), sharding(param), repeats[id(param)])
            if key not in batches:
                batches[key] = (
                    FusedBatch(update, device, first, kernels) if kernels else Batch(update, device, first)
                )
            batches[key].members.append(member)
        self._batches = list(batches.values())

    def prepare(self, operands: Operands) -> None:
        """Record the tensors' addresses, once their state exists."""
        for batch in self._batches:
            batch.prepare(operands)
        self._guard = GroupGuard(operands, sorted(x for batch in self._batches for x in batch.members))

    def step(self, operands: Operands, coefficients: Callable[[bool], Coefficients]) -> None:
        """Update every parameter that has a gradient, with the coefficients for a first or a later step."""
        for batch in self._batches:
            batch.step(operands, coefficients(batch.first))
        if searching := [batch for batch in self._batches if batch.update.search]:
            run_search(searching, operands, coefficients)

        has_grad = map(is_not, operands.grads, repeat(None))
        torch.autograd.graph.increment_version(list(compress(operands.params, has_grad)))
        for batch in self._batches:
            if batch.first and len(self._batches) > 1:
                self._guard = None  # it may now merge with another
            batch.first = False
        if capturing():
            # The graph reads these batches' tables at every replay, so no other step may free or change them.
            self._captured, self._batches, self._guard = self._captured + self._batches, [], None
