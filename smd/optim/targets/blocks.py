"""N:M sparsity, where each block of M neighbouring inputs has a threshold of its own."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from smd._codegen.program import block_members
from smd._engine.layout import Blocks
from smd._engine.update import Update
from smd.optim.rule import Inputs
from smd.optim.scalars import SCALARS_KEY
from smd.optim.targets.rule import TargetRule
from smd.potentials import Sparse


class BlockRule(TargetRule[Sparse]):
    """One pass. A block's threshold rises from zero to the greatest of the duals that are to be pruned."""

    def update(self, grad_dtype: torch.dtype) -> Update:
        assert self.target.block is not None
        step = replace(self._blank(grad_dtype, (), ()), per_tensor=self._next_step, per_element=self._step)
        step = replace(step, strided_blocks=self.target.block if self.inputs.strided else 0)
        blocks = Blocks(self.inputs.dim, self.target.block)
        return Update(str(self.target), (step,), SCALARS_KEY, blocks=blocks)

    def _step(self, inputs: Inputs) -> dict[str, Tensor]:
        before = self._threshold(inputs["dual"], inputs["last_progress"])
        maps = (partial(each, threshold=before) for each in (self.target.weight_of, self.target.dual_of))
        state = self._advanced(inputs, *maps)
        now = self._threshold(state["dual"], inputs["progress"])
        return state | self._weight(inputs, self.target.weight_of(state["dual"], now))

    def _threshold(self, dual: Tensor, progress: Tensor) -> Tensor:
        assert self.target.block is not None
        zeros, least = self.target.zeros_among(self.target.block), list[Tensor]()
        for size in block_members(dual.abs(), self.target.block):  # an insertion sort that keeps the least
            for place, other in enumerate(least):
                swaps = size < other
                least[place], size = torch.where(swaps, size, other), torch.where(swaps, other, size)
            least = [*least, size][:zeros]
        return least[-1] * self.target.reached(progress) if least else torch.zeros_like(dual)
