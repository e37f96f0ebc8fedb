"""Early exit for a conditional pass, which is no longer launched once no tensor needs it."""

from collections.abc import Callable

import torch
from torch import Tensor

from smd._codegen.program import Program
from smd._engine.graphs import capturing

_FIRST_LOOK_ON_A_GPU = 16


class Gate:
    """Polls a program's gate, the scalar that enables it for a tensor, at growing intervals.

    A GPU's answer is read only at the next poll, by when it has arrived, so no step waits for it.

    Args:
        program: The program.
        exact: Look before every launch, and wait. Ranks that share a pass must stop it at the same step.
    """

    def __init__(self, program: Program, exact: bool) -> None:
        self._column, self._exact = program.scalars.index(str(program.gate)), exact
        self._launches = 0
        self._asked: tuple[Tensor, torch.cuda.Event] | None = None

    def is_shut(self, scalars: Callable[[], list[Tensor]]) -> bool:
        """Count a launch, and return whether the pass is known to be disabled for all tensors."""
        if capturing():
            return False
        looks = self._exact or self._launches.bit_count() == 1
        shut = looks and not self._look(torch.stack(scalars())[:, self._column] > 0)
        self._launches += 1
        return shut

    def _look(self, is_open: Tensor) -> bool:
        if self._exact or not is_open.is_cuda:
            return is_open.is_meta or bool(is_open.any())
        earlier, self._asked = self._asked, None
        if self._launches >= _FIRST_LOOK_ON_A_GPU:
            answer = is_open.any().to("cpu", non_blocking=True)
            self._asked = answer, torch.cuda.current_stream(is_open.device).record_event()
        if earlier is None:
            return True
        earlier[1].synchronize()
        return bool(earlier[0])
