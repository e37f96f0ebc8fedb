"""Tensors that take a step together."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from smd._codegen.program import Program
from smd._engine import reference
from smd._engine.gate import Gate
from smd._engine.guards import Operands
from smd._engine.scalars import combine_across_ranks
from smd._engine.shards import Sharding, local, sharding
from smd._engine.update import Update

Coefficients = Mapping[str, float | Tensor]
_FLOAT = frozenset([float])


class Batch:
    """Parameters of a group that share an update and a device. This class is the reference path.

    Attributes:
        members: Their positions in the group.
        first: Whether they have yet to take a step, for an update whose first coefficients differ.
    """

    def __init__(self, update: Update, device: torch.device, first: bool) -> None:
        self.update, self.device, self.first = update, device, first
        self.members: list[int] = []

    @property
    def runs_ahead(self) -> bool:
        """Whether to launch conditional passes unconditionally, as is cheaper than a sync on a GPU."""
        return False

    def prepare(self, operands: Operands) -> None:
        """Get ready to step, once the members have their state."""
        self._sharding = sharding(operands.params[self.members[0]])
        self._passes = [
            (number, Gate(program, exact=bool(self._sharding)) if program.gate else None)
            for number, program in enumerate(self.update.passes[: -3 if self.update.search else None])
        ]

    def step(self, operands: Operands, coefficients: Coefficients) -> None:
        """Update the members that have a gradient, and their state, in place. A search is left to run."""
        for number, gate in self._passes:
            if gate and gate.is_shut(partial(self._first_rows, operands, self.members)):
                self._passes = [each for each in self._passes if each[0] != number]
            else:
                self.run_pass(number, operands, coefficients)

    def run_pass(self, number: int, operands: Operands, coefficients: Coefficients) -> None:
        """Run one of the update's passes, at a step that has begun."""
        program = self.update.passes[number]
        arguments = list(map(coefficients.__getitem__, program.coefficients))
        if not _FLOAT.issuperset(map(type, arguments)):
            arguments = [self._as_argument(coefficients[x], x, program) for x in program.coefficients]
        self._run(number, operands, arguments)
        if self._sharding and program.scalars:
            self._combine(program, operands, self._sharding)

    def scalars_in_use(self, operands: Operands) -> list[Tensor]:
        """Return the scalars of the members that have elements and a gradient."""
        return self._scalars(
            operands, (x for x in self._with_gradients(operands) if operands.params[x].numel())
        )

    def _as_argument(self, number: float | Tensor, name: str, program: Program) -> float | Tensor:
        """Leave a tensor on the GPU, where a step can read it without waiting and a graph sees it change."""
        if not isinstance(number, Tensor):
            return float(number)
        if number.is_cpu or self.device.type == "cpu" or name not in program.device_coefficients:
            return float(number.item())
        return number.detach().to(self.device, program.dtype).reshape(())

    def _with_gradients(self, operands: Operands) -> list[int]:
        return [member for member in self.members if operands.grads[member] is not None]

    def _scalars(self, operands: Operands, members: Iterable[int]) -> list[Tensor]:
        key = self.update.scalars_key
        return [operands.state[operands.params[member]][key] for member in members] if key else []

    def _first_rows(self, operands: Operands, members: Iterable[int]) -> list[Tensor]:
        """Return one vector of scalars for each member."""
        return [x[0] if self.update.by_row else x for x in self._scalars(operands, members)]

    def _combine(self, program: Program, operands: Operands, sharding: Sharding) -> None:
        """Give every rank the scalars of the whole tensors."""
        members = self._with_gradients(operands)
        rows = self._first_rows(operands, members)
        if self.update.by_row:  # a row is on one rank, but a rank without rows must keep count of the steps
            shared = len(program.scalars) - max(len(each.reductions) for each in self.update.passes)
            rows, program = [x[:shared] for x in rows], replace(program, scalars=program.scalars[:shared])
        if rows:
            combine_across_ranks(rows, [operands.weights[x].numel() > 0 for x in members], program, sharding)

    @torch.no_grad()
    def _run(self, number: int, operands: Operands, coefficients: Sequence[float | Tensor]) -> None:
        program = self.update.passes[number]
        members = [member for member in self._with_gradients(operands) if operands.weights[member].numel()]
        tensors: list[dict[str, Any]] = [
            {key: local(operands.state[operands.params[member]][key]) for key in self.update.state_keys}
            | {"weight": operands.weights[member], "grad": operands.grads[member]}
            for member in members
        ]
        if members:
            given = dict(zip(program.coefficients, coefficients, strict=True))
            reference.run_pass(self.update, program, tensors, self._scalars(operands, members), given)
