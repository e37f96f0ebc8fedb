"""The update rule: a direction, a geometry and a scale, put together as programs for the engine.

The reference path calls these methods on whole tensors, and the kernels are traced from them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from smd._codegen.program import Program, Reduction, where_likely
from smd._engine.update import Update
from smd.optim import scale
from smd.optim.direction import Direction
from smd.optim.geometry import Geometry
from smd.optim.precision import state_dtype
from smd.potentials.base import Potential, Units
from smd.potentials.hyperparameters import with_values

SCALARS_KEY = "scale_statistics"

Inputs = Mapping[str, Any]
# Whether there is no scale, it is a number, or "auto" sets it once, or lets it follow the tensor.
Scaling = Literal["euclidean", "given", "fixed", "following"]


@dataclass(frozen=True, eq=False)
class Rule:
    """One step of mirror descent, with everything fixed that decides the form of a kernel.

    Attributes:
        hyperparameters: The coefficients that replace the potential's own numbers, with their first values.
        steep: Whether large weights may take larger steps, so that the scale must heed the extremes.
        stored: Whether the dual is kept in the state, or else computed from the weight at each step.
    """

    direction: Direction
    potential: Potential
    hyperparameters: Mapping[str, float]
    scaling: Scaling
    steep: bool
    stored: bool
    dtype: torch.dtype

    def update(self, grad_dtype: torch.dtype) -> Update:
        """Return the rule as the engine takes it."""
        wide, automatic = state_dtype(self.dtype), self.scaling in ("fixed", "following")
        state_keys = self.direction.state_keys + ("dual",) * self.stored
        common = Program(
            per_tensor=lambda _: {},
            per_element=self._measure_ahead,
            tensors={"grad": grad_dtype, "weight": self.dtype, **dict.fromkeys(state_keys, wide)},
            dtype=wide,
            coefficients=("lr", *self.direction.coefficient_names),
            device_coefficients=("lr", "weight_decay"),
            scalars=scale.SCALARS if automatic else (),
        )
        units = ("curvature", "step_growth") if automatic else ("weight_unit", "dual_unit")
        step = replace(
            common,
            per_tensor=self._next_scalars if automatic else common.per_tensor,
            per_element=self._step,
            coefficients=common.coefficients
            + units * (self.scaling != "euclidean")
            + tuple(self.hyperparameters),
            examples=self.hyperparameters,
            reductions=self._measurements,
        )
        ahead = replace(common, reductions=scale.SIZE | scale.EXTREMES, gate="countdown")
        uniform = not self.potential.coordinate_shape()
        idle_rows_stay = uniform and not (self.direction.decay or self.direction.state_keys)
        return Update(
            name=str(self.potential),
            passes=(ahead, step) if automatic else (step,),
            scalars_key=SCALARS_KEY if automatic else None,
            uniform=uniform,
            on_rows=partial(self._step, only_rows=True) if idle_rows_stay else None,
        )

    @property
    def _measurements(self) -> dict[str, Reduction]:
        return scale.SIZE | (scale.EXTREMES if self.steep else {}) if self.scaling == "following" else {}

    def _persistence(self, inputs: Inputs) -> Any:
        return inputs["persistence"] if self.direction.decay else None

    def _next_scalars(self, numbers: Inputs) -> dict[str, Tensor]:
        periodic = self.potential.homogeneous_degree() is None
        return scale.next_scalars(numbers, self.scaling == "fixed", self.steep, periodic)

    def _measure_ahead(self, inputs: Inputs) -> dict[str, Tensor]:
        weight, grad = (inputs[name].to(state_dtype(self.dtype)) for name in ("weight", "grad"))
        move = self.direction.move(grad, torch.zeros_like(weight), inputs)
        return scale.measure(weight, weight, move, self._persistence(inputs), scale.EXTREMES)

    def _step(self, inputs: Inputs, only_rows: bool = False) -> dict[str, Tensor]:
        weight, grad = (inputs[name].to(state_dtype(self.dtype)) for name in ("weight", "grad"))
        geometry, before = self._geometry(inputs)
        dual = (
            geometry.current_dual(weight, inputs["dual"], before) if self.stored else geometry.dual_of(weight)
        )
        move = self.direction.move(grad, geometry.pull(dual), inputs)
        change = -inputs["lr"] * move.direction
        moved = geometry.moved(weight, dual, change, self.stored)
        if self.scaling != "euclidean":  # at rate 0 the weights are not checked, and may have no dual
            moved = where_likely(inputs["lr"] * torch.ones_like(weight) != 0, moved, weight)

        results = move.state | ({"dual": dual + change} if self.stored else {})
        if self.scaling == "following":
            if self.steep:
                moved = scale.limited(weight, moved, move, inputs)
            results |= scale.measure(weight, moved, move, self._persistence(inputs), self._measurements)
            if only_rows:
                results["squares"] = inputs["squares"] + (results["squares"] - weight * weight).sum()
        return results | {"weight": moved.to(self.dtype)}

    def _geometry(self, inputs: Inputs) -> tuple[Geometry, Units | None]:
        """Return this step's geometry, and the last step's units if they may differ."""
        potential = self.potential
        if self.hyperparameters:
            potential = with_values(potential, (inputs[name] for name in self.hyperparameters))
        if self.scaling == "euclidean":
            return Geometry(potential, Units(1.0, 1.0), self.dtype, euclidean=True), None
        if self.scaling == "given":
            return Geometry(potential, Units(inputs["weight_unit"], inputs["dual_unit"]), self.dtype), None
        now, before = (Units(inputs[name], inputs[name] / inputs["curvature"]) for name in ("now", "before"))
        return Geometry(potential, now, self.dtype), before if self.scaling == "following" else None
