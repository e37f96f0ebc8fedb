"""Quantisation, where a tensor or each of its rows has a grid whose scale follows the duals."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from smd._codegen.program import Reduction
from smd._engine.update import Update
from smd.optim.rule import Inputs
from smd.optim.scalars import SCALARS_KEY, UNMEASURED
from smd.optim.targets.rule import TargetRule
from smd.potentials import Quantized

_SIZES: dict[str, Reduction] = {"total": "sum", "largest": "max"}


class GridRule(TargetRule[Quantized]):
    """One pass moves the duals and measures them, and the next sets the weights.

    A checkpoint holds no scales, so that it does not depend on how rows are sharded. A third pass measures
    the duals after loading.
    """

    def update(self, grad_dtype: torch.dtype) -> Update:
        blank = self._blank(grad_dtype, (), (UNMEASURED, *_SIZES))
        passes = (
            replace(blank, per_element=_sizes, reductions=_SIZES, gate=UNMEASURED),
            replace(blank, per_tensor=self._before_moving, per_element=self._move, reductions=_SIZES),
            replace(blank, per_tensor=self._scale, per_element=self._round),
        )
        return Update(str(self.target), passes, SCALARS_KEY, by_row=self.target.pattern == "row grid")

    def _scale(self, inputs: Inputs) -> dict[str, Tensor]:
        return {"grid_scale": self.target.scale_of(inputs["total"] / inputs["size"], inputs["largest"])}

    def _before_moving(self, inputs: Inputs) -> dict[str, Tensor]:
        return self._next_step(inputs) | self._scale(inputs) | {UNMEASURED: torch.zeros_like(inputs["size"])}

    def _move(self, inputs: Inputs) -> dict[str, Tensor]:
        last = {"scale": inputs["grid_scale"], "progress": inputs["last_progress"]}
        state = self._advanced(
            inputs, partial(self.target.weight_of, **last), partial(self.target.dual_of, **last)
        )
        return state | _sizes(state)

    def _round(self, inputs: Inputs) -> dict[str, Tensor]:
        return self._weight(
            inputs, self.target.weight_of(inputs["dual"], inputs["grid_scale"], inputs["progress"])
        )


def _sizes(inputs: Inputs) -> dict[str, Tensor]:
    return dict.fromkeys(_SIZES, inputs["dual"].abs())
