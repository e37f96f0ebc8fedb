"""Tensors that take a step together, and the plain torch way to update them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from smd._codegen.program import Program
from smd._engine.gate import Gate
from smd._engine.guards import Operands
from smd._engine.layout import pieces
from smd._engine.scalars import combine_across_ranks, scatter_rows
from smd._engine.shards import local, sharding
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

    def prepare(self, operands: Operands) -> None:
        """Get ready to step, once the members have their state."""
        self._sharding = sharding(operands.params[self.members[0]])
        self._passes = [
            (number, program, Gate(program, exact=bool(self._sharding)) if program.gate else None)
            for number, program in enumerate(self.update.passes)
        ]

    def step(self, operands: Operands, coefficients: Coefficients) -> None:
        """Update the members that have a gradient, and their state, in place."""
        for number, program, gate in self._passes:
            if gate and gate.is_shut(partial(self._scalars, operands, self.members)):
                self._passes = [each for each in self._passes if each[0] != number]
                continue
            arguments = list(map(coefficients.__getitem__, program.coefficients))
            if not _FLOAT.issuperset(map(type, arguments)):
                arguments = [self._as_argument(coefficients[x], x, program) for x in program.coefficients]
            self._run(number, operands, arguments)
            if self._sharding and program.scalars and (members := self._with_gradients(operands)):
                counted = [operands.weights[member].numel() > 0 for member in members]
                combine_across_ranks(self._scalars(operands, members), counted, program, self._sharding)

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

    @torch.no_grad()
    def _run(self, number: int, operands: Operands, coefficients: Sequence[float | Tensor]) -> None:
        """Run one pass."""
        program = self.update.passes[number]
        members = [member for member in self._with_gradients(operands) if operands.weights[member].numel()]
        if not members:
            return
        given: dict[str, Any] = dict(zip(program.coefficients, coefficients, strict=True))
        # The scalars of all members are taken together, as a table with a row for each.
        rows = self._scalars(operands, members)
        columns = dict(zip(program.scalars, torch.stack(rows).unbind(1), strict=True)) if rows else {}
        derived = program.per_tensor(given | columns)
        entries = {name: column.unbind() for name, column in (columns | derived).items()}
        totals = [
            self._run_on(program, operands, member, given | {name: x[row] for name, x in entries.items()})
            for row, member in enumerate(members)
        ]
        if rows:
            derived |= {name: torch.stack([total[name] for total in totals]) for name in program.reductions}
            table = torch.stack([derived.get(name, column) for name, column in columns.items()], dim=1)
            if program.gate:
                table = torch.where(columns[program.gate][:, None] > 0, table, torch.stack(rows))
            scatter_rows(table, rows)

    def _run_on(
        self, program: Program, operands: Operands, member: int, numbers: dict[str, Any]
    ) -> dict[str, Tensor]:
        """Run a pass on one tensor, and return its reductions."""
        grad = operands.grads[member]
        assert grad is not None
        tensors = {key: local(operands.state[operands.params[member]][key]) for key in self.update.state_keys}
        tensors["weight"], parts = operands.weights[member], []
        if self.update.on_rows and grad.is_sparse and program is self.update.passes[-1]:
            grad = grad.coalesce()
            rows = tuple(grad.indices())
            picked = {key: tensor[rows] for key, tensor in tensors.items()}
            results = self.update.on_rows(numbers | picked | {"grad": grad.values()})
            for key in tensors.keys() & results.keys():
                tensors[key][rows] = results[key]
            return _reduce(program, results)
        for views in self._pieces(tensors, grad):
            results = program.per_element(numbers | views)
            parts.append(_reduce(program, results))
            for key in views.keys() & results.keys():
                views[key].copy_(results[key])
        if len(parts) == 1:
            return parts[0]
        return _reduce(program, {x: torch.stack([part[x] for part in parts]) for x in program.reductions})

    def _pieces(self, tensors: dict[str, Tensor], grad: Tensor) -> Iterator[dict[str, Tensor]]:
        if not self.update.uniform:
            return iter([tensors | {"grad": grad.to_dense()}])
        names = (*tensors, "grad")
        return (dict(zip(names, piece, strict=True)) for piece in pieces(*tensors.values(), grad))


def _reduce(program: Program, terms: dict[str, Tensor]) -> dict[str, Tensor]:
    return {
        name: terms[name].amax() if how == "max" and terms[name].numel() else terms[name].sum()
        for name, how in program.reductions.items()
    }
