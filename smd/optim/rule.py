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
from smd.optim.geometry import Geometry, placed
from smd.optim.precision import state_dtype
from smd.optim.scalars import SCALARS_KEY
from smd.potentials.base import Potential, Units
from smd.potentials.hyperparameters import with_values

Inputs = Mapping[str, Any]
# Whether there is no scale, it is a number, or "auto" sets it once, or lets it follow the tensor.
Scaling = Literal["euclidean", "given", "fixed", "following"]


def blank_program(
    direction: Direction, dtype: torch.dtype, grad_dtype: torch.dtype, stored: bool, anchored: bool
) -> Program:
    """Return a `Program` that declares a step's tensors and coefficients, and computes nothing."""
    wide = state_dtype(dtype)
    state = dict.fromkeys(direction.state_keys + ("dual",) * stored, wide)
    return Program(
        per_tensor=lambda _: {},
        per_element=lambda _: {},
        tensors={"grad": grad_dtype, "weight": dtype, **state, **dict.fromkeys(["anchor"] * anchored, dtype)},
        dtype=wide,
        coefficients=("lr", *direction.coefficient_names),
        device_coefficients=("lr", *direction.device_coefficients),
        scalars=direction.scalars,
    )


@dataclass(frozen=True, eq=False)
class Rule:
    """One step of mirror descent, with everything fixed that decides the form of a kernel.

    Attributes:
        hyperparameters: The coefficients that replace the potential's own numbers, with their first values.
        steep: Whether large weights may take larger steps, so that the scale must heed the extremes.
        stored: Whether the dual is kept in the state, or else computed from the weight at each step.
        anchored: Whether ψ sees a weight's offset from its anchor, which is kept in the state.
    """

    direction: Direction
    potential: Potential
    hyperparameters: Mapping[str, float]
    scaling: Scaling
    steep: bool
    stored: bool
    anchored: bool
    dtype: torch.dtype

    def update(self, grad_dtype: torch.dtype) -> Update:
        """Return the rule as the engine takes it."""
        automatic = self.scaling in ("fixed", "following")
        common = blank_program(self.direction, self.dtype, grad_dtype, self.stored, self.anchored)
        common = replace(common, scalars=scale.SCALARS * automatic + common.scalars)
        units = ("curvature", "step_growth", "degree") if automatic else ("weight_unit", "dual_unit")
        step = replace(
            common,
            per_tensor=self._next_scalars if automatic else self.direction.per_tensor,
            per_element=self._step,
            coefficients=common.coefficients
            + units * (self.scaling != "euclidean")
            + tuple(self.hyperparameters),
            examples=self.hyperparameters,
            reductions=self._measurements,
        )
        ahead = replace(
            common,
            per_tensor=self._scalars_ahead,
            per_element=self._measure_ahead,
            reductions=scale.SIZE | scale.EXTREMES,
            gate="countdown",
        )
        uniform = not self.potential.coordinate_shape()
        idle_rows_stay = uniform and not (self.direction.decay or self.direction.state_keys)
        return Update(
            name=str(self.potential),
            passes=(ahead, step) if automatic else (step,),
            scalars_key=SCALARS_KEY if common.scalars else None,
            uniform=uniform,
            on_rows=partial(self._step, only_rows=True) if idle_rows_stay else None,
        )

    @property
    def _measurements(self) -> dict[str, Reduction]:
        return scale.SIZE | (scale.EXTREMES if self.steep else {}) if self.scaling == "following" else {}

    def _persistence(self, inputs: Inputs) -> Any:
        return inputs["persistence"] if self.direction.decay else None

    def _next_scalars(self, inputs: Inputs) -> dict[str, Tensor]:
        periodic = self.potential.homogeneous_degree() is None
        scales = scale.next_scalars(inputs, self.scaling == "fixed", self.steep, periodic)
        if self.direction.normalised and self.scaling == "following" and not (periodic or self.anchored):
            scales |= scale.warm_up(inputs)
        return scales | self.direction.per_tensor({**inputs, **scales})

    def _scalars_ahead(self, inputs: Inputs) -> dict[str, Tensor]:
        derived = self.direction.per_tensor(inputs)
        return {name: value for name, value in derived.items() if name not in self.direction.scalars}

    def _measure_ahead(self, inputs: Inputs) -> dict[str, Tensor]:
        weight, grad = (inputs[name].to(state_dtype(self.dtype)) for name in ("weight", "grad"))
        move = self.direction.move(grad, torch.zeros_like(weight), inputs)
        offset = weight - inputs["anchor"] if self.anchored else weight
        return scale.measure(offset, offset, move, self._persistence(inputs), scale.EXTREMES)

    def _step(self, inputs: Inputs, only_rows: bool = False) -> dict[str, Tensor]:
        weight, grad = (inputs[name].to(state_dtype(self.dtype)) for name in ("weight", "grad"))
        geometry, before = self._geometry(inputs)
        offset = geometry.offset_of(weight)
        dual = (
            geometry.current_dual(weight, inputs["dual"], before) if self.stored else geometry.dual_of(offset)
        )
        move = self.direction.move(grad, geometry.pull(dual), inputs)
        change = -inputs["lr"] * move.direction
        moved = geometry.moved(offset, dual, change, self.stored)
        if self.scaling != "euclidean":  # at rate 0 the weights are not checked, and may have no dual
            moved = where_likely(inputs["lr"] * torch.ones_like(weight) != 0, moved, offset)

        results = move.state | ({"dual": dual + change} if self.stored else {})
        if self.scaling == "following":
            if self.steep:
                moved = scale.limited(offset, moved, move, inputs)
            results |= scale.measure(offset, moved, move, self._persistence(inputs), self._measurements)
            if only_rows:
                results["squares"] = inputs["squares"] + (results["squares"] - offset * offset).sum()
        if self.anchored:
            moved = torch.where(moved == offset, weight, placed(moved, geometry.anchor))
        return results | {"weight": moved.to(self.dtype)}

    def _geometry(self, inputs: Inputs) -> tuple[Geometry, Units | None]:
        """Return this step's geometry, and the last step's units if they may differ."""
        potential = self.potential
        if self.hyperparameters:
            potential = with_values(potential, (inputs[name] for name in self.hyperparameters))
        anchor = inputs["anchor"].to(state_dtype(self.dtype)) if self.anchored else None
        in_units = partial(Geometry, potential, dtype=self.dtype, anchor=anchor)
        if self.scaling == "euclidean":
            return in_units(Units(1.0, 1.0), euclidean=True), None
        if self.scaling == "given":
            return in_units(Units(inputs["weight_unit"], inputs["dual_unit"])), None
        now, before = (Units(inputs[name], inputs[name] / inputs["curvature"]) for name in ("now", "before"))
        return in_units(now), before if self.scaling == "following" else None
