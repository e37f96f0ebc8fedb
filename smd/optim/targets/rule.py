"""What the steps towards all targets share: a Euclidean step on a stored dual, and a schedule."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from smd._codegen.program import Program, where_likely
from smd._engine.update import Update
from smd.optim.direction import Direction
from smd.optim.geometry import placed
from smd.optim.precision import state_dtype
from smd.optim.rule import Inputs, blank_program
from smd.optim.scalars import SCHEDULE
from smd.potentials.target import Target, progress_at

Map = Callable[[Tensor], Tensor]

# Another device, or another number of ranks, sums a grid's scale in another order. That is no edit.
_ROUNDING = 1e-5


class InputAxis(NamedTuple):
    """The dimension of a weight that runs over its layer's inputs, and whether those lie apart in memory."""

    dim: int = 1
    strided: bool = False


@dataclass(frozen=True, eq=False)
class TargetRule[Kind: Target](ABC):
    """One step towards a target, with everything fixed that decides the form of a kernel.

    Attributes:
        inputs: Where the weight has the layer's inputs, which matters for N:M alone.
    """

    direction: Direction
    target: Kind
    anchored: bool
    dtype: torch.dtype
    inputs: InputAxis

    @abstractmethod
    def update(self, grad_dtype: torch.dtype) -> Update:
        """Return the rule as the engine takes it."""

    def _blank(self, grad_dtype: torch.dtype, saved: tuple[str, ...], unsaved: tuple[str, ...]) -> Program:
        """Return a `Program` that declares these scalars and the schedule's, and computes nothing."""
        program = blank_program(self.direction, self.dtype, grad_dtype, stored=True, anchored=self.anchored)
        return replace(
            program,
            coefficients=(*program.coefficients, "ramp_start", "ramp_end"),
            scalars=(*program.scalars, *SCHEDULE, *saved, "size", *unsaved),
        )

    def _next_step(self, inputs: Inputs) -> dict[str, Tensor]:
        """Count a step, and keep the last one's progress as "last_progress"."""
        step = inputs["schedule_step"] + 1
        return self.direction.per_tensor(inputs) | {
            "schedule_step": step,
            "progress": progress_at(step, inputs["ramp_start"], inputs["ramp_end"]),
            "last_progress": inputs["progress"],
        }

    def _advanced(self, inputs: Inputs, weight_of: Map, dual_of: Map) -> dict[str, Tensor]:
        """Return the new state, given the last step's maps. An edited weight first gets a dual of its own."""
        weight, grad = (inputs[name].to(state_dtype(self.dtype)) for name in ("weight", "grad"))
        anchor, offset = self._anchor(inputs), weight_of(inputs["dual"])
        expected = placed(offset, anchor)
        current = expected.to(self.dtype).to(weight.dtype) == weight
        current = current | ((expected - weight).abs() <= _ROUNDING * offset.abs())
        dual = where_likely(current, inputs["dual"], dual_of(weight if anchor is None else weight - anchor))
        move = self.direction.move(grad, dual, inputs)
        return move.state | {"dual": dual - inputs["lr"] * move.direction}

    def _weight(self, inputs: Inputs, offset: Tensor) -> dict[str, Tensor]:
        return {"weight": placed(offset, self._anchor(inputs)).to(self.dtype)}

    def _anchor(self, inputs: Inputs) -> Tensor | None:
        return inputs["anchor"].to(state_dtype(self.dtype)) if self.anchored else None
